// The first map's layer in every section.

import { groupSections, sections } from "atlas.js";
import { firstChoice } from "choices.js";
import { menu, options, sheetColumns } from "controls.js";
import { blankCanvas, byId, html } from "dom.js";
import { aim, marked } from "names.js";
import { paint } from "paint.js";
import { legendOf, sceneOf } from "scene.js";
import { view, watch } from "view.js";

const IS_CROWDED = sections.length > 12;
const WORK_MS = 10; // between two chances for the reader to be heard

const tiles = new Map(
  sections.map((section) => {
    const href = `#${new URLSearchParams({ section: section.name, at: "maps" })}`;
    const parts = [blankCanvas(IS_CROWDED ? 240 : 440), html("b", {}, ...marked(section)), html("span"), html("span")];
    return [section, html("a", { class: "tile", href }, ...parts)];
  }),
);
const onScreen = new Set();
let due = new Set();
let shown = null; // {layer, hasOwnScale}
let timer = 0;

async function drawTile(section) {
  const wanted = shown;
  due.delete(section);
  const scene = await sceneOf(section, wanted.layer, wanted.hasOwnScale);
  if (wanted !== shown) return;
  const tile = tiles.get(section);
  paint(tile.firstChild, scene);
  tile.lastChild.textContent = wanted.hasOwnScale && scene.top ? `scale to ${wanted.layer.tick(scene.top)}` : "";
  tile.classList.remove("due");
}

// Those on the screen come first, and the rest follow while nothing else is to do.
async function drawSome() {
  const [until, wanted] = [performance.now() + WORK_MS, shown];
  while (due.size && performance.now() < until) {
    await drawTile([...due].find((section) => onScreen.has(tiles.get(section))) ?? due.values().next().value);
  }
  if (due.size && wanted === shown) timer = setTimeout(drawSome);
}

export const finishGallery = () => Promise.all([...due].map(drawTile));

function showLayer() {
  const { layer } = firstChoice();
  shown = { layer, hasOwnScale: view.scale === "own" };
  byId("gallery-title").textContent = `${layer.title} in every section`;
  byId("gallery-legend").replaceChildren(...legendOf({ layer }, { end: shown.hasOwnScale && !layer.isCentred ? "each section's top" : undefined }));
  for (const [section, tile] of tiles) {
    tile.classList.add("due");
    tile.children[2].textContent = layer.summary(section)?.[1] ?? "not measured";
  }
  due = new Set(sections);
  clearTimeout(timer);
  timer = setTimeout(drawSome, 30); // after the viewer's own maps
}

function arrange() {
  const number = (section, missing) => shown.layer.summary(section)?.[0] ?? missing;
  const order = new Map([
    ["highest", (a, b) => number(b, -Number.MAX_VALUE) - number(a, -Number.MAX_VALUE)],
    ["lowest", (a, b) => number(a, Number.MAX_VALUE) - number(b, Number.MAX_VALUE)],
    ["worst", (a, b) => a.rank - b.rank],
    ["name", (a, b) => a.name.localeCompare(b.name, "en", { numeric: true })],
  ]).get(view.sort);
  const groups = [...groupSections(view.group)].flatMap(([value, own]) => [
    ...(value === undefined ? [] : [html("h4", {}, value)]),
    html("div", { class: IS_CROWDED ? "tiles crowded" : "tiles" }, ...(order ? own.sort(order) : own).map((section) => tiles.get(section))),
  ]);
  byId("tiles").replaceChildren(...groups);
  byId("tiles").scrollTop = 0;
}

export function startGallery() {
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) onScreen[isIntersecting ? "add" : "delete"](target);
  });
  for (const tile of tiles.values()) observer.observe(tile);
  const orders = { sheet: "as in the sample sheet", name: "by name", highest: "highest first", lowest: "lowest first", worst: "worst fit first" };
  menu(byId("sort"), "sort", options(Object.entries(orders)));
  menu(byId("group"), "group", sheetColumns("nothing"));
  watch(["map", "as", "scale"], showLayer);
  watch(["sort", "group"], arrange);
  watch(["map", "as"], () => ["highest", "lowest"].includes(view.sort) && arrange());
  watch(["map", "as", "beside", "other", "scale", "sort", "group"], () => tiles.forEach(aim));
  watch(["section"], () => {
    const current = firstChoice().section;
    for (const [section, tile] of tiles) tile.setAttribute("aria-current", section === current);
  });
}
