// DOM helpers. Names come from the target, so they are inserted only as text nodes, never as markup.

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function getTypedById(id, type) {
    const found = document.getElementById(id);
    if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
    return found;
}

/** @param {string} id */
export function getById(id) {
    return getTypedById(id, HTMLElement);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function populateElement(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    element.append(...children);
    return element;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function html(tag, attributes, ...children) {
    return populateElement(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
    return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} tone
 * @param {string} name
 * @param {string} value
 */
export function createLegendItem(tone, name, value) {
    return html("li", { "data-tone": tone }, `${name} `, html("b", {}, value));
}

/** @param {string} tone */
export function createBadge(tone) {
    return html("span", { class: "badge", "data-tone": tone }, tone);
}

/**
 * @param {MouseEvent} event
 * @param {Node[]} content
 */
export function showTooltip(event, ...content) {
    const tooltip = getById("tooltip");
    const gap = 14;
    tooltip.replaceChildren(...content);
    tooltip.hidden = false;
    tooltip.style.left = "0";
    const { width, height } = tooltip.getBoundingClientRect();
    const below = event.clientY + gap + height < innerHeight;
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + gap, innerWidth - width - 2 * gap))}px`;
    tooltip.style.top = `${below ? event.clientY + gap : event.clientY - gap - height}px`;
}

export function hideTooltip() {
    getById("tooltip").hidden = true;
}
