// The selectors, the search box and the theme.
import { getById, html, getTypedById } from "./dom.js";
import { formatThreadName } from "./trace.js";
/** @import { Choice, Choose } from "./measure.js" */
/** @import { Scope, Trace, Weight } from "./trace.js" */

/** @param {() => void} redraw */
export function setUpTheme(redraw) {
    const preference = matchMedia("(prefers-color-scheme: dark)");
    const { dataset } = document.documentElement;
    /** @param {boolean} dark */
    const applyTheme = (dark) => {
        dataset.theme = dark ? "dark" : "light";
        getById("theme").textContent = dark ? "Light theme" : "Dark theme";
        redraw();
    };
    preference.addEventListener("change", () => applyTheme(preference.matches));
    getById("theme").addEventListener("click", () => applyTheme(dataset.theme !== "dark"));
    applyTheme(preference.matches);
}

/**
 * For each process, the threads that ever allocated at one of its sites.
 * @param {Trace} trace
 */
function listAllocatingThreads(trace) {
    const tids = trace.processes.map(() => /** @type {Set<number>} */ (new Set()));
    for (const site of trace.sites) for (const series of site.series) tids[site.process].add(series.tid);
    return tids.map((set) => [...set].sort((a, b) => a - b));
}

export class Controls {
    /**
     * @param {Trace} trace
     * @param {Choose} setChoice
     */
    constructor(trace, setChoice) {
        this.trace = trace;
        this.threads = listAllocatingThreads(trace);
        this.form = getById("controls");
        this.process = getTypedById("process", HTMLSelectElement);
        this.thread = getTypedById("thread", HTMLSelectElement);
        this.search = getTypedById("search", HTMLInputElement);
        /** @type {number | undefined} the process whose threads are listed */
        this.listed = -1;

        if (trace.processes.length !== 1) this.process.append(new Option("All processes", ""));
        trace.processes.forEach(({ name, state }, i) => {
            this.process.append(new Option(state === "running" ? name : `${name}, ${state}`, String(i)));
        });
        getById("comparison").hidden = !trace.difference;

        this.form.addEventListener("submit", (event) => event.preventDefault());
        this.form.addEventListener("input", ({ target }) => {
            if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement)
                setChoice(this.parseControlChange(target.name || target.id, target.value));
        });
        document.addEventListener("keydown", (event) => {
            if (event.key !== "/" || event.target === this.search) return;
            event.preventDefault();
            this.search.focus();
            this.search.select();
        });
    }

    /**
     * @param {string} control
     * @param {string} value
     * @returns {Partial<Choice>}
     */
    parseControlChange(control, value) {
        switch (control) {
            case "process":
                return { process: value ? Number(value) : undefined, tid: undefined, zoom: undefined };
            case "thread": {
                const [process, tid] = value.split(" ").map(Number);
                return value ? { process, tid } : { tid: undefined };
            }
            case "compare":
                if (value !== "change") return { compare: false };
                return {
                    compare: true,
                    scope: this.trace.scope,
                    tid: undefined,
                    from: -1,
                    fromStart: false,
                    to: this.trace.marks.length - 1,
                };
            case "scope":
                return { scope: /** @type {Scope} */ (value) };
            case "weight":
                return { weight: /** @type {Weight} */ (value) };
            default:
                return { search: value };
        }
    }

    /** @param {number | undefined} chosen */
    listThreads(chosen) {
        this.listed = chosen;
        this.thread.replaceChildren(new Option("All threads", ""));
        this.trace.processes.forEach((process, i) => {
            if (chosen !== undefined && chosen !== i) return;
            const options = this.threads[i].map(
                (tid) => new Option(formatThreadName(process, tid), `${i} ${tid}`),
            );
            this.thread.append(
                ...(chosen === i ? options : [html("optgroup", { label: process.name }, ...options)]),
            );
        });
    }

    /** @param {Choice} choice */
    draw(choice) {
        if (this.listed !== choice.process) this.listThreads(choice.process);
        this.process.value = String(choice.process ?? "");
        this.thread.value = choice.tid === undefined ? "" : `${choice.process} ${choice.tid}`;
        if (this.search.value !== choice.search) this.search.value = choice.search;

        // A difference is known only for whole sites, and only for the report's own view.
        this.thread.disabled = choice.compare;
        const checked = [choice.scope, choice.weight, choice.compare ? "change" : "totals"];
        for (const input of this.form.querySelectorAll("input")) {
            const measuresOther = (input.value === "allocated") !== (this.trace.scope === "allocated");
            input.checked = input.type === "radio" && checked.includes(input.value);
            input.disabled = choice.compare && input.name === "scope" && measuresOther;
        }
    }
}
