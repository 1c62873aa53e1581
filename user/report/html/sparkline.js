// An inline chart of some sites' total size over the whole trace.
import { svg } from "./dom.js";
import { buildCurve, getValueIndex, getVerdict } from "./trace.js";
/** @import { Choice } from "./measure.js" */
/** @import { Site, Trace } from "./trace.js" */

const SPARK = { width: 96, height: 26 };

/**
 * @param {Trace} trace
 * @param {Site[]} sites of one kind
 * @param {Pick<Choice, "scope" | "weight" | "tid">} choice
 */
export function createSparkline(trace, sites, { scope, weight, tid }) {
    const [site] = sites;
    const values = site.survivors ?? buildCurve(trace, sites, getValueIndex(site, scope, weight), tid);
    if (values.length < 2) return svg("svg", { class: "sparkline" });
    const count = Math.min(values.length, SPARK.width);
    const highest = Math.max(1, ...values);
    const points = Array.from({ length: count }, (_, i) => {
        const along = i / (count - 1);
        const share = values[Math.round(along * (values.length - 1))] / highest;
        return `${(along * SPARK.width).toFixed(1)},${(SPARK.height - share * (SPARK.height - 3)).toFixed(1)}`;
    }).join(" ");
    return svg(
        "svg",
        { class: "sparkline", "data-tone": getVerdict(site), "aria-hidden": "true" },
        svg("polygon", { points: `0,${SPARK.height} ${points} ${SPARK.width},${SPARK.height}` }),
        svg("polyline", { points }),
    );
}
