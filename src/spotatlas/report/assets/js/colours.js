// Colour scales and their legends.

import { html, svg } from "dom.js";

export const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));

const hex = (rgb) => `#${rgb.map((value) => Math.round(value).toString(16).padStart(2, "0")).join("")}`;

// 256 colours through some stops.
function ramp(...stops) {
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 256) * (stops.length - 1);
    const [low, high] = stops.slice(Math.floor(place)).map(channels);
    return hex(low.map((value, i) => value + (high[i] - value) * (place % 1)));
  });
}

// Viridis, magma and a single hue: all rise steadily in lightness, so they can be read with colour blindness.
export const VIRIDIS = ramp("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725");
export const MAGMA = ramp("#000004", "#1d1147", "#51127c", "#832681", "#b73779", "#e75263", "#fc8961", "#fec488", "#fcfdbf");
export const BLUES = ramp("#dce9f7", "#9cc0e4", "#3b7cc0", "#0a2a5c");

// Two hues that meet without a blend, so that the edge between them shows.
export const DIVERGING = [...ramp("#67001f", "#d6604d", "#f4a582"), ...ramp("#c6dbef", "#4393c3", "#053061")].filter((_, i) => i % 2);
export const MISSING = "#dde2e8";

// How a colour looks through an opacity, on a stain of this tone. As in paint.js, the stain fades to grey.
export function seenOn(tone, opacity, colour) {
  const grey = 0.3 * tone[0] + 0.59 * tone[1] + 0.11 * tone[2];
  const behind = tone.map((value) => value + opacity * (grey - value));
  return hex(channels(colour).map((value, i) => behind[i] + opacity * (value - behind[i])));
}

export const chip = (colour) => html("i", { class: "chip", style: `background: ${colour}` });
export const swatch = (colour, ...name) => html("span", {}, chip(colour), ...name);

export function rampLegend(palette, low, high, unit) {
  const bands = palette.filter((_, level) => level % 5 === 0);
  const bar = svg(
    "svg",
    { class: "ramp", viewBox: `0 0 ${bands.length} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    ...bands.map((fill, x) => svg("rect", { x, width: Math.min(2, bands.length - x), height: 1, fill })),
  );
  return [html("span", { class: "hint" }, unit), html("span", { class: "scale" }, html("span", {}, low), bar, html("span", {}, high))];
}
