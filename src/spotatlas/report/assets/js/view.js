// All that the reader has chosen. It lives in the address, and everything on the page is drawn from it.

import { commonestFirst, sections } from "atlas.js";
import { byId } from "dom.js";

export const DEFAULTS = {
  map: `type:${commonestFirst[0].name}`,
  as: "proportion",
  section: sections[0].name,
  zoom: "", // factor, x, y
  beside: "uncertainty",
  other: "", // the second map's section, if it has its own
  otherZoom: "",
  scale: "shared",
  opacity: "0.9",
  spot: "", // a barcode
  spotIn: "",
  group: "",
  sort: "sheet",
  bars: "types",
  by: "",
  sectionOrder: "",
  typeOrder: "",
  toggled: "", // the folds that are not as they began
  at: "", // the id of the part to scroll to
};
const SETTLE_MS = 150; // browsers limit how often the address may change

/** A plain "#regions" is a place on the page. @returns {Partial<typeof DEFAULTS>} */
export function parse(hash) {
  const text = hash.replace(/^#/, "");
  if (!text.includes("=")) return { at: text };
  return Object.fromEntries([...new URLSearchParams(text)].filter(([key]) => Object.hasOwn(DEFAULTS, key)));
}

export const view = { ...DEFAULTS, ...parse(location.hash) };
const watchers = [];
let unsaved = null;

export const fragment = (some) => `${new URLSearchParams(Object.entries(some).filter(([key, value]) => value !== DEFAULTS[key]))}`;
const address = () => Object.assign(new URL(location.href), { hash: fragment(view) }).href;

function apply(changes) {
  const changed = Object.keys(changes).filter((key) => changes[key] !== view[key]);
  Object.assign(view, changes);
  for (const { keys, show } of watchers) if (keys.some((key) => changed.includes(key))) show();
}

function save() {
  clearTimeout(unsaved);
  history.replaceState("seen", "", address());
}

// Calls `show` now, returning its result, and whenever one of the keys changes.
export function watch(keys, show) {
  watchers.push({ keys, show });
  return show();
}

// A step that Back undoes.
export function go(changes) {
  save();
  apply(changes);
  if (address() !== location.href) history.pushState("seen", "", address());
}

// One of a stream of small changes, such as a drag.
export function adjust(changes) {
  apply(changes);
  clearTimeout(unsaved);
  unsaved = setTimeout(save, SETTLE_MS);
}

// The reader may have scrolled away from where they last chose something.
function placeInSight() {
  const top = (part) => part.getBoundingClientRect().top / innerHeight;
  const chosen = byId(view.at);
  if (chosen && top(chosen) >= 0 && top(chosen) < 0.75) return view.at;
  const parts = [...document.querySelectorAll("main section[id], main .card[id]")].filter((part) => part.checkVisibility());
  return parts.findLast((part) => top(part) < 0.3)?.id ?? "";
}

export function currentAddress(place = placeInSight()) {
  view.at = place;
  save();
  return location.href;
}

// The focus goes along, so that Tab and a screen reader go on from there.
export function scrollToPlace() {
  const place = view.at && byId(view.at);
  if (!place) return;
  if (place.tabIndex < 0) place.tabIndex = -1;
  place.focus({ preventScroll: true });
  place.scrollIntoView();
}

addEventListener("popstate", ({ state }) => {
  clearTimeout(unsaved);
  apply({ ...DEFAULTS, ...parse(location.hash) });
  // The browser itself returns to where the reader was on a step that they have seen.
  if (!state) scrollToPlace();
});
