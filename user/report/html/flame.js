// The flame graph, root at the top, on a canvas. Only boxes that are wide enough to see are laid out.
import { getById, hideTooltip, html, createLegendItem, showTooltip, getTypedById } from "./dom.js";
import { TONES, formatMeasure } from "./measure.js";
import { joinFields, formatShare } from "./units.js";
/** @import { Choice, Choose, Measure } from "./measure.js" */
/** @import { Box, Stacks } from "./stacks.js" */

/**
 * A box on the canvas. An aggregate box merges siblings too narrow to draw individually.
 * @typedef {Box & {x: number, width: number, isAggregate?: true}} LayoutBox
 */

const ROW_HEIGHT = 22;
const MIN_BOX_WIDTH = 3;
/** Layout stops at the first row whose boxes are all narrower than this. */
const LEGIBLE_BOX_WIDTH = 12;
const MIN_ROWS = 4;
const ROWS_ABOVE_ZOOM = 8;
/** Browsers reject a much taller canvas. */
const MAX_CANVAS_HEIGHT = 16000;
const FLAME_HELP =
    "Callers are above the functions that they call. Click to zoom; arrow keys move, Enter zooms, Esc resets.";

/**
 * @param {Box} a
 * @param {Box | undefined} b
 */
function isSameBox(a, b) {
    return a.depth === b?.depth && a.start === b.start && a.end === b.end;
}

/**
 * @param {string} from as #rrggbb
 * @param {string} to as #rrggbb
 * @param {number} along from 0 to 1
 */
function blendColours(from, to, along) {
    /** @type {(colour: string, at: number) => number} */
    const getChannel = (colour, at) => parseInt(colour.slice(at, at + 2), 16);
    return `rgb(${[1, 3, 5].map((at) => getChannel(from, at) * (1 - along) + getChannel(to, at) * along)})`;
}

export class Flame {
    /**
     * @param {Stacks} stacks
     * @param {Measure} measure
     * @param {Choice} choice
     * @param {Choose} setChoice
     */
    constructor(stacks, measure, choice, setChoice) {
        this.stacks = stacks;
        this.measure = measure;
        this.choice = choice;
        this.setChoice = setChoice;
        this.canvas = getTypedById("flame", HTMLCanvasElement);
        this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
        /** @type {LayoutBox[][]} */
        this.rows = [];
        /** @type {Box} the box with keyboard focus */
        this.cursor = stacks.root;
        /** @type {Record<string, string>} */
        this.palette = {};
        this.letterWidth = 1;
        /** @type {Box | undefined} the zoom that was last drawn */
        this.zoomed = undefined;

        this.canvas.addEventListener("click", (event) => this.zoomTo(this.findBoxAt(event)));
        this.canvas.addEventListener("pointermove", (event) => this.onHover(event));
        this.canvas.addEventListener("pointerleave", hideTooltip);
        this.canvas.addEventListener("keydown", (event) => this.onKey(event));
        for (const type of ["focus", "blur"]) this.canvas.addEventListener(type, () => this.paintRows());
        getById("unzoom").addEventListener("click", () => {
            this.zoomTo(stacks.root);
            this.canvas.focus({ preventScroll: true });
        });
    }

    /** @param {Box | undefined} box */
    zoomTo(box) {
        if (!box) return;
        this.cursor = box;
        this.setChoice({ zoom: box.depth > 0 ? box : undefined });
    }

    /**
     * Returns the parent of an aggregate box.
     * @param {MouseEvent} event
     */
    findBoxAt({ offsetX, offsetY }) {
        /** @param {number} depth */
        const find = (depth) =>
            this.rows[depth]?.find((box) => box.x <= offsetX && offsetX < box.x + box.width);
        const box = find(Math.floor(offsetY / ROW_HEIGHT));
        return box?.isAggregate ? find(box.depth - 1) : box;
    }

    /** @param {Box} box */
    formatSummary(box) {
        const share = formatShare(this.measure.getWidth(box), this.measure.getWidth(this.stacks.root));
        return joinFields(formatMeasure(this.measure.getSize(box), this.choice), share);
    }

    /** @param {Box} box */
    createLegend(box) {
        return this.measure.getToneWidths(box).flatMap((width, i) => {
            const tone = TONES[i];
            return width
                ? createLegendItem(tone, tone, formatMeasure(tone === "shrank" ? -width : width, this.choice))
                : [];
        });
    }

