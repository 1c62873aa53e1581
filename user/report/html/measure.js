// The user's selections, and the size of every site under them.
import { SITE_VALUE, STEP_LENGTH, isLeaking, getValueIndex, getVerdict } from "./trace.js";
import { formatCountNoun, formatSize, formatSigned } from "./units.js";
/** @import { Scope, Site, Trace, Weight } from "./trace.js" */
/** @import { Box } from "./stacks.js" */

/**
 * @typedef {object} Choice
 * @property {number | undefined} process an index; undefined for all
 * @property {number | undefined} tid undefined for all
 * @property {Scope} scope
 * @property {Weight} weight
 * @property {boolean} compare show the difference that the report was written with
 * @property {number} from the mark at which a span starts, or -1 for everything up to `to`
 * @property {boolean} fromStart without `from`, it is a span from the start of the trace
 * @property {number} to
 * @property {string} search
 * @property {Box | undefined} zoom
 * @property {Site | undefined} site
 * @typedef {(change: Partial<Choice>) => void} Choose
 */

/** The colours of the flame graph, most severe first. */
export const TONES = ["leak", "grew", "growing", "bounded", "suppressed", "unknown", "shrank"];

/** @param {Choice} choice */
export function isChangeView(choice) {
    return choice.compare || choice.from >= 0 || choice.fromStart;
}

/**
 * @param {number} size
 * @param {Choice} choice
 */
export function formatMeasure(size, choice) {
    /** @param {number} value */
    const format = (value) =>
        choice.weight === "bytes" ? formatSize(value) : formatCountNoun(value, "block");
    return isChangeView(choice) ? formatSigned(size, format) : format(size);
}

/**
 * The steps of all sites in one flat array, in order of their marks, so that a span is contiguous.
 * Each step has its site's index instead of its mark.
 * @param {Trace} trace
 */
function indexStepsByMark(trace) {
    const starts = new Int32Array(trace.marks.length + 1);
    for (const site of trace.sites)
        for (const { steps } of site.series)
            for (let i = 0; i < steps.length; i += STEP_LENGTH) starts[steps[i] + 1]++;
    for (let mark = 1; mark < starts.length; mark++) starts[mark] += starts[mark - 1];

    const next = starts.slice();
    const tids = new Int32Array(starts[trace.marks.length]);
    const values = new Float64Array(tids.length * STEP_LENGTH);
    trace.sites.forEach((site, index) => {
        for (const { steps, tid } of site.series)
            for (let i = 0; i < steps.length; i += STEP_LENGTH) {
                const step = next[steps[i]]++;
                tids[step] = tid;
                values[step * STEP_LENGTH] = index;
                for (let v = 1; v < STEP_LENGTH; v++) values[step * STEP_LENGTH + v] = steps[i + v];
            }
    });
    return { starts, tids, values };
}

/**
 * Every site's size, negative where it shrank, with prefix sums that total any range of sites in constant
 * time. A site's width in the flame graph is the absolute value of its size.
 */
export class Measure {
    /** @param {Trace} trace */
    constructor(trace) {
        const { sites } = trace;
        this.sites = sites;
        this.steps = indexStepsByMark(trace);
        this.verdictTones = Uint8Array.from(sites, (site) => TONES.indexOf(getVerdict(site)));
        this.processes = Int32Array.from(sites, (site) => site.process);
        this.leaking = Uint8Array.from(sites, (site) => Number(isLeaking(site)));
        this.liveValues = Uint8Array.from(sites, (site) => getValueIndex(site, "live", "bytes"));

        this.measured = "";
        this.totals = { bytes: new Float64Array(sites.length), blocks: new Float64Array(sites.length) };
        /** The per-site totals in the selected weight. */
        this.sizes = this.totals.bytes;
        this.widthSums = new Float64Array(sites.length + 1);
        this.toneSums = TONES.map(() => new Float64Array(sites.length + 1));
    }

    /** @param {Choice} choice */
    addSteps({ from, to, tid, scope }) {
        const { starts, tids, values } = this.steps;
        const { bytes, blocks } = this.totals;
        for (let step = starts[from + 1]; step < starts[to + 1]; step++) {
            if (tid !== undefined && tids[step] !== tid) continue;
            const site = values[step * STEP_LENGTH];
            const at =
                step * STEP_LENGTH +
                1 +
                (scope === "allocated" ? SITE_VALUE.allocated : this.liveValues[site]);
            bytes[site] += values[at];
            blocks[site] += values[at + 1];
        }
    }

    /** @param {Choice} choice */
    update(choice) {
        const { process, tid, scope, weight, compare, from, to } = choice;
        const cacheKey = [process, tid, scope, weight, compare, from, to].join();
        if (this.measured === cacheKey) return;
        this.measured = cacheKey;

        const { bytes, blocks } = this.totals;
        bytes.fill(0);
        blocks.fill(0);
        if (compare)
            this.sites.forEach(
                ({ change }, i) => ([bytes[i], blocks[i]] = [change?.bytes ?? 0, change?.blocks ?? 0]),
            );
        else this.addSteps(choice);
        for (let i = 0; i < bytes.length; i++)
            if (
                (process !== undefined && this.processes[i] !== process) ||
                (scope === "leaks" && !this.leaking[i])
            )
                bytes[i] = blocks[i] = 0;
        this.sizes = this.totals[weight];
        this.computePrefixSums(compare);
    }

    /** @param {boolean} compare */
    computePrefixSums(compare) {
        const { sizes, widthSums, verdictTones } = this;
        const [grew, shrank] = [TONES.indexOf("grew"), TONES.indexOf("shrank")];
        for (let i = 0; i < sizes.length; i++) widthSums[i + 1] = widthSums[i] + Math.abs(sizes[i]);
        this.toneSums.forEach((sums, tone) => {
            for (let i = 0; i < sizes.length; i++) {
                const own = sizes[i] < 0 ? shrank : compare ? grew : verdictTones[i];
                sums[i + 1] = sums[i] + (own === tone ? Math.abs(sizes[i]) : 0);
            }
        });
    }

    /** @param {Box} box */
    getWidth({ start, end }) {
        return this.widthSums[end] - this.widthSums[start];
    }

    /**
     * The box's width in each of TONES.
     * @param {Box} box
     */
    getToneWidths({ start, end }) {
        return this.toneSums.map((sums) => sums[end] - sums[start]);
    }

    /** @param {Box} box */
    getSize(box) {
        return this.getWidth(box) - 2 * this.getToneWidths(box)[TONES.indexOf("shrank")];
    }
}
