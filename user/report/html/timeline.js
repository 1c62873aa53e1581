// Live bytes and RSS over time, with a mark for every report. Selects the time or span to show.
import { getById, hideTooltip, html, createLegendItem, showTooltip, svg, getTypedById } from "./dom.js";
import { SITE_VALUE, TOTAL_VALUE, buildCurve, hasHeap, isLeaking } from "./trace.js";
import { joinFields, formatDate, formatSize, formatTime, formatSigned } from "./units.js";
/** @import { Choice, Choose } from "./measure.js" */
/** @import { Trace } from "./trace.js" */

/** @typedef {{tone: string, name: string, values: number[], filled: boolean}} Curve */

const PLOT = { left: 62, right: 10, top: 8, bottom: 20 };
const TIME_TICKS = [
    0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200,
];
const TIME_TICK_WIDTH = 90;
const DAY = 86400;
/** RSS gets an axis of its own when it is this many times the largest other curve. */
const RSS_AXIS_RATIO = 4;
/** Horizontal pixels that a touch must move to count as a drag rather than a page scroll. */
const TOUCH_SLOP = 8;

/**
 * The marks are drawn on the first curve.
 * @param {Trace} trace
 * @param {Choice} choice
 * @returns {Curve[]}
 */
function buildCurves(trace, { process, tid }) {
    const owner = process === undefined ? trace : trace.processes[process];
    const own = trace.sites.filter((site) => (process ?? site.process) === site.process);
    const heap = own.filter((site) => site.kind === "heap");
    const taken = own.filter((site) => site.kind === "vm" || site.kind === "faults");
    const leaking = own.filter(isLeaking);
    const first = !hasHeap(process === undefined ? trace.processes : [trace.processes[process]])
        ? { name: "Pages touched", values: buildCurve(trace, taken, SITE_VALUE.allocated, tid) }
        : tid === undefined
          ? { name: "Live heap", values: buildCurve(trace, [owner], TOTAL_VALUE.live) }
          : { name: "Thread's live heap", values: buildCurve(trace, heap, SITE_VALUE.live, tid) };
    return [
        { tone: "heap", ...first, filled: true },
        {
            tone: leaking.some((site) => site.verdict === "leak") ? "leak" : "growing",
            name: "At leaking sites",
            values: buildCurve(trace, leaking, SITE_VALUE.live, tid),
            filled: true,
        },
        {
            tone: "mapped",
            name: "Mapped and resident",
            values: buildCurve(trace, [owner], TOTAL_VALUE.mapped),
            filled: false,
        },
        { tone: "rss", name: "RSS", values: buildCurve(trace, [owner], TOTAL_VALUE.rss), filled: false },
    ].filter((curve, i) => i === 0 || curve.values.some(Boolean));
}

export class Timeline {
    /**
     * @param {Trace} trace
     * @param {Choose} setChoice
     */
    constructor(trace, setChoice) {
        this.trace = trace;
        this.setChoice = setChoice;
        this.element = getTypedById("timeline", SVGSVGElement);
        this.selection = svg("g", {});
        /** @type {Curve[]} */
        this.curves = [];
        this.plotted = "";
        this.width = this.floor = this.highest = this.highestRss = 0;
        const { marks } = trace;
        /** The start of the trace is mark -1, unless the reports are far from it. */
        this.firstMark =
            marks[0].elapsed > 0 && 2 * marks[0].elapsed <= marks[marks.length - 1].elapsed ? -1 : 0;
        /** @type {PointerEvent | undefined} a touch that is not yet known to be a tap, a drag or a scroll */
        this.touch = undefined;
        /** A span runs between these two marks; the head is the end that moves. */
        this.anchor = this.head = trace.marks.length - 1;

        this.element.setAttribute("aria-valuemax", String(trace.marks.length));
        this.element.addEventListener("pointerdown", (event) => {
            if (event.button !== 0) return;
            this.element.setPointerCapture(event.pointerId);
            if (event.pointerType === "touch") this.touch = event;
            else this.handlePress(event);
        });
        this.element.addEventListener("pointerup", () => this.touch && this.handlePress(this.touch));
        this.element.addEventListener("pointercancel", () => (this.touch = undefined));
        this.element.addEventListener("pointermove", (event) => {
            if (
                this.touch &&
                Math.abs(event.clientX - this.touch.clientX) <
                    Math.max(TOUCH_SLOP, Math.abs(event.clientY - this.touch.clientY))
            )
                return;
            if (this.touch) this.handlePress(this.touch);
            const mark = this.findMarkAt(event);
            if (this.element.hasPointerCapture(event.pointerId) && mark !== this.head)
                this.moveTo(mark, true);
            showTooltip(
                event,
                html("b", {}, this.describeRange(-1, Math.max(mark, 0))),
                html("ul", { class: "legend" }, ...this.createLegend(-1, Math.max(mark, 0))),
            );
        });
        this.element.addEventListener("pointerleave", hideTooltip);
        this.element.addEventListener("keydown", (event) => this.onKey(event));
    }

