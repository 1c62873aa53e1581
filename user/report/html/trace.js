// The data that html_data.c writes, and its accessors.
import { joinFields } from "./units.js";

/**
 * @typedef {"live" | "leaks" | "allocated"} Scope
 * @typedef {"bytes" | "blocks"} Weight
 * @typedef {Record<Weight, number>} Totals
 * @typedef {{name: string, signature?: string, file?: string, line?: number, module?: string, inlined?: true}} Frame
 * @typedef {{tid: number, name?: string, ended?: true}} Thread
 */

/**
 * The values of the trace, a process or a site over time.
 * @typedef {object} Series
 * @property {number} owner 0 is the trace; then come the processes, then the sites
 * @property {number} tid 0 where the thread is not known
 * @property {number[]} steps for each change, its mark and the deltas of four values
 */

/**
 * @typedef {object} Process
 * @property {string} name
 * @property {number} instance
 * @property {"running" | "exited" | "execed"} state
 * @property {"exact" | "sampled" | "fast" | "faults"} mode
 * @property {number} sampleBytes
 * @property {number} unlistedSites
 * @property {number} [growth]
 * @property {number} [timeToLimit]
 * @property {string[]} warnings
 * @property {Thread[]} threads
 * @property {Series[]} series filled in by readTrace()
 */

/**
 * @typedef {object} Site
 * @property {string} id
 * @property {string} finding
 * @property {number} process
 * @property {"heap" | "mmap" | "shared" | "vm" | "faults"} kind
 * @property {"unknown" | "bounded" | "growing" | "leak"} verdict
 * @property {string} [objectClass] in a heap dump
 * @property {string} [evidence]
 * @property {string} [suppressedBy]
 * @property {number} [growth]
 * @property {Record<number, number>} [threadGrowth] by TID, if it has several threads
 * @property {number} [mapped] the whole size of a mapping, whose other values cover its resident part
 * @property {number} [folded] how many of an interpreter's own frames are left out
 * @property {number} [oldest]
 * @property {Totals} [unreachable]
 * @property {Totals} [change] in a difference
 * @property {number[]} [survivors] in a trace of one report, its live bytes summed by allocation time
 * @property {true} [truncated]
 * @property {number} caller the index in stack of the frame that names the site
 * @property {number[]} stack indices of frames, innermost first
 * @property {Series[]} series one for each thread; filled in by readTrace()
 */

/**
 * A leak, formatted as in the text report.
 * @typedef {object} Finding
 * @property {string} id
 * @property {"growing" | "leak"} verdict
 * @property {string} culprit
 * @property {string} [location]
 * @property {string} [keeper]
 * @property {string} size
 * @property {string} [rate]
 * @property {string} [evidence]
 * @property {string[]} heldBy from the root on
 */

/**
 * @typedef {object} Trace
 * @property {string} conclusion
 * @property {string} [nextStep]
 * @property {string} [filter]
 * @property {number} leaks
 * @property {Finding[]} findings the first of those
 * @property {string} version
 * @property {Scope} scope
 * @property {Weight} weight
 * @property {true} [difference]
 * @property {true} [timed] growth is per second
 * @property {number} droppedEvents
 * @property {number} droppedStacks
 * @property {number} omittedProcesses
 * @property {string[]} warnings
 * @property {Process[]} processes
 * @property {Site[]} sites
 * @property {Frame[]} frames
 * @property {number} reports
 * @property {{elapsed: number, time: number}[]} marks
 * @property {Series[]} series after readTrace(), only the trace's own
 */

export const STEP_LENGTH = 5;
/** The values of a site's series. Blocks follow bytes. */
export const SITE_VALUE = { live: 0, allocated: 2 };
/** The values of a process's or the trace's series. */
export const TOTAL_VALUE = { live: 0, rss: 1, mapped: 2, listed: 3 };

/**
 * @param {string} json
 * @returns {Trace}
 */
export function readTrace(json) {
    const trace = /** @type {Trace} */ (JSON.parse(json));
    const all = trace.series;
    const owners = [trace, ...trace.processes, ...trace.sites];
    for (const owner of owners) owner.series = [];
    for (const series of all) owners[series.owner].series.push(series);

    const names = new Set();
    for (const process of trace.processes) {
        if (names.has(process.name)) process.name += ` #${process.instance}`;
        names.add(process.name);
    }
    return trace;
}

/**
 * Sums one value's deltas over marks (`from`, `to`]. With `from` -1, that is the value at `to`.
 * @param {Series[]} seriesList
 * @param {number} value
 * @param {number} from
 * @param {number} to
 * @param {number} [tid] all threads unless given
 */
