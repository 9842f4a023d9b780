// A layer of one section, made ready to draw: where the spots are, and which colour each has.

import { MISSING, rampLegend, swatch } from "colours.js";
import { clamp, significant } from "numbers.js";
import { positions, tabulate } from "spots.js";

const TOP = 0.995; // as in report/maps.py

function ownTop(values) {
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  return sorted[Math.round(TOP * (sorted.length - 1))] || sorted.at(-1);
}

// Rounded, so that the legend's numbers are exactly where the colours end. A scale about zero stays centred.
function scaleOf(layer, top = layer.top) {
  const step = 10 ** (Math.floor(Math.log10(layer.isCentred ? layer.top : top - layer.bottom)) - 1);
  if (!(step > 0)) return { bottom: layer.bottom, top: layer.bottom + 1 };
  const rounded = (end) => significant(step * Math.round(end / step), 12);
  return layer.isCentred ? { bottom: -rounded(layer.top), top: rounded(layer.top) } : { bottom: rounded(layer.bottom), top: rounded(top) };
}

export async function sceneOf(section, layer, hasOwnScale) {
  const [[x, y], reading] = await Promise.all([positions(section), layer.read(section)]);
  const scene = { section, layer, x, y, words: reading?.words, top: undefined };
  if (!reading) return scene;
  if (layer.categories) {
    const levels = tabulate(section.count, reading.value, Uint16Array);
    return { ...scene, levels, palette: layer.categories.map((category) => category.colour) };
  }
  const values = tabulate(section.count, reading.value);
  const { bottom, top } = scaleOf(layer, hasOwnScale ? ownTop(values) : layer.top);
  const level = (spot) => (Number.isNaN(values[spot]) ? 256 : Math.round(255 * clamp((values[spot] - bottom) / (top - bottom), 0, 1)));
  return { ...scene, bottom, top, levels: tabulate(section.count, level, Uint16Array), palette: [...layer.ramp, MISSING] };
}

// With `levels`, only the categories that occur. `end` replaces the number at the top of the scale, and `seen` gives
// the colour as it appears on the map.
export function legendOf(scene, { end = undefined, seen = (colour) => colour } = {}) {
  const { layer, levels } = scene;
  if (layer.ramp) {
    const { bottom, top } = levels ? scene : scaleOf(layer);
    const gaps = levels?.includes(256) ? [swatch(seen(MISSING), "not known")] : [];
    const start = bottom ? `${layer.tick(bottom)} or less` : layer.tick(bottom);
    return [...rampLegend(layer.ramp.map(seen), start, end ?? `${layer.tick(top)} or more`, layer.unit), ...gaps];
  }
  const occurring = levels && (scene.occurring ??= new Set(levels));
  return layer.categories
    .filter((_, level) => occurring?.has(level) ?? (level > 0 || layer.hasGaps !== false))
    .map(({ colour, name, link }) => swatch(seen(colour), link?.() ?? name));
}
