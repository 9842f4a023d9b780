// What each section, or each group of sections, is made of.

import { atlas, commonestFirst, groupBy, groupSections, meanOver, sections } from "atlas.js";
import { swatch } from "colours.js";
import { menu, options, sheetColumns, typeOptions } from "controls.js";
import { byId, html } from "dom.js";
import { OTHER_LAYERS, typeOf } from "layers.js";
import { markedText, sectionLink, typeLink } from "names.js";
import { counted, percent } from "numbers.js";
import { view, watch } from "view.js";

// As in the comparisons, each donor counts the same.
function groupRow([value, own]) {
  const units = [...groupBy(own, (section) => section.donor).values()];
  const donors = units.length < own.length ? ` of ${counted(units.length, "donor")}` : "";
  return { label: `${value} (${counted(own.length, "section")}${donors})`, units };
}

// A row's `units` are the sets of sections that count the same.
function rows() {
  const all = { label: html("b", {}, `All ${counted(sections.length, "section")}`), units: [sections] };
  if (atlas.columns.includes(view.by)) return [all, ...[...groupSections(view.by)].map(groupRow)];
  return [...(sections.length > 1 ? [all] : []), ...sections.map((section) => ({ label: sectionLink(section), units: [[section]] }))];
}

const typePart = (type) => ({
  name: markedText(type),
  colour: type.colour,
  link: () => typeLink(type),
  share: type.shareOf,
});

function chosenParts() {
  if (typeOf(view.bars)) return { title: `Share of ${markedText(typeOf(view.bars))}`, parts: [typePart(typeOf(view.bars))] };
  if (!["regions", "niches"].includes(view.bars)) return { title: "Cell types", parts: commonestFirst.map(typePart) };
  const { title, categories } = OTHER_LAYERS.get(view.bars);
  return { title, parts: categories.slice(1).map((part, i) => ({ ...part, share: (section) => section[view.bars][i] })) };
}

function show() {
  const { title, parts } = chosenParts();
  const shareOf = (part, units) => meanOver(units, (own) => meanOver(own, part.share));
  const table = rows().map(({ label, units }) => ({ label, shares: parts.map((part) => shareOf(part, units)) }));
  const isAlone = Boolean(typeOf(view.bars));
  const full = isAlone ? Math.max(...table.map(({ shares }) => shares[0])) / 0.75 : 1; // leaves room for the number
  const piece = (share, i) =>
    html("i", { style: `width: ${(100 * share) / full}%; background: ${parts[i].colour}`, "data-tip": `${parts[i].name}: ${percent(share)}` });
  const bar = (shares) => html("div", { class: "bar" }, ...shares.map(piece), isAlone ? `\u00a0${percent(shares[0])}` : "");
  const axis = html("div", { class: "bar-axis" }, ...["0", "25%", "50%", "75%", "100%"].map((tick) => html("span", {}, tick)));

  byId("composition-title").textContent = `${title}, by ${atlas.columns.includes(view.by) ? view.by : "section"}`;
  byId("composition-legend").replaceChildren(...parts.map(({ colour, name, link }) => swatch(colour, link?.() ?? name)));
  byId("composition-bars").scrollTop = 0;
  byId("composition-bars").replaceChildren(
    ...(isAlone ? [] : [html("div"), axis]),
    ...table.flatMap(({ label, shares }) => [html("span", {}, label), bar(shares)]),
  );
}

export function startComposition() {
  menu(byId("by"), "by", sheetColumns("section"));
  menu(byId("bars"), "bars", [...options([["types", "all types"], ["regions", "regions"], ["niches", "niches"]]), ...typeOptions("One type")]);
  watch(["by", "bars"], show);
}