    /** @param {PointerEvent} event */
    handlePress(event) {
        this.touch = undefined;
        this.moveTo(this.findMarkAt(event), event.shiftKey);
    }

    /** @param {KeyboardEvent} event */
    onKey(event) {
        const last = this.trace.marks.length - 1;
        const page = Math.ceil(last / 10);
        /** @type {Record<string, number | undefined>} */
        const steps = {
            ArrowLeft: -1,
            ArrowRight: 1,
            PageUp: -page,
            PageDown: page,
            Home: -last - 1,
            End: last + 1,
            Escape: last + 1,
        };
        const step = steps[event.key];
        if (step === undefined || event.altKey) return;
        if (event.key !== "Escape") event.preventDefault();
        this.moveTo(
            Math.max(event.shiftKey ? this.firstMark : 0, Math.min(last, this.head + step)),
            event.shiftKey,
        );
    }

    /**
     * @param {number} mark
     * @param {boolean} extend
     */
    moveTo(mark, extend) {
        this.head = mark;
        if (!extend) this.anchor = mark;
        const from = mark === this.anchor ? -1 : Math.min(mark, this.anchor);
        const fromStart = mark !== this.anchor && from < 0;
        this.setChoice({ from, fromStart, to: Math.max(mark, this.anchor, 0), compare: false });
    }

    /** @param {number} elapsed */
    getTimeX(elapsed) {
        const { marks } = this.trace;
        const first = marks[this.firstMark]?.elapsed ?? 0;
        const duration = marks[marks.length - 1].elapsed - first;
        const along = duration > 0 ? (elapsed - first) / duration : 0.5;
        return PLOT.left + along * (this.width - PLOT.left - (this.highestRss ? PLOT.left : PLOT.right));
    }

    /** @param {number} mark */
    getMarkX(mark) {
        return this.getTimeX(this.trace.marks[mark]?.elapsed ?? 0);
    }

    /**
     * @param {number} bytes
     * @param {number} highest at the top of its axis
     */
    getBytesY(bytes, highest = this.highest) {
        return this.floor - (bytes / highest) * (this.floor - PLOT.top);
    }

    /** @param {MouseEvent} event */
    findMarkAt(event) {
        const x = event.clientX - this.element.getBoundingClientRect().left;
        let nearest = this.firstMark;
        for (let mark = 0; mark < this.trace.marks.length; mark++)
            if (Math.abs(this.getMarkX(mark) - x) <= Math.abs(this.getMarkX(nearest) - x)) nearest = mark;
        return nearest;
    }

    createAxes() {
        const { marks } = this.trace;
        const parts = [];
        const sizeTick = 2 ** Math.max(0, Math.ceil(Math.log2(this.highest / 4)));
        for (let bytes = 0; bytes <= this.highest; bytes += sizeTick) {
            const y = Math.round(this.getBytesY(bytes)) + 0.5;
            parts.push(
                svg("line", {
                    class: "grid",
                    x1: PLOT.left,
                    x2: this.getMarkX(marks.length - 1),
                    y1: y,
                    y2: y,
                }),
                svg(
                    "text",
                    { x: PLOT.left - 8, y: y + 4, "text-anchor": "end" },
                    formatSize(bytes).replace(/\.0+ /, " "),
                ),
            );
        }
        if (this.highestRss)
            parts.push(
                svg(
                    "text",
                    { x: this.width, y: PLOT.top + 4, "text-anchor": "end" },
                    formatSize(this.highestRss),
                ),
                svg("text", { x: this.width, y: PLOT.top + 18, "text-anchor": "end" }, "RSS"),
            );
        const [first, last] = [marks[this.firstMark]?.elapsed ?? 0, marks[marks.length - 1].elapsed];
        const minTick = ((last - first) * TIME_TICK_WIDTH) / Math.max(this.width, TIME_TICK_WIDTH);
        const timeTick = TIME_TICKS.find((tick) => tick >= minTick) ?? Math.ceil(minTick / DAY) * DAY;
        for (let tick = Math.ceil(first / timeTick); tick * timeTick <= last; tick++) {
            const x = Math.min(this.getTimeX(tick * timeTick), this.width - 20);
            parts.push(
                svg("text", { x, y: this.floor + 16, "text-anchor": "middle" }, formatTime(tick * timeTick)),
            );
        }
        return parts;
    }

