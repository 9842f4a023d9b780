// Copy a figure, as it is laid out, into an SVG that stands alone: its title, legend, tables, drawings and maps.

import { svg } from "dom.js";

const MARGIN = 12;
const TEXT_STYLES = ["font-size", "font-weight", "font-style", "text-anchor", "dominant-baseline"];
const SHAPE_STYLES = ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-opacity", "stroke-dasharray", "stroke-linecap", "opacity", "vector-effect"];
const shapeMakers = new WeakMap();

// Without this, a canvas is copied as pixels.
export const drawsAsShapes = (canvas, make) => shapeMakers.set(canvas, make);

function boxOf(node) {
  const { x, y, width, height } = node.getBoundingClientRect();
  return { x, y, width, height };
}

// Drawing programs read attributes better than styles, and do not know that a colour can be transparent.
function filling(colour) {
  const [red, green, blue, alpha = 1] = colour.match(/[\d.]+/g).map(Number);
  return alpha ? { fill: `rgb(${red},${green},${blue})`, "fill-opacity": alpha } : null;
}

function copyDrawing(drawing) {
  const copy = drawing.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  drawing.querySelectorAll("*").forEach((node, i) => {
    const style = getComputedStyle(node);
    const names = node.closest("text") ? [...SHAPE_STYLES, ...TEXT_STYLES] : SHAPE_STYLES;
    for (const name of names) copies[i].setAttribute(name, style.getPropertyValue(name));
    copies[i].removeAttribute("style");
  });
  for (const link of copy.querySelectorAll("a")) link.replaceWith(...link.childNodes);
  copy.removeAttribute("style");
  for (const [name, value] of Object.entries({ ...boxOf(drawing), overflow: "visible" })) copy.setAttribute(name, value);
  return copy;
}

function copyCanvas(canvas) {
  const [box, make] = [boxOf(canvas), shapeMakers.get(canvas)];
  return make ? svg("svg", box, ...make(box.width)) : svg("image", { ...box, href: canvas.toDataURL() });
}

// A <text> for each line into which the browser broke it.
function copyText(node) {
  const [style, range, lines] = [getComputedStyle(node.parentElement), new Range(), []];
  for (const { 0: character, index } of node.data.matchAll(/\s*\S\ufe0e?/gu)) {
    range.setStart(node, index + character.length - character.trimStart().length);
    range.setEnd(node, index + character.length);
    const { x, y, height } = range.getBoundingClientRect();
    if (lines.length && Math.abs(lines.at(-1).y - y) < height / 2) lines.at(-1).text += character.replace(/\s+/, " ");
    else lines.push({ x, y, height, text: character.trimStart() });
  }
  const look = { ...filling(style.color), "font-size": style.fontSize, "font-weight": style.fontWeight };
  return lines.map(({ x, y, height, text }) => svg("text", { x, y: y + 0.8 * height, ...look }, text));
}

function* copies(node) {
  if (node instanceof Text) return yield* copyText(node);
  if (!(node instanceof Element) || node.matches(".tool") || getComputedStyle(node).display === "none") return;
  if (node instanceof SVGElement) return yield copyDrawing(node);
  if (node instanceof HTMLCanvasElement) return yield copyCanvas(node);
  const fill = filling(getComputedStyle(node).backgroundColor);
  if (fill) yield svg("rect", { ...boxOf(node), ...fill });
  const isFolded = node.matches("details:not([open])");
  for (const child of isFolded ? [node.querySelector("summary")] : node.childNodes) yield* copies(child);
}

export function snapshot(figure) {
  // Unclipped and at a desktop's width, so that a phone saves the same picture.
  const scrolled = [document.scrollingElement, ...figure.querySelectorAll(".scroll")].map((node) => [node, node.scrollLeft, node.scrollTop]);
  figure.classList.add("exporting");
  const { x, y } = boxOf(figure);
  const [width, height] = [figure.scrollWidth + 2 * MARGIN, figure.scrollHeight + 2 * MARGIN];
  const contents = svg("g", { transform: `translate(${MARGIN - x} ${MARGIN - y})` });
  for (const copy of copies(figure)) contents.append(copy);
  figure.classList.remove("exporting");
  for (const [node, left, top] of scrolled) node.scrollTo(left, top);
  const sheet = { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": getComputedStyle(figure).fontFamily };
  return svg("svg", sheet, svg("rect", { width, height, fill: "white" }), contents);
}