export function sumDeltas(seriesList, value, from, to, tid) {
    let sum = 0;
    for (const series of seriesList) {
        if (tid !== undefined && series.tid !== tid) continue;
        const steps = series.steps;
        for (let i = 0; i < steps.length && steps[i] <= to; i += STEP_LENGTH)
            if (steps[i] > from) sum += steps[i + 1 + value];
    }
    return sum;
}

/**
 * One value at every mark, summed over the owners.
 * @param {Trace} trace
 * @param {{series: Series[]}[]} owners
 * @param {number} value
 * @param {number} [tid] all threads unless given
 */
export function buildCurve(trace, owners, value, tid) {
    const curve = trace.marks.map(() => 0);
    for (const owner of owners)
        for (const { steps, tid: thread } of owner.series)
            if (tid === undefined || thread === tid)
                for (let i = 0; i < steps.length; i += STEP_LENGTH) curve[steps[i]] += steps[i + 1 + value];
    for (let mark = 1; mark < curve.length; mark++) curve[mark] += curve[mark - 1];
    return curve;
}

/**
 * Sites of kind vm and faults have only allocated totals.
 * @param {Site} site
 * @param {Scope} scope
 * @param {Weight} weight
 */
export function getValueIndex(site, scope, weight) {
    const allocated = scope === "allocated" || site.kind === "vm" || site.kind === "faults";
    return (allocated ? SITE_VALUE.allocated : SITE_VALUE.live) + (weight === "blocks" ? 1 : 0);
}

/** @param {Site} site */
export function getVerdict(site) {
    return site.suppressedBy === undefined ? site.verdict : "suppressed";
}

/** @param {Site} site */
export function isLeaking(site) {
    return site.suppressedBy === undefined && (site.verdict === "leak" || site.verdict === "growing");
}

/**
 * @param {Trace} trace
 * @param {Site} site
 * @returns {Frame}
 */
export function getCaller(trace, site) {
    return trace.frames[site.stack[site.caller]] ?? { name: "[no stack]" };
}

/**
 * A site's rate, or one thread's part of it.
 * @param {Site} site
 * @param {number | undefined} tid
 */
export function getGrowth(site, tid) {
    return tid === undefined || !site.threadGrowth ? site.growth : site.threadGrowth[tid];
}

/**
 * With `--events faults` the heap is not measured, so showing 0 would be wrong.
 * @param {Process[]} processes
 */
export function hasHeap(processes) {
    return processes.some(
        (process) => process.mode !== "faults" || hasDeltas(process.series, TOTAL_VALUE.live),
    );
}

/**
 * @param {Series[]} seriesList
 * @param {number} value
 */
function hasDeltas(seriesList, value) {
    return seriesList.some(({ steps }) =>
        steps.some((step, i) => i % STEP_LENGTH === 1 + value && step !== 0),
    );
}

/**
 * The file and line of the frame that names a site.
 * @param {Trace} trace
 * @param {Site} site
 */
export function formatLocation(trace, site) {
    const { file, line } = getCaller(trace, site);
    return file && !site.objectClass ? file.slice(file.lastIndexOf("/") + 1) + (line ? `:${line}` : "") : "";
}

/**
 * Formats a site's kind (unless heap), its process and its first callers.
 * @param {Trace} trace
 * @param {Site} site
 */
export function formatContext(trace, site) {
    const callers = site.stack
        .slice(site.caller + 1, site.caller + 5)
        .map((i) => `← ${trace.frames[i].name}`);
    const tags = joinFields(
        site.kind === "heap" ? site.objectClass : site.kind,
        trace.processes.length > 1 && trace.processes[site.process].name,
    );
    return [tags, ...callers].join(" ");
}

/**
 * @param {Process} process
 * @param {number} tid
 */
export function formatThreadName(process, tid) {
    if (tid === 0) return "other threads";
    const thread = process.threads.find((each) => each.tid === tid);
    return `${thread?.name ?? "thread"} (${tid}${thread?.ended ? ", ended" : ""})`;
}

/**
 * The threads that have a share of a site at a mark, largest first.
 * @param {Site} site
 * @param {Scope} scope
 * @param {number} mark
 */
export function getThreadShares(site, scope, mark) {
    const value = getValueIndex(site, scope, "bytes");
    return site.series
        .map((series) => ({ tid: series.tid, bytes: sumDeltas([series], value, -1, mark) }))
        .filter((share) => share.bytes > 0)
        .sort((a, b) => b.bytes - a.bytes);
}