    /** @param {Curve} curve */
    createShapes({ tone, values, filled }) {
        // A single report would be a zero-length line.
        const xs =
            values.length > 1
                ? values.map((_, mark) => this.getMarkX(mark))
                : [this.getMarkX(0) - 40, this.getMarkX(0) + 40];
        const highest = (tone === "rss" && this.highestRss) || this.highest;
        const origin = this.firstMark < 0 && tone !== "rss" ? `${this.getMarkX(-1)},${this.floor} ` : "";
        const points =
            origin +
            xs
                .map(
                    (x, i) => `${x.toFixed(1)},${this.getBytesY(values[i] ?? values[0], highest).toFixed(1)}`,
                )
                .join(" ");
        const outline = `${origin || `${xs[0]},${this.floor}`} ${points} ${xs[xs.length - 1]},${this.floor}`;
        const line = svg("polyline", { "data-tone": tone, points });
        return filled ? [svg("polygon", { "data-tone": tone, points: outline }), line] : [line];
    }

    /** @param {Choice} choice */
    plotCurves(choice) {
        this.curves = buildCurves(this.trace, choice);
        this.floor = this.element.clientHeight - PLOT.bottom;
        const [rss, rest] = [true, false].map((expected) =>
            Math.max(
                1,
                ...this.curves.flatMap((curve) => ((curve.tone === "rss") === expected ? curve.values : [])),
            ),
        );
        this.highestRss = rest > 1 && rss > RSS_AXIS_RATIO * rest ? rss : 0;
        this.highest = this.highestRss ? rest : Math.max(rss, rest);
        const radius = Math.max(1, Math.min(2.5, this.width / this.trace.marks.length / 3));
        this.element.replaceChildren(
            ...this.createAxes(),
            ...this.curves.flatMap((curve) => this.createShapes(curve)),
            ...this.curves[0].values.map((bytes, mark) =>
                svg("circle", {
                    class: "mark",
                    cx: this.getMarkX(mark),
                    cy: this.getBytesY(bytes),
                    r: radius,
                }),
            ),
            this.selection,
        );
    }

    /**
     * @param {number} from
     * @param {number} to
     */
    describeRange(from, to, fromStart = false) {
        const { marks } = this.trace;
        if (fromStart) return `from 0s to ${formatTime(marks[to].elapsed)}`;
        if (from < 0) return joinFields(`at ${formatTime(marks[to].elapsed)}`, formatDate(marks[to].time));
        return `from ${formatTime(marks[from].elapsed)} to ${formatTime(marks[to].elapsed)}`;
    }

    /**
     * @param {number} from
     * @param {number} to
     */
    createLegend(from, to, fromStart = false) {
        return this.curves.map(({ tone, name, values }) =>
            createLegendItem(
                tone,
                name,
                from >= 0 || (fromStart && tone !== "rss")
                    ? formatSigned(values[to] - (values[from] ?? 0), formatSize)
                    : formatSize(values[to]),
            ),
        );
    }

    /** @param {Choice} choice */
    draw(choice) {
        const { from, fromStart, to } = choice;
        this.width = this.element.clientWidth;
        const expected = `${choice.process} ${choice.tid} ${this.width}`;
        if (this.plotted !== expected) this.plotCurves(choice);
        this.plotted = expected;
        if (from < 0 && !fromStart && (this.anchor >= 0 || to > 0)) this.anchor = this.head = to;

        const ends = from < 0 && !fromStart ? [to] : [from, to];
        const [left, right] = [this.getMarkX(ends[0]), this.getMarkX(to)];
        this.selection.replaceChildren(
            svg("rect", { class: "span", x: left, width: right - left, y: 0, height: this.floor }),
            ...ends.flatMap((mark) => [
                svg("line", {
                    class: "cursor",
                    x1: this.getMarkX(mark),
                    x2: this.getMarkX(mark),
                    y1: 0,
                    y2: this.floor,
                }),
                svg("circle", {
                    class: "chosen",
                    cx: this.getMarkX(mark),
                    cy: this.getBytesY(this.curves[0].values[mark] ?? 0),
                    r: 4,
                }),
            ]),
        );
        getById("time-range").textContent = this.describeRange(from, to, fromStart);
        getById("timeline-legend").replaceChildren(...this.createLegend(from, to, fromStart));
        this.element.setAttribute("aria-valuenow", String(this.head + 1));
        this.element.setAttribute("aria-valuetext", this.describeRange(from, to, fromStart));
    }
}
