// A layer of one section, made ready to draw: where the spots are, and which colour each has.

import { rampLegend, swatch } from "colours.js";
import { clamp, significant } from "numbers.js";
import { positions, tabulate } from "spots.js";

const TOP = 0.995; // as in report/maps.py

function ownTop(values) {
  const sorted = values.slice().sort();
  return sorted[Math.round(TOP * (sorted.length - 1))] || sorted.at(-1);
}

// Rounded, so that the legend's number is exactly where the colours end.
const scaleEnd = (layer, top) => (significant(top) > layer.bottom ? significant(top) : layer.bottom + 1);

export async function sceneOf(section, layer, hasOwnScale) {
  const [[x, y], reading] = await Promise.all([positions(section), layer.read(section)]);
  const scene = { section, layer, x, y, words: reading?.words };
  if (!reading) return scene;
  if (layer.categories) {
    const levels = tabulate(section.count, reading.value, Uint16Array);
    return { ...scene, levels, palette: layer.categories.map((category) => category.colour) };
  }
  const values = tabulate(section.count, reading.value);
  const top = scaleEnd(layer, hasOwnScale ? ownTop(values) : layer.top);
  const level = (spot) => Math.round(255 * clamp((values[spot] - layer.bottom) / (top - layer.bottom), 0, 1));
  return { ...scene, top, levels: tabulate(section.count, level, Uint16Array), palette: layer.ramp };
}

// With `levels`, only the categories that occur. `end` replaces the number at the top of the scale.
export function legendOf({ layer, levels, top = scaleEnd(layer, layer.top ?? 0) }, end) {
  if (layer.ramp) return rampLegend(layer.ramp, layer.tick(layer.bottom), end ?? `${layer.tick(top)} or more`, layer.unit);
  const occurring = levels && new Set(levels);
  return layer.categories
    .filter((_, level) => occurring?.has(level) ?? true)
    .map(({ colour, name, link }) => swatch(colour, link?.() ?? name));
}
