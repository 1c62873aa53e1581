// The top of the page: the last report's findings, and notes on accuracy.
import { createBadge, getById, html } from "./dom.js";
import { createSparkline } from "./sparkline.js";
import {
    TOTAL_VALUE,
    hasHeap,
    sumDeltas,
    formatThreadName,
    getThreadShares,
    getValueIndex,
} from "./trace.js";
import {
    formatCountNoun,
    joinFields,
    formatDate,
    formatGrowth,
    formatSize,
    formatTime,
    formatSigned,
} from "./units.js";
/** @import { Finding, Site, Trace } from "./trace.js" */

const MAX_PROCESSES_NAMED = 3;

/** @param {number[]} numbers */
function sumNumbers(numbers) {
    return numbers.reduce((sum, number) => sum + number, 0);
}

/**
 * @param {Trace} trace
 * @param {Site} site
 */
function getLiveBytes(trace, site) {
    return sumDeltas(site.series, getValueIndex(site, "live", "bytes"), -1, trace.marks.length - 1);
}

/** @param {Trace} trace */
function drawHeader(trace) {
    const { processes, marks } = trace;
    const last = marks[marks.length - 1];
    const title = processes.length === 1 ? processes[0].name : formatCountNoun(processes.length, "process");
    document.title = `${title} · unfreed`;
    getById("trace-title").textContent = title;
    getById("about").textContent = joinFields(
        formatDate(last.time),
        last.elapsed > 0 && `traced for ${formatTime(last.elapsed)}`,
        formatCountNoun(trace.reports, "report"),
        [...new Set(processes.map((process) => process.mode))].join(", "),
    );
    getById("version").textContent =
        `unfreed ${trace.version}. Verdicts and growth are those of the last report.`;
}

/** @param {Trace} trace */
function drawSummary(trace) {
    /** @param {number} value */
    const total = (value) => sumDeltas(trace.series, value, -1, trace.marks.length - 1);
    const running = trace.processes.filter((process) => process.state === "running");
    const growths = (trace.processes.length === 1 ? trace.processes : running).flatMap(
        (process) => process.growth ?? [],
    );
    const limits = running.flatMap((process) => process.timeToLimit ?? []);
    const change = sumNumbers(trace.sites.map((site) => site.change?.bytes ?? 0));
    const heap = hasHeap(trace.processes);
    const figures = {
        Difference: trace.difference && formatSigned(change, formatSize),
        "Live heap": heap && formatSize(total(TOTAL_VALUE.live)),
        "Mapped and resident": total(TOTAL_VALUE.mapped) > 0 && formatSize(total(TOTAL_VALUE.mapped)),
        RSS: total(TOTAL_VALUE.rss) > 0 && formatSize(total(TOTAL_VALUE.rss)),
        "Heap growth": heap && growths.length > 0 && formatGrowth(sumNumbers(growths), Boolean(trace.timed)),
        "Out of memory in": limits.length > 0 && formatTime(Math.min(...limits)),
    };
    for (const [name, value] of Object.entries(figures))
        if (value) getById("figures").append(html("div", {}, html("dt", {}, name), html("dd", {}, value)));
}

/**
 * @param {Trace} trace
 * @param {Site[]} sites
 */
function describeAllocators(trace, sites) {
    const processes = new Set(sites.map((site) => site.process));
    if (processes.size > 1) return formatCountNoun(processes.size, "process");
    const shares = sites.flatMap((site) => getThreadShares(site, "live", trace.marks.length - 1));
    const tids = new Set(shares.map((share) => share.tid).filter(Boolean));
    const process = trace.processes[sites[0].process];
    const threads =
        tids.size === 1
            ? formatThreadName(process, [...tids][0])
            : tids.size > 1 && formatCountNoun(tids.size, "thread");
    return joinFields(trace.processes.length > 1 && process.name, threads);
}

/**
 * @param {Trace} trace
 * @param {Finding} finding
 * @param {Site[]} sites
 */