    /** @param {MouseEvent} event */
    onHover(event) {
        const box = this.findBoxAt(event);
        if (!box) return hideTooltip();
        const frame = this.stacks.trace.frames[this.stacks.getFrameIndex(box) ?? -1];
        showTooltip(
            event,
            html("b", { class: "code" }, this.stacks.getName(box)),
            html("p", { class: "muted" }, joinFields(frame?.file, frame?.module)),
            html("p", {}, this.formatSummary(box)),
            html("ul", { class: "legend" }, ...this.createLegend(box)),
        );
    }

    /** @param {KeyboardEvent} event */
    onKey(event) {
        const { cursor } = this;
        /** @param {number} depth */
        const row = (depth) => this.rows[depth]?.filter((box) => !box.isAggregate) ?? [];
        /** @param {Box} box */
        const overlaps = (box) => box.start < cursor.end && cursor.start < box.end;
        /** @type {Record<string, (() => Box | undefined) | undefined>} */
        const moves = {
            ArrowUp: () => row(cursor.depth - 1).find(overlaps),
            ArrowDown: () =>
                row(cursor.depth + 1)
                    .filter(overlaps)
                    .sort((a, b) => b.width - a.width)[0],
            ArrowLeft: () => row(cursor.depth).findLast((box) => box.start < cursor.start),
            ArrowRight: () => row(cursor.depth).find((box) => box.start > cursor.start),
        };
        const move = moves[event.key];
        if (move && !event.altKey) {
            this.cursor = move() ?? cursor;
            this.paintRows();
            this.scrollToCursor();
        } else if (event.key === "Enter" || event.key === " ") this.zoomTo(cursor);
        else if (event.key === "Escape" && this.choice.zoom) this.zoomTo(this.stacks.root);
        else return;
        event.preventDefault();
    }

    scrollToCursor() {
        const pane = getById("flame-pane");
        const top = this.cursor.depth * ROW_HEIGHT;
        const margin = 2 * ROW_HEIGHT;
        pane.scrollTop = Math.max(
            top + ROW_HEIGHT + margin - pane.clientHeight,
            Math.min(top - margin, pane.scrollTop),
        );
    }

    /**
     * @param {LayoutBox} parent
     * @param {number} scale pixels per byte or block
     * @param {LayoutBox[]} row
     */
    layOutChildren(parent, scale, row) {
        const { widthSums } = this.measure;
        for (const { depth, start, end } of this.stacks.getChildren(parent)) {
            const x = parent.x + (widthSums[start] - widthSums[parent.start]) * scale;
            const width = (widthSums[end] - widthSums[start]) * scale;
            const previous = row.at(-1);
            if (width >= MIN_BOX_WIDTH) row.push({ depth, start, end, x, width });
            else if (previous?.isAggregate && previous.end === start && start > parent.start) {
                previous.end = end;
                previous.width += width;
            } else if (width > 0) row.push({ depth, start, end, x, width, isAggregate: true });
        }
    }

    layOutRows() {
        const zoom = this.choice.zoom ?? this.stacks.root;
        const width = this.canvas.clientWidth;
        const total = this.measure.getWidth(zoom);
        this.rows = total
            ? this.stacks
                  .getAncestors(zoom)
                  .map(({ depth, start, end }) => [{ depth, start, end, x: 0, width }])
            : [];
        while (this.rows.length > 0 && this.rows.length * ROW_HEIGHT < MAX_CANVAS_HEIGHT) {
            /** @type {LayoutBox[]} */
            const row = [];
            for (const box of this.rows[this.rows.length - 1])
                if (!box.isAggregate) this.layOutChildren(box, width / total, row);
            if (row.length > 0) this.rows.push(row);
            if (!row.some((box) => !box.isAggregate && box.width >= LEGIBLE_BOX_WIDTH)) break;
        }
        if (!this.rows[this.cursor.depth]?.some((box) => isSameBox(box, this.cursor))) this.cursor = zoom;
    }

