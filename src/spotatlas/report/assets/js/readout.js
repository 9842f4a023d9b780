// Beside the maps: what the chosen spot holds or, without one, its whole section.

import { atlas, types } from "atlas.js";
import { chip, swatch } from "colours.js";
import { button, html } from "dom.js";
import { interval, OTHER_LAYERS, PRESENCE } from "layers.js";
import { marked, typeLink } from "names.js";
import { counted, percent, spotPercent } from "numbers.js";
import { shares } from "spots.js";
import { go } from "view.js";

const cell = (...contents) => html("td", {}, ...contents);
const heads = (...names) => html("thead", {}, html("tr", {}, ...names.map((name) => html("th", {}, name))));
const named = (type) => cell(chip(type.colour), typeLink(type));
const table = (head, rows) => html("div", { class: "scroll" }, html("table", {}, head, html("tbody", {}, ...rows)));

export function sectionReadout(section) {
  const ranked = [...types].sort((a, b) => section.shares[b.number] - section.shares[a.number]);
  const facts = atlas.columns.map((column, i) => `${column}: ${section.values[i]}`);
  return [
    html("h3", {}, ...marked(section)),
    html("p", { class: "hint" }, [counted(section.count, "spot"), ...facts].join(" · ")),
    html("p", { class: "hint tool" }, "Click or tap a spot to read it."),
    table(heads("Cell type", "Share"), ranked.map((type) => html("tr", {}, named(type), cell(percent(section.shares[type.number]))))),
  ];
}

async function fact(key, section, spot) {
  const layer = OTHER_LAYERS.get(key);
  const { value, words } = await layer.read(section);
  return layer.categories ? swatch(layer.categories[value(spot)].colour, words(spot)) : html("span", {}, words(spot));
}

export async function spotReadout(section, spot, barcode) {
  const keys = ["total", "regions", "niches"].filter((key) => OTHER_LAYERS.has(key));
  const facts = await Promise.all(keys.map((key) => fact(key, section, spot)));
  const held = await Promise.all(types.map(async (type) => ({ type, own: await shares(section, type) })));
  held.sort((a, b) => b.own.estimate(spot) - a.own.estimate(spot));
  const rows = held.map(({ type, own }) => {
    const presence = atlas.maps.hasPresence ? [html("small", {}, PRESENCE[own.presence(spot)].name)] : [];
    return html("tr", {}, named(type), cell(`${spotPercent(own.estimate(spot), type)}%`), cell(interval(own, type, spot), ...presence));
  });
  return [
    button("×", () => go({ spot: "", spotIn: "" }), { class: "tool close", "aria-label": "Close this spot" }),
    html("h3", { class: "barcode" }, barcode),
    html("p", { class: "legend" }, html("span", {}, "in ", ...marked(section)), ...facts),
    table(heads("Cell type", "Share", "90% interval"), rows),
  ];
}