function createFindingCard(trace, finding, sites) {
    const by = describeAllocators(trace, sites);
    const holders = finding.heldBy.map((link) => html("span", {}, link));
    const parts = [
        html(
            "span",
            { class: "clipped" },
            createBadge(finding.verdict),
            html("strong", {}, finding.rate ?? finding.size),
        ),
        createSparkline(trace, sites, { scope: "live", weight: "bytes", tid: undefined }),
        html("code", { class: "clipped" }, finding.culprit),
        finding.location && html("span", { class: "location" }, finding.location),
        html(
            "span",
            {},
            joinFields(finding.size, by, sites.length > 1 && formatCountNoun(sites.length, "site")),
        ),
        finding.keeper && html("span", {}, `Stored in ${finding.keeper}`),
        html("span", { class: "muted" }, finding.evidence ?? ""),
        holders.length > 0 &&
            html(
                "span",
                { class: "holders", role: "img", "aria-label": `Held by ${finding.heldBy.join(", then ")}` },
                ...holders,
            ),
    ];
    return html(
        "button",
        { class: "card finding", type: "button", "data-tone": finding.verdict },
        ...parts.flatMap((part) => part || []),
    );
}

/**
 * Lists a note that several processes share only once.
 * @param {Trace} trace
 */
function collectProcessNotes({ processes }) {
    /** @type {Map<string, string[]>} */
    const namesByNote = new Map();
    for (const { name, warnings, sampleBytes, unlistedSites } of processes) {
        const own = new Set(warnings);
        if (sampleBytes) own.add(`Sizes are estimates, from one sample per ${formatSize(sampleBytes)}.`);
        if (unlistedSites) own.add(`--top excluded ${formatCountNoun(unlistedSites, "site")}.`);
        for (const note of own) namesByNote.set(note, [...(namesByNote.get(note) ?? []), name]);
    }
    return [...namesByNote].map(([note, names]) => {
        if (names.length === processes.length) return note;
        const more = names.length - MAX_PROCESSES_NAMED;
        return `${names.slice(0, MAX_PROCESSES_NAMED).join(", ")}${more > 0 ? ` and ${more} more` : ""}: ${note}`;
    });
}

/** @param {Trace} trace */
function collectNotes(trace) {
    const notes = [...trace.warnings];
    if (trace.filter)
        notes.unshift(`Only allocations that match ${trace.filter} are shown; the totals are unfiltered.`);
    if (trace.leaks > trace.findings.length)
        notes.push(
            `${formatCountNoun(trace.leaks - trace.findings.length, "smaller finding")} can be found under Leaking.`,
        );
    if (trace.droppedEvents || trace.droppedStacks)
        notes.push(
            `${formatCountNoun(trace.droppedEvents, "event")} and ${formatCountNoun(trace.droppedStacks, "stack")} were dropped.`,
        );
    if (trace.omittedProcesses)
        notes.push(
            `The totals include ${formatCountNoun(trace.omittedProcesses, "ended process")} no longer listed individually.`,
        );
    if (trace.reports > trace.marks.length)
        notes.push(
            `The timeline is downsampled: ${formatCountNoun(trace.marks.length, "point")} represent ${formatCountNoun(trace.reports, "report")}.`,
        );
    return [...notes, ...collectProcessNotes(trace)];
}

/**
 * @param {Trace} trace
 * @param {(sites: Site[]) => void} revealSites
 * @returns {Site | undefined} the largest site of the first finding
 */
export function drawFindings(trace, revealSites) {
    drawHeader(trace);
    drawSummary(trace);
    getById("headline").textContent = trace.conclusion;
    getById("next").textContent = trace.nextStep ? `Next: ${trace.nextStep}` : "";
    const largestSites = trace.findings.flatMap((finding) => {
        const sites = trace.sites
            .filter((site) => site.finding === finding.id)
            .map((site) => ({ site, bytes: getLiveBytes(trace, site) }))
            .sort((a, b) => b.bytes - a.bytes)
            .map(({ site }) => site);
        if (sites.length === 0) return [];
        const card = createFindingCard(trace, finding, sites);
        card.addEventListener("click", () => revealSites(sites));
        getById("findings").append(card);
        return sites[0];
    });
    for (const note of collectNotes(trace)) getById("notes").append(html("li", {}, note));
    return largestSites[0];
}
