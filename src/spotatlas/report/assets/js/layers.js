// Everything that a map can show.
//
// A layer has a `title`, and `read(section)`, which gives each spot's `value` and the `words` for it, or null if the
// section has none. A graded layer has a `ramp` from `bottom` to `top`, and a `unit`; the others have `categories`.
// `summary(section)` gives the number that the gallery sorts by, and its text.

import { atlas, typeNamed, types } from "atlas.js";
import { BLUES, MAGMA, VIRIDIS } from "colours.js";
import { markedText, typeLink } from "names.js";
import { percent, significant, spotPercent, whole } from "numbers.js";
import { column, shares } from "spots.js";

const { others, hasPresence, countsPer } = atlas.maps;
const asPercent = (share) => `${significant(100 * share)}%`;
const asNumber = (value) => whole(significant(value));

export const PRESENCE = [
  { name: "absent", colour: "#d5dae0" },
  { name: "unsure", colour: "#f2c14e" },
  { name: "present", colour: "#1f5fa8" },
];

export const interval = ({ low, high }, type, spot) => `${spotPercent(low(spot), type)}–${spotPercent(high(spot), type)}%`;

function graded({ top, means }, unit, more) {
  const write = more.tick === asPercent ? percent : (mean) => whole(significant(mean, 3));
  const summary = ({ number }) => (means[number] === null ? null : [means[number], `mean ${write(means[number])}`]);
  return { top, unit, summary, bottom: 0, ramp: VIRIDIS, tick: asNumber, ...more };
}

function labelled(title, key, categories) {
  const summary = ({ number }) => {
    const [commonest, share] = others[key][number];
    return [share, `${percent(share)} ${categories[commonest].name}`];
  };
  const read = async (section) => {
    const labels = await column(section, key);
    return { value: (spot) => labels[spot], words: (spot) => categories[labels[spot]].name };
  };
  return { title, categories, summary, read };
}

async function readTotal(section) {
  const [stored, { decimals }] = [await column(section, "total"), others.total];
  const value = (spot) => stored[spot] / 10 ** decimals;
  return { value, words: (spot) => `${value(spot).toFixed(decimals)} cells` };
}

function markerLayer(type, rank) {
  const read = async (section) => {
    const [counts, depth] = await Promise.all([column(section, `marker${type.number}.${rank}`), column(section, "depth")]);
    const value = (spot) => (countsPer * counts[spot]) / (depth[spot] || 1);
    return counts && { value, words: (spot) => `${whole(counts[spot])} of ${whole(depth[spot])} counts` };
  };
  const title = `${type.markers[rank].name} (marks ${markedText(type)})`;
  return graded(type.markers[rank], `Counts per ${whole(countsPer)}`, { title, read, ramp: MAGMA });
}

// A Map from each way to show a type to its name in a menu, and its layer.
export function measuresOf(type) {
  const name = markedText(type);
  const reader = (describe) => async (section) => describe(await shares(section, type), section);
  const estimate = (own, spot) => `${spotPercent(own.estimate(spot), type)}%`;
  const means = atlas.sections.map((section) => section.shares[type.number]);

  const proportion = graded({ ...type.proportion, means }, "Share of the spot", {
    title: name,
    tick: asPercent,
    read: reader((own) => ({
      value: (spot) => own.estimate(spot) / 1000,
      words: (spot) => `${estimate(own, spot)} (${interval(own, type, spot)})`,
    })),
  });
  const cells = graded(type.cells, "Cells per spot", {
    title: `Cells of ${name}`,
    read: reader(async (own, section) => {
      const total = await readTotal(section);
      // The product of two rounded numbers would not match the tables, so the words give both.
      const words = (spot) => `${estimate(own, spot)} of ${total.words(spot)}`;
      return { value: (spot) => (own.estimate(spot) / 1000) * total.value(spot), words };
    }),
  });
  const uncertainty = graded(type.uncertainty, "Width of the 90% interval", {
    title: `Uncertainty of ${name}`,
    ramp: BLUES,
    tick: asPercent,
    read: reader((own) => ({
      value: (spot) => (own.high(spot) - own.low(spot)) / 1000,
      words: (spot) => interval(own, type, spot),
    })),
  });
  const presence = {
    title: `Presence of ${name}`,
    categories: PRESENCE,
    summary: ({ number }) => [type.presence.means[number], `present in ${percent(type.presence.means[number])}`],
    read: reader((own) => ({ value: own.presence, words: (spot) => PRESENCE[own.presence(spot)].name })),
  };
  return new Map([
    ["proportion", { ...proportion, label: "proportion" }],
    ["cells", { ...cells, label: "cells per spot" }],
    ["uncertainty", { ...uncertainty, label: "uncertainty" }],
    ...(hasPresence ? [["presence", { ...presence, label: "present or absent" }]] : []),
    ...type.markers.map((genes, rank) => [`marker${rank + 1}`, { ...markerLayer(type, rank), label: `marker ${genes.name}` }]),
  ]);
}

function unexplainedLayer({ genes, fold }, number) {
  const read = async (section) => {
    const tenths = await column(section, `excess${number}`);
    const value = (spot) => tenths[spot] / 10;
    return tenths && { value, words: (spot) => `${value(spot).toFixed(1)} times the expected counts` };
  };
  const title = `Unexplained: ${genes.slice(0, 3).join(", ")}`;
  return graded({ ...others.unexplained[number], top: 1.5 * fold }, "Observed over expected counts", { title, read, bottom: 1 });
}

function partition(key, noun) {
  const categories = atlas.colours[key]?.map((colour, i) => ({ name: `${noun} ${i + 1}`, colour }));
  return categories ? [[key, labelled(`${noun}s`, key, categories)]] : [];
}

const typeCategories = types.map((type) => ({ name: markedText(type), colour: type.colour, link: () => typeLink(type) }));

export const OTHER_LAYERS = new Map([
  ["total", graded(others.total, "Cells per spot", { title: "Total cells", read: readTotal })],
  ["dominant", labelled("Dominant type", "dominant", typeCategories)],
  ...partition("regions", "Region"),
  ...partition("niches", "Niche"),
  ...atlas.groups.map((group, number) => [`unexplained${number + 1}`, unexplainedLayer(group, number)]),
]);

export const STAIN = { title: "Stain", read: async () => null };

export const typeOf = (key) => (key.startsWith("type:") ? typeNamed(key.slice("type:".length)) : undefined);
