// Beside the maps: what the chosen spot holds or, without one, its whole section.

import { atlas, groups, types } from "atlas.js";
import { chip, swatch } from "colours.js";
import { button, byId, html } from "dom.js";
import { interval, OTHER_LAYERS, PRESENCE } from "layers.js";
import { marked, typeLink } from "names.js";
import { counted, percent, spotPercent } from "numbers.js";
import { shares } from "spots.js";
import { go } from "view.js";

const cell = (...contents) => html("td", {}, ...contents);
const heads = (...names) => html("thead", {}, html("tr", {}, ...names.map((name) => html("th", {}, name))));
const named = (type) => cell(chip(type.colour), typeLink(type), type.isGroup ? " (sum)" : "");
const table = (head, rows) => html("div", { class: "scroll" }, html("table", {}, head, html("tbody", {}, ...rows)));

export function sectionReadout(section) {
  const ranked = [...[...types].sort((a, b) => b.shareOf(section) - a.shareOf(section)), ...groups];
  const unknown = OTHER_LAYERS.get("unknown")?.means[section.number];
  const facts = atlas.columns.map((column, i) => `${column}: ${section.values[i]}`);
  return [
    html("h3", {}, ...marked(section)),
    html("p", { class: "hint" }, [counted(section.count, "spot"), ...facts].join(" · ")),
    ...(unknown === undefined ? [] : [html("p", { class: "hint" }, `${percent(unknown)} of its RNA is of unknown cells.`)]),
    html("p", { class: "hint tool" }, "Click or tap a spot to read it."),
    table(heads("Cell type", "Share"), ranked.map((type) => html("tr", {}, named(type), cell(percent(type.shareOf(section)))))),
  ];
}

async function fact(layer, section, spot) {
  const reading = await layer.read(section);
  if (!reading) return [];
  const category = layer.categories?.[reading.value(spot)];
  const value = category ? swatch(category.colour, category.name) : reading.words(spot);
  return [html("dt", {}, layer.title), html("dd", {}, value)];
}

function close() {
  go({ spot: "", spotIn: "" });
  byId("first-map").querySelector("canvas").focus({ preventScroll: true });
}

// The `drawn` layers come first: touch and the keyboard have no tooltip to read them by.
export async function spotReadout(section, spot, barcode, drawn) {
  const layers = new Set([...drawn, ...[...OTHER_LAYERS.values()].filter((layer) => layer.isFact)]);
  const facts = await Promise.all([...layers].map((layer) => fact(layer, section, spot)));
  const held = await Promise.all([...types, ...groups].map(async (type) => ({ type, own: await shares(section, type) })));
  held.sort((a, b) => Number(a.type.isGroup ?? 0) - Number(b.type.isGroup ?? 0) || b.own.estimate(spot) - a.own.estimate(spot));
  const rows = held.map(({ type, own }) => {
    const presence = html("small", {}, PRESENCE[own.presence(spot)].name);
    return html("tr", {}, named(type), cell(`${spotPercent(own.estimate(spot), type)}%`), cell(interval(own, type, spot), presence));
  });
  return [
    button("×", close, { class: "tool close", "aria-label": "Close this spot" }),
    html("h3", { class: "barcode" }, barcode),
    html("p", { class: "hint" }, "in ", ...marked(section)),
    html("dl", {}, ...facts.flat()),
    table(heads("Cell type", "Share", "90% interval"), rows),
  ];
}
