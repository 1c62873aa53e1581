// Sizes, times and counts, formatted as in the text report.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const COUNT_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} bytes */
export function formatSize(bytes) {
    let unit = 0;
    for (; Math.abs(bytes) >= 1023.5 && unit + 1 < SIZE_UNITS.length; unit++) bytes /= 1024;
    const size = Math.abs(bytes);
    const decimals = unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    return `${(size < 0.5 ? 0 : bytes).toFixed(decimals)} ${SIZE_UNITS[unit]}`;
}

/** @param {number} count */
export function formatCount(count) {
    return COUNT_FORMAT.format(count);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function formatCountNoun(count, noun) {
    const suffix = Math.abs(count) === 1 ? "" : noun.endsWith("s") ? "es" : "s";
    return `${formatCount(count)} ${noun}${suffix}`;
}

/**
 * @param {number} value
 * @param {(value: number) => string} format
 */
export function formatSigned(value, format) {
    return (value >= 0.5 ? "+" : "") + format(value);
}

/**
 * @param {number | undefined} growth
 * @param {boolean} timed false where growth is per run of a garbage collector
 */
export function formatGrowth(growth, timed) {
    return growth === undefined ? "" : formatSigned(growth, formatSize) + (timed ? "/s" : "/GC");
}

/** @param {number} seconds */
export function formatTime(seconds) {
    const whole = Math.round(seconds);
    /** @type {(unit: number, name: string, part: number, partName: string) => string} */
    const formatUnits = (unit, name, part, partName) => {
        const parts = Math.floor((whole % unit) / part);
        return Math.floor(whole / unit) + name + (parts ? String(parts).padStart(2, "0") + partName : "");
    };
    if (seconds < 59.95) return `${Number(seconds.toFixed(seconds < 1 ? 3 : 1))}s`;
    if (whole < 3600) return formatUnits(60, "m", 1, "s");
    return whole < 86400 ? formatUnits(3600, "h", 60, "m") : formatUnits(86400, "d", 3600, "h");
}

/** @param {number} milliseconds since the Unix epoch */
export function formatDate(milliseconds) {
    const text = new Date(milliseconds).toJSON();
    return milliseconds > 0 && text ? `${text.slice(0, 19).replace("T", " ")} UTC` : "";
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
    return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * Joins the non-empty parts into one line.
 * @param {(string | false | undefined)[]} parts
 */
export function joinFields(...parts) {
    return parts.filter(Boolean).join(" · ");
}
