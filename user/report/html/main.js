// Holds the user's selections, and redraws every component when they change.
import { Controls, setUpTheme } from "./controls.js";
import { drawDetail } from "./detail.js";
import { getById } from "./dom.js";
import { drawFindings } from "./findings.js";
import { Flame } from "./flame.js";
import { Measure, formatMeasure, isChangeView } from "./measure.js";
import { Stacks } from "./stacks.js";
import { SiteTable } from "./table.js";
import { Timeline } from "./timeline.js";
import { SITE_VALUE, TOTAL_VALUE, buildCurve, readTrace } from "./trace.js";
import { joinFields, formatShare, formatSize } from "./units.js";
/** @import { Choice } from "./measure.js" */
/** @import { Site, Trace } from "./trace.js" */

const SCOPE_WORDS = { live: "live", leaks: "at leaking sites", allocated: "allocated" };

/**
 * @param {Trace} trace
 * @returns {Choice}
 */
function createInitialChoice(trace) {
    return {
        process: trace.processes.length === 1 ? 0 : undefined,
        tid: undefined,
        scope: trace.scope,
        weight: trace.weight,
        compare: Boolean(trace.difference),
        from: -1,
        fromStart: false,
        to: trace.marks.length - 1,
        search: "",
        zoom: undefined,
        site: undefined,
    };
}

class Page {
    /** @param {Trace} trace */
    constructor(trace) {
        const setChoice = this.setChoice.bind(this);
        this.trace = trace;
        this.choice = createInitialChoice(trace);
        this.drawPending = false;
        /** @type {string | undefined} */
        this.searched = undefined;
        this.stacks = new Stacks(trace);
        this.measure = new Measure(trace);
        this.controls = new Controls(trace, setChoice);
        this.timeline = new Timeline(trace, setChoice);
        this.flame = new Flame(this.stacks, this.measure, this.choice, setChoice);
        this.table = new SiteTable(this.stacks, this.measure, this.choice, setChoice);

        /** For each mark, the live bytes of sites absent from the last report, whose names are unknown. */
        this.unnamed = buildCurve(trace, [trace], TOTAL_VALUE.listed);
        buildCurve(trace, trace.sites, SITE_VALUE.live).forEach(
            (named, mark) => (this.unnamed[mark] -= named),
        );
    }

    start() {
        this.choice.site = drawFindings(this.trace, (sites) => this.revealSites(sites));
        document.addEventListener("keydown", ({ key, defaultPrevented }) => {
            if (key === "Escape" && !defaultPrevented) this.setChoice({ zoom: undefined, search: "" });
        });
        setUpTheme(() => this.setChoice({}));
        let width = 0;
        new ResizeObserver(([{ contentRect }]) => {
            if (contentRect.width !== width) this.setChoice({});
            width = contentRect.width;
        }).observe(getById("controls"));
    }

    /** @param {Partial<Choice>} change */
    setChoice(change) {
        Object.assign(this.choice, change);
        if (!this.drawPending) requestAnimationFrame(() => this.draw());
        this.drawPending = true;
    }

    /**
     * Shows the sites of a finding, resetting the other selections.
     * @param {Site[]} sites largest first
     */
    revealSites(sites) {
        const [site] = sites;
        const indices = this.trace.sites.flatMap(({ finding }, i) => (finding === site.finding ? i : []));
        const box = this.stacks.findEnclosingBox(indices);
        const zoom = box?.depth ? box : undefined;
        const alone = zoom && zoom.end - zoom.start === indices.length;
        this.setChoice({
            ...createInitialChoice(this.trace),
            compare: false,
            zoom,
            site,
            search: alone ? "" : site.finding,
        });
        requestAnimationFrame(() => getById("detail").scrollIntoView({ block: "nearest" }));
    }

    drawTotals() {
        const { choice, measure, stacks } = this;
        const total = formatMeasure(measure.getSize(stacks.root), choice);
        const period = choice.compare ? " since the base" : isChangeView(choice) ? " over the range" : "";
        const unnamed = Math.max(this.unnamed[choice.to], this.unnamed[choice.from] ?? 0);
        getById("total").textContent = joinFields(
            `${total} ${SCOPE_WORDS[choice.scope]}${period}`,
            unnamed > 0 && `without ${formatSize(unnamed)} at sites that the last report no longer lists`,
        );

        const { start, end } = choice.zoom ?? stacks.root;
        let [size, width, outside] = [0, 0, 0];
        stacks.matchingSites.forEach((matches, i) => {
            size += matches * measure.sizes[i];
            width += matches * Math.abs(measure.sizes[i]);
            if (i < start || i >= end) outside += matches * Math.abs(measure.sizes[i]);
        });
        const share = formatShare(width, measure.getWidth(stacks.root));
        getById("matched").textContent =
            choice.search.trim() &&
            joinFields(
                `found ${formatMeasure(size, choice)}`,
                share,
                outside > 0 &&
                    `${outside === width ? "all" : formatShare(outside, width)} of it outside the zoom`,
            );
    }

    draw() {
        const { choice } = this;
        this.drawPending = false;
        if (this.searched !== choice.search) this.stacks.search(choice.search);
        this.searched = choice.search;
        this.measure.update(choice);
        if (choice.zoom && !this.measure.getWidth(choice.zoom)) choice.zoom = undefined;
        this.controls.draw(choice);
        this.timeline.draw(choice);
        this.flame.draw();
        this.drawTotals();
        this.table.draw();
        drawDetail(this.trace, choice);
    }
}

new Page(readTrace(getById("data").textContent ?? "")).start();
