// Everything that a map can show.
//
// A layer has a `title`, and `read(section)`, which gives each spot's `value` and the `words` for it, or null if the
// section has none. A spot without a value has NaN.
// A graded layer has a `ramp` from `bottom` to `top`, and a `unit`; the others have `categories`.
// `summary(section)` gives the number that the gallery sorts by, and its text.

import { atlas, typeNamed } from "atlas.js";
import { BLUES, DIVERGING, MAGMA, VIRIDIS } from "colours.js";
import { markedText, typeLink } from "names.js";
import { percent, significant, spotPercent, whole } from "numbers.js";
import { column, shares } from "spots.js";

const { others, genes, countsPer } = atlas.maps;
const RAMPS = { viridis: VIRIDIS, diverging: DIVERGING };
const asPercent = (share) => `${significant(100 * share)}%`;
const asNumber = (value) => whole(significant(value, 6));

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

// These two take what report/layers.py describes.
function labelled(about) {
  const categories = about.categories.map((category) => {
    const type = about.ofTypes && typeNamed(category.name);
    return type ? { name: markedText(type), colour: type.colour, link: () => typeLink(type) } : category;
  });
  const summary = ({ number }) => {
    const [commonest, share] = about.commonest[number] ?? [];
    return share ? [share, `${percent(share)} ${categories[commonest].name}`] : [0, categories[0].name];
  };
  const read = async (section) => {
    const labels = await column(section, about.key);
    return { value: (spot) => labels[spot], words: (spot) => categories[labels[spot]].name };
  };
  return { ...about, categories, summary, read };
}

function numbered(about) {
  const { key, decimals, offset, suffix } = about;
  const write = (value) => (suffix === "%" ? (100 * value).toFixed(decimals - 2) : value.toFixed(Math.max(0, decimals))) + suffix;
  const read = async (section) => {
    const steps = await column(section, key);
    const value = (spot) => (steps[spot] ? (steps[spot] + offset) / 10 ** decimals : NaN);
    return steps && { value, words: (spot) => (steps[spot] ? write(value(spot)) : "not known") };
  };
  const scale = { ramp: RAMPS[about.ramp], isCentred: about.ramp === "diverging", tick: suffix === "%" ? asPercent : asNumber };
  return graded(about, about.unit, { ...about, ...scale, read });
}

function countsLayer(about, title) {
  const read = async (section) => {
    const [counts, depth] = await Promise.all([column(section, about.column), column(section, "depth")]);
    const value = (spot) => (countsPer * counts[spot]) / (depth[spot] || 1);
    return counts && { value, words: (spot) => `${whole(counts[spot])} of ${whole(depth[spot])} counts` };
  };
  return graded(about, `Counts per ${whole(countsPer)}`, { title, read, ramp: MAGMA });
}

// A Map from each way to show a type to its name in a menu, and its layer.
export function measuresOf(type) {
  const name = markedText(type);
  const reader = (describe) => async (section) => describe(await shares(section, type), section);
  const estimate = (own, spot) => `${spotPercent(own.estimate(spot), type)}%`;

  const proportion = graded(type.proportion, "Share of the spot", {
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
      const total = await OTHER_LAYERS.get("total").read(section);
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
    ["presence", { ...presence, label: "present or absent" }],
    ...type.markers.map((own, rank) => [`marker${rank + 1}`, { ...countsLayer(own, `${own.name} (marks ${name})`), label: `marker ${own.name}` }]),
  ]);
}

export const OTHER_LAYERS = new Map([
  ...others.map((about) => [about.key, about.categories ? labelled(about) : numbered(about)]),
  ...genes.map((about) => [`gene:${about.name}`, { ...countsLayer(about, about.name), isGene: true }]),
]);

export const STAIN = { title: "Stain", read: async () => null };

export const typeOf = (key) => (key.startsWith("type:") ? typeNamed(key.slice("type:".length)) : undefined);