    /**
     * Fills box with its verdict's colour. With several, the largest tints it and a strip shows the shares.
     * @param {LayoutBox} box
     * @param {number} y
     * @param {boolean} found by the search
     */
    fillBox(box, y, found) {
        const { context, palette } = this;
        const tones = this.measure.getToneWidths(box);
        const total = this.measure.getWidth(box);
        const largest = tones.indexOf(Math.max(...tones));
        const share = tones[largest] / total;
        const mixed = share < 0.995;
        const width = Math.max(box.width - 1, Math.min(box.width, 1));
        const tone = palette[TONES[largest]];
        context.fillStyle = found
            ? palette.match
            : mixed
              ? blendColours(palette.mixed, tone, 0.6 * share ** 3)
              : tone;
        if (width < 12) context.fillRect(box.x, y, width, ROW_HEIGHT - 1);
        else {
            context.beginPath();
            context.roundRect(box.x, y, width, ROW_HEIGHT - 1, 3);
            context.fill();
        }
        let x = box.x;
        tones.forEach((part, i) => {
            if (!part || !mixed) return;
            context.fillStyle = palette[TONES[i]];
            context.fillRect(x, y + ROW_HEIGHT - 4, (part / total) * width, 3);
            x += (part / total) * width;
        });
    }

    /**
     * @param {LayoutBox} box
     * @param {number} y
     */
    drawBoxLabel(box, y) {
        const { context } = this;
        const maxLetters = Math.floor((box.width - 10) / this.letterWidth);
        if (maxLetters < 4) return;
        const letters = [...(box.isAggregate ? "many small stacks" : this.stacks.getName(box))];
        context.fillStyle = this.palette.text;
        context.fillText(
            letters.length > maxLetters ? `${letters.slice(0, maxLetters - 1).join("")}…` : letters.join(""),
            box.x + 5,
            y + 14,
            box.width - 8,
        );
        const size = formatMeasure(this.measure.getSize(box), this.choice);
        if (letters.length + size.length + 3 > maxLetters) return;
        context.globalAlpha *= 0.7;
        context.fillText(size, box.x + box.width - 6 - size.length * this.letterWidth, y + 14);
    }

    /** Sizes and clears the canvas, and reads the theme. */
    prepareCanvas() {
        const { canvas, context } = this;
        const height = Math.max(MIN_ROWS, this.rows.length) * ROW_HEIGHT;
        const ratio = Math.min(devicePixelRatio, MAX_CANVAS_HEIGHT / height);
        canvas.style.height = `${height}px`;
        canvas.width = Math.round(canvas.clientWidth * ratio);
        canvas.height = Math.round(height * ratio);
        context.scale(ratio, ratio);
        const style = getComputedStyle(canvas);
        for (const name of [...TONES, "mixed", "match", "text", "muted", "mono"])
            this.palette[name] = style.getPropertyValue(`--${name}`).trim();
        context.font = `12px ${this.palette.mono}`;
        this.letterWidth = context.measureText("m").width;
    }

    paintRows() {
        const { context, choice, stacks } = this;
        const searching = choice.search.trim() !== "";
        this.prepareCanvas();
        for (const box of this.rows.flat()) {
            const found = searching && stacks.isMatch(box);
            const faded = box.isAggregate || box.depth < (choice.zoom?.depth ?? 0) || searching;
            context.globalAlpha = faded && !found ? 0.5 : 1;
            this.fillBox(box, box.depth * ROW_HEIGHT, found);
            if (faded && !found) context.globalAlpha = 0.75;
            this.drawBoxLabel(box, box.depth * ROW_HEIGHT);
        }
        context.globalAlpha = 1;
        if (this.rows.length === 0) {
            context.fillStyle = this.palette.muted;
            context.textAlign = "center";
            context.fillText(
                "No allocations match this selection",
                this.canvas.clientWidth / 2,
                2 * ROW_HEIGHT,
            );
        }
        this.paintCursor();
    }

    paintCursor() {
        const box = this.rows[this.cursor.depth]?.find((each) => isSameBox(each, this.cursor));
        const shown = box && document.activeElement === this.canvas;
        getById("frame").textContent = shown
            ? joinFields(this.stacks.getName(box), this.formatSummary(box))
            : FLAME_HELP;
        if (!shown) return;
        this.context.strokeStyle = this.palette.text;
        this.context.lineWidth = 1.5;
        this.context.strokeRect(
            box.x + 0.75,
            box.depth * ROW_HEIGHT + 0.75,
            box.width - 2.5,
            ROW_HEIGHT - 2.5,
        );
    }

    draw() {
        this.layOutRows();
        this.paintRows();
        if (this.zoomed !== this.choice.zoom)
            getById("flame-pane").scrollTop = ((this.choice.zoom?.depth ?? 0) - ROWS_ABOVE_ZOOM) * ROW_HEIGHT;
        this.zoomed = this.choice.zoom;
        getById("unzoom").hidden = !this.choice.zoom;
        getById("flame-legend").replaceChildren(...this.createLegend(this.choice.zoom ?? this.stacks.root));
    }
}
