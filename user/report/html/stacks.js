// An implicit call tree. With the sites sorted by their stacks, every box of the flame graph is
// a contiguous range, so a redraw costs one pass over the sites, regardless of stack depth.
/** @import { Site, Trace } from "./trace.js" */

/**
 * The sites in [start, end), whose paths are equal down to depth.
 * @typedef {{depth: number, start: number, end: number}} Box
 */

/**
 * The rows between the process and the stack.
 * @param {Site} site
 */
function getTags(site) {
    return [...(site.kind === "heap" ? [] : [`[${site.kind}]`]), ...(site.truncated ? ["[truncated]"] : [])];
}

/**
 * @param {Int32Array} a
 * @param {Int32Array} b
 */
function comparePaths(a, b) {
    const length = Math.min(a.length, b.length);
    for (let i = 0; i < length; i++) if (a[i] !== b[i]) return a[i] - b[i];
    return a.length - b.length;
}

export class Stacks {
    /** @param {Trace} trace its sites are sorted in place */
    constructor(trace) {
        const above = trace.processes.length === 1 ? [] : ["all processes"];
        const named = [...trace.frames, ...trace.processes].map((each) => each.name);
        this.trace = trace;
        this.names = [...new Set([...above, ...named, ...trace.sites.flatMap(getTags)])].sort();
        const ranks = new Map(this.names.map((name, rank) => [name, rank]));
        /** @param {string} name */
        const getRank = (name) => ranks.get(name) ?? 0;
        this.frameRanks = trace.frames.map((frame) => getRank(frame.name));

        const entries = trace.sites.map((site) => {
            const head = [...above, trace.processes[site.process].name, ...getTags(site)];
            const path = new Int32Array(head.length + site.stack.length);
            path.set(head.map(getRank));
            site.stack.forEach((frame, i) => (path[path.length - 1 - i] = this.frameRanks[frame]));
            return { site, path };
        });
        entries.sort((a, b) => comparePaths(a.path, b.path));
        trace.sites = entries.map((entry) => entry.site);
        /** For each site, the ranks of its names from the root down. */
        this.paths = entries.map((entry) => entry.path);
        /** @type {Box} */
        this.root = { depth: 0, start: 0, end: entries.length };
        this.matchingNames = new Uint8Array(this.names.length);
        this.matchingSites = new Uint8Array(entries.length);
    }

    /** @param {Box} box */
    getName({ depth, start }) {
        return this.names[this.paths[start][depth]];
    }

    /**
     * The index of a frame that the box represents; undefined for a process or a tag.
     * @param {Box} box
     * @returns {number | undefined}
     */
    getFrameIndex({ depth, start }) {
        return this.trace.sites[start].stack[this.paths[start].length - 1 - depth];
    }

    /**
     * @param {Box} box
     * @returns {Box[]}
     */
    getChildren(box) {
        const depth = box.depth + 1;
        const children = [];
        let start = box.start;
        while (start < box.end && this.paths[start].length <= depth) start++;
        while (start < box.end) {
            const rank = this.paths[start][depth];
            let [low, end] = [start + 1, box.end];
            while (low < end) {
                const middle = (low + end) >> 1;
                if (this.paths[middle][depth] === rank) low = middle + 1;
                else end = middle;
            }
            children.push({ depth, start, end });
            start = end;
        }
        return children;
    }

    /**
     * The boxes from the root down to this one.
     * @param {Box} box
     */
    getAncestors(box) {
        const boxes = [this.root];
        for (let depth = 0; depth < box.depth; depth++)
            boxes.push(this.getChildren(boxes[depth]).find((child) => child.end > box.start) ?? box);
        return boxes;
    }

    /**
     * Sets matchingNames and matchingSites. Case-insensitive.
     * @param {string} text
     */
    search(text) {
        const query = text.trim().toLowerCase();
        this.matchingNames.fill(0);
        this.matchingSites.fill(1);
        if (query === "") return;
        const found = this.trace.frames.map(({ name, signature, file, line, module }) =>
            `${name}\n${signature ?? ""}\n${file ?? ""}${line ? `:${line}` : ""}\n${module ?? ""}`
                .toLowerCase()
                .includes(query),
        );
        found.forEach((matches, frame) => (this.matchingNames[this.frameRanks[frame]] |= Number(matches)));
        this.trace.sites.forEach(({ id, finding, stack, caller }, i) => {
            const named = query === id || query === finding;
            if (named) this.matchingNames[this.frameRanks[stack[caller]]] = 1;
            this.matchingSites[i] = Number(named || stack.some((frame) => found[frame]));
        });
    }

    /**
     * The deepest box that holds all these sites, no deeper than the frame that names the first.
     * @param {number[]} indices ascending
     */
    findEnclosingBox(indices) {
        const [first, last] = [indices[0], indices[indices.length - 1]];
        const depth = this.paths[first].length - 1 - this.trace.sites[first].caller;
        return this.getAncestors({ depth, start: first, end: first + 1 }).findLast((box) => box.end > last);
    }

    /**
     * Whether the search found the box's function.
     * @param {Box} box
     */
    isMatch({ depth, start, end }) {
        return (
            this.matchingNames[this.paths[start][depth]] === 1 &&
            this.matchingSites.subarray(start, end).includes(1)
        );
    }
}
