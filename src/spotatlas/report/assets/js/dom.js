// Names from the user's files only ever enter the page through these, as text nodes and attribute values.

export const byId = (id) => document.getElementById(id);
export const controlById = (id) => /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(id));

/** @returns {HTMLElement[]} */
export const all = (selector) => [...document.querySelectorAll(selector)];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function button(text, onclick, attributes = {}) {
  return Object.assign(html("button", { type: "button", ...attributes }, text), { onclick });
}

export const blankCanvas = (width, height = width) => html("canvas", { width, height });
