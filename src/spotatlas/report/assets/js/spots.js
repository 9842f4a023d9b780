// The spots and the stain of a section. Each piece is unpacked when it is first needed, and kept.

import { atlas } from "atlas.js";
import { fromBase64, unpack, unpackJson, unpackSteps } from "columns.js";
import { byId } from "dom.js";

const KEPT_STAINS = 4;
const [kept, recentStains] = [new Map(), new Set()];

function once(key, make) {
  if (!kept.has(key)) kept.set(key, make());
  return kept.get(key);
}

// A section's text is whole once the browser has read on past it.
async function arrived(id) {
  while (document.readyState === "loading" && !byId(id)?.nextElementSibling) await new Promise((resolve) => setTimeout(resolve, 20));
  return byId(id);
}

const packed = ({ number }) => once(`${number}`, async () => JSON.parse((await arrived(`section-${number}`)).textContent));

/** null if the section has no such column. @param {(text: string, count: number) => Promise<ArrayLike<any>>} decode */
export function column(section, name, decode = unpack) {
  return once(`${section.number} ${name}`, async () => {
    const text = (await packed(section)).columns[name];
    return text ? decode(text, section.count) : null;
  });
}

/** Typed arrays' own `from` is several times slower. @param {Float32ArrayConstructor | Uint16ArrayConstructor} Type */
export function tabulate(count, valueOf, Type = Float32Array) {
  const values = new Type(count);
  for (let i = 0; i < count; i++) values[i] = valueOf(i);
  return values;
}

// From 0 to 1 across the map.
export function positions(section) {
  const scaled = async (text, count) => {
    const steps = await unpackSteps(text, count);
    return tabulate(count, (spot) => steps[spot] / section.steps);
  };
  return Promise.all([column(section, "x", scaled), column(section, "y", scaled)]);
}

export function barcodes(section) {
  return column(section, "barcode", async (text, count) => {
    const all = await once("barcodes", () => unpackJson(atlas.maps.spots.barcodes));
    return Array.from(await unpackSteps(text, count), (code) => all[code]);
  });
}

function tableOf(type) {
  const unpacked = async ([name, text]) => [name, await unpackSteps(text, type.rows)];
  return once(`type ${type.number}`, async () =>
    Object.fromEntries(await Promise.all(Object.entries(type.table).map(unpacked))),
  );
}

// Functions of a spot: `estimate`, `low` and `high` in thousandths, and `presence` from 0 (absent) to 2 (present).
export async function shares(section, type) {
  const columns = ["level", "variant"].map((name) => column(section, name + type.number));
  const [{ estimate, low, high, presence }, level, variant] = await Promise.all([tableOf(type), ...columns]);
  const reader = (values) => (spot) => values[type.starts[level[spot]] + variant[spot]];
  return { estimate: reader(estimate), low: reader(low), high: reader(high), presence: reader(presence) };
}

// The image, its box on the map and its tone, or null. A large image takes tens of megabytes, so few are kept.
export function stain(section) {
  const key = `${section.number} stain`;
  recentStains.delete(key);
  for (const old of [...recentStains.add(key)].slice(0, -KEPT_STAINS)) [kept, recentStains].forEach((each) => each.delete(old));
  return once(key, async () => {
    if (!section.hasStain) return null;
    const { webp, box, tone } = (await packed(section)).stain;
    return { image: await createImageBitmap(new Blob([fromBase64(webp)], { type: "image/webp" })), box, tone };
  });
}
