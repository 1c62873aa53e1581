// The sites that the flame graph shows and the search finds, as a sortable table.
import { createBadge, getById, html } from "./dom.js";
import { isChangeView } from "./measure.js";
import { createSparkline } from "./sparkline.js";
import { getCaller, formatContext, getGrowth, formatLocation, getVerdict } from "./trace.js";
import { formatCountNoun, formatCount, formatGrowth, formatSize, formatSigned } from "./units.js";
/** @import { Choice, Choose, Measure } from "./measure.js" */
/** @import { Stacks } from "./stacks.js" */
/** @import { Site, Weight } from "./trace.js" */

const FIRST_ROWS = 20;
const COLUMNS = { verdict: "Verdict", name: "Site", bytes: "Bytes", blocks: "Blocks", growth: "Growth" };

/**
 * The indices with the highest keys, in order. Sorting them all would slow a drag across the timeline.
 * @param {number[]} indices
 * @param {(index: number) => number} getKey
 * @param {number} count
 */
function selectTopIndices(indices, getKey, count) {
    const keys = Float64Array.from(indices.map(getKey));
    const lowest = keys.length > count ? keys.slice().sort()[keys.length - count] : -Infinity;
    /** @type {number[]} */
    const above = [];
    /** @type {number[]} */
    const tied = [];
    keys.forEach((key, i) => key >= lowest && (key > lowest ? above : tied).push(i));
    return [...above.sort((a, b) => keys[b] - keys[a]), ...tied].slice(0, count).map((i) => indices[i]);
}

export class SiteTable {
    /**
     * @param {Stacks} stacks
     * @param {Measure} measure
     * @param {Choice} choice
     * @param {Choose} setChoice
     */
    constructor(stacks, measure, choice, setChoice) {
        this.stacks = stacks;
        this.trace = stacks.trace;
        this.measure = measure;
        this.choice = choice;
        this.setChoice = setChoice;
        /** @type {string | undefined} the chosen weight, until a header is clicked */
        this.column = undefined;
        this.descending = true;
        this.limit = FIRST_ROWS;
        /** @type {Site[]} */
        this.shown = [];
        this.nameRanks = stacks.trace.sites.map((site) => stacks.frameRanks[site.stack[site.caller]] ?? -1);
        this.body = getById("sites");

        for (const [column, title] of Object.entries(COLUMNS)) {
            const button = html("button", { type: "button" }, title);
            button.addEventListener("click", () => this.sortBy(column));
            getById("site-columns").append(html("th", { id: `by-${column}`, scope: "col" }, button));
        }
        getById("site-columns").append(html("th", { scope: "col" }, "Trend"));
        getById("more").addEventListener("click", () => {
            this.limit += 5 * FIRST_ROWS;
            setChoice({});
        });
        this.body.addEventListener("keydown", (event) => {
            const step = event.key === "ArrowDown" ? 1 : event.key === "ArrowUp" ? -1 : 0;
            const site = choice.site && this.shown[this.shown.indexOf(choice.site) + step];
            if (!step || !site) return;
            event.preventDefault();
            setChoice({ site });
        });
    }

    /** @param {string} column */
    sortBy(column) {
        this.descending =
            column === (this.column ?? this.choice.weight) ? !this.descending : column !== "name";
        this.column = column;
        this.setChoice({});
    }

    /**
     * @param {string} column
     * @param {number} index
     */
    getSortKey(column, index) {
        const site = this.trace.sites[index];
        switch (column) {
            case "verdict":
                return -this.measure.verdictTones[index] - 1 / (2 + Math.abs(this.measure.sizes[index]));
            case "name":
                return this.nameRanks[index];
            case "growth":
                return getGrowth(site, this.choice.tid) ?? 0;
            default:
                return Math.abs(this.measure.totals[/** @type {Weight} */ (column)][index]);
        }
    }

    /** @param {number} index */
    createRow(index) {
        const { trace, choice } = this;
        const site = trace.sites[index];
        const current = site === choice.site;
        /** @type {(weight: Weight, format: (size: number) => string) => HTMLElement} */
        const createSizeCell = (weight, format) => {
            const size = this.measure.totals[weight][index];
            return html("td", {}, isChangeView(choice) ? formatSigned(size, format) : format(size));
        };
        const row = html(
            "tr",
            { tabindex: current ? 0 : -1, "aria-current": String(current) },
            html("td", {}, createBadge(getVerdict(site))),
            html(
                "td",
                {},
                html("code", { class: "clipped" }, getCaller(trace, site).name),
                html(
                    "small",
                    { class: "clipped muted" },
                    html("span", { class: "location" }, formatLocation(trace, site)),
                    ` ${formatContext(trace, site)}`,
                ),
            ),
            createSizeCell("bytes", formatSize),
            createSizeCell("blocks", formatCount),
            html("td", {}, formatGrowth(getGrowth(site, choice.tid), Boolean(trace.timed))),
            html("td", {}, createSparkline(trace, [site], choice)),
        );
        row.addEventListener("click", () => this.setChoice({ site }));
        return row;
    }

    /** Also selects the first site if the selected one is not among the rows. */
    draw() {
        const { choice, stacks, trace } = this;
        const { start, end } = choice.zoom ?? stacks.root;
        const column = this.column ?? choice.weight;
        const indices = [];
        for (let i = start; i < end; i++)
            if (this.measure.sizes[i] && stacks.matchingSites[i]) indices.push(i);
        const direction = this.descending ? 1 : -1;
        const listed = selectTopIndices(indices, (i) => direction * this.getSortKey(column, i), this.limit);
        this.shown = listed.map((i) => trace.sites[i]);
        if (!choice.site || !this.shown.includes(choice.site)) choice.site = this.shown[0];

        const hadFocus = this.body.contains(document.activeElement);
        const rows = listed.map((index) => this.createRow(index));
        this.body.replaceChildren(...rows);
        if (hadFocus) rows[this.shown.indexOf(choice.site)]?.focus();

        for (const name of Object.keys(COLUMNS)) getById(`by-${name}`).removeAttribute("aria-sort");
        getById(`by-${column}`).setAttribute("aria-sort", this.descending ? "descending" : "ascending");
        const all = rows.length === indices.length;
        getById("more").hidden = all;
        getById("site-count").textContent =
            (all ? "" : `${formatCount(rows.length)} of `) + formatCountNoun(indices.length, "site");
    }
}
