// Which part of a section is in view: a zoom factor, and the point in the middle, from 0 to 1 across the whole map.

import { clamp } from "numbers.js";

export const WHOLE = { zoom: 1, x: 0.5, y: 0.5 };
const FEWEST_ACROSS = 4; // spots

export function confined({ zoom, x, y }, section) {
  zoom = clamp(zoom, 1, Math.max(1, 1 / (FEWEST_ACROSS * section.pitch)));
  const inside = (centre) => clamp(centre, 0.5 / zoom, 1 - 0.5 / zoom);
  return { zoom, x: inside(x), y: inside(y) };
}

export function fromText(text, section) {
  const [zoom, x, y] = text.split("_").map(Number);
  return [zoom, x, y].every(Number.isFinite) ? confined({ zoom, x, y }, section) : WHOLE;
}

export const toText = ({ zoom, x, y }) => (zoom < 1.001 ? "" : [zoom.toFixed(3), x.toFixed(6), y.toFixed(6)].join("_"));

/** `left` and `top` go from 0 to 1 across what is in view. @returns {[number, number]} */
export const pointAt = ({ zoom, x, y }, left, top) => [x + (left - 0.5) / zoom, y + (top - 0.5) / zoom];

export const panned = ({ zoom, x, y }, right, down) => ({ zoom, x: x - right / zoom, y: y - down / zoom });

// The point under `left` and `top` stays where it is.
export function zoomed(camera, factor, left, top, section) {
  const [x, y] = pointAt(camera, left, top);
  const { zoom } = confined({ ...camera, zoom: camera.zoom * factor }, section);
  return { zoom, x: x - (left - 0.5) / zoom, y: y - (top - 0.5) / zoom };
}

// In a picture `size` wide, a point of the map is at `left + scale * x` and `top + scale * y`.
export function projection({ zoom, x, y }, size) {
  const scale = zoom * size;
  return { scale, left: size / 2 - x * scale, top: size / 2 - y * scale };
}

// The spot under a point of the map, or -1.
export function spotAt({ x, y, section }, [atX, atY], reach = 0.72 * section.pitch) {
  let [nearest, least] = [-1, reach ** 2];
  for (let spot = 0; spot < x.length; spot++) {
    const distance = (x[spot] - atX) ** 2 + (y[spot] - atY) ** 2;
    if (distance <= least) [nearest, least] = [spot, distance];
  }
  return nearest;
}
