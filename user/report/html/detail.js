// The selected site: its evidence, totals, threads and full stack.
import { createBadge, getById, html } from "./dom.js";
import {
    SITE_VALUE,
    getCaller,
    getGrowth,
    sumDeltas,
    formatLocation,
    formatThreadName,
    getThreadShares,
    getVerdict,
} from "./trace.js";
import { formatCountNoun, joinFields, formatGrowth, formatSize, formatTime } from "./units.js";
/** @import { Choice } from "./measure.js" */
/** @import { Site, Trace } from "./trace.js" */

const MAX_THREADS_NAMED = 5;

/**
 * @param {number} bytes
 * @param {number} blocks
 */
function formatTotals(bytes, blocks) {
    return `${formatSize(bytes)} in ${formatCountNoun(blocks, "block")}`;
}

/**
 * @param {Trace} trace
 * @param {Site} site
 * @param {Choice} choice
 */
function renderFacts(trace, site, { to, scope, tid }) {
    const process = trace.processes[site.process];
    /** @param {number} value */
    const formatValue = (value) =>
        formatTotals(
            sumDeltas(site.series, value, -1, to, tid),
            sumDeltas(site.series, value + 1, -1, to, tid),
        );
    const shares = getThreadShares(site, scope, to);
    const threads = shares
        .slice(0, MAX_THREADS_NAMED)
        .map((share) => `${formatThreadName(process, share.tid)}: ${formatSize(share.bytes)}`);
    if (shares.length > threads.length) threads.push(`and ${shares.length - threads.length} more`);
    const when = to === trace.marks.length - 1 ? "" : ` at ${formatTime(trace.marks[to].elapsed)}`;
    return Object.entries({
        Showing: tid !== undefined && `the part of ${formatThreadName(process, tid)}`,
        [`${site.mapped === undefined ? "Live" : "Resident"}${when}`]:
            site.kind !== "vm" && site.kind !== "faults" && formatValue(SITE_VALUE.live),
        Mapped: site.mapped !== undefined && tid === undefined && formatSize(site.mapped),
        [`Allocated${when}`]: formatValue(SITE_VALUE.allocated),
        Unreachable:
            tid === undefined &&
            site.unreachable &&
            formatTotals(site.unreachable.bytes, site.unreachable.blocks),
        Growth: formatGrowth(getGrowth(site, tid), Boolean(trace.timed)),
        "Oldest block": site.oldest !== undefined && formatTime(site.oldest),
        "Suppressed by": site.suppressedBy,
        Process: process.name,
        [`Threads${when}`]: shares.some((share) => share.tid !== 0) && threads,
        Site: joinFields(site.id, site.kind),
    }).flatMap(([name, value]) =>
        value
            ? [html("dt", {}, name), html("dd", {}, ...[value].flat().map((line) => html("div", {}, line)))]
            : [],
    );
}

/**
 * @param {Trace} trace
 * @param {Site} site
 */
function renderStack(trace, site) {
    const items = site.stack.map((index, i) => {
        const { name, signature, file, line, module, inlined } = trace.frames[index];
        const location = joinFields(file && file + (line ? `:${line}` : ""), module, inlined && "inlined");
        return html(
            "li",
            i === site.caller ? { class: "caller" } : {},
            html("code", signature ? { title: signature } : {}, name),
            html("small", {}, location),
        );
    });
    if (site.folded)
        items.push(
            html(
                "li",
                { class: "muted" },
                `${formatCountNoun(site.folded, "frame")} of the interpreter omitted.`,
            ),
        );
    if (site.truncated) items.push(html("li", { class: "muted" }, "The stack is truncated."));
    return items;
}

/**
 * @param {Trace} trace
 * @param {Choice} choice
 */
export function drawDetail(trace, choice) {
    const { site } = choice;
    getById("detail").hidden = !site;
    if (!site) return;
    getById("detail").replaceChildren(
        html(
            "h2",
            { class: "clipped" },
            createBadge(getVerdict(site)),
            " ",
            html("code", {}, getCaller(trace, site).name),
        ),
        html("p", { class: "location" }, formatLocation(trace, site)),
        html("p", { class: "muted" }, site.evidence ?? ""),
        html("dl", {}, ...renderFacts(trace, site, choice)),
        html("ol", { "aria-label": "Stack, innermost first" }, ...renderStack(trace, site)),
    );
}
