// Two maps side by side, their menus, and the readout.

import { groupBy, sections } from "atlas.js";
import { firstChoice, secondChoice, unknownNames } from "choices.js";
import { menu, onChoice, optionGroup, options, typeOptions } from "controls.js";
import { byId, controlById, html } from "dom.js";
import { OTHER_LAYERS } from "layers.js";
import { markedText } from "names.js";
import { Panel } from "panel.js";
import { sectionReadout, spotReadout } from "readout.js";
import { sceneOf } from "scene.js";
import { barcodes, stain } from "spots.js";
import { adjust, DEFAULTS, view, watch } from "view.js";

const panels = [new Panel(byId("first-map")), new Panel(byId("second-map"))];
const sectionOptions = () => options(sections.map((section) => [section.name, markedText(section)]));
const heading = (layer) => (layer.isUsers ? "Your columns" : layer.isGene ? "Genes" : "Other maps");
const mapOptions = () => [
  ...typeOptions("Cell types"),
  ...[...groupBy(OTHER_LAYERS, ([, layer]) => heading(layer))].map(([label, own]) => optionGroup(label, own.map(([key, layer]) => [key, layer.title]))),
];

function showMenus(first, second) {
  const measures = [...first.measures].map(([key, layer]) => [key, layer.label]);
  const plain = [["same", "the same map"], ...(second.section.hasStain ? [["stain", "the stain"]] : []), ["none", "nothing"]];
  byId("as").replaceChildren(...options(measures));
  byId("as").parentElement.hidden = !first.type;
  byId("beside").replaceChildren(...(first.type ? [optionGroup("This type", measures)] : []), ...options(plain), ...mapOptions());
  byId("other").parentElement.hidden = !second.layer;
  const other = second.section === first.section ? "" : second.section.name;
  const chosen = { map: first.map, as: first.as, section: first.section.name, beside: second.beside, other };
  for (const [id, value] of Object.entries(chosen)) controlById(id).value = value;
  byId("opacity").parentElement.hidden = !first.section.hasStain && !second.section.hasStain;
}

function showNotes(choices) {
  const flagged = new Set(choices.flatMap(({ type, section }) => [type, section]).filter((named) => named?.flags.length));
  const links = ({ flags }) => flags.flatMap(({ name, title }, i) => [i ? "; " : "", html("a", { href: `#check-${name}` }, title)]);
  byId("map-notes").replaceChildren(
    ...unknownNames().map((name) => html("p", {}, `The link names “${name}”, which this report does not have.`)),
    ...[...flagged].map((named) => html("p", {}, `${markedText(named)} is flagged by: `, ...links(named))),
  );
}

let latest = 0;

async function showMaps() {
  const [request, first] = [++latest, firstChoice()];
  const second = secondChoice(first);
  const choices = second.layer ? [first, second] : [first];
  showMenus(first, second);
  byId("viewer").setAttribute("aria-busy", "true");
  const load = ({ section, layer }) => Promise.all([sceneOf(section, layer, view.scale === "own"), stain(section)]);
  const loaded = await Promise.all(choices.map(load));
  if (request !== latest) return; // a later choice has overtaken this one
  panels[1].figure.hidden = !second.layer;
  // Two maps of one section move together.
  loaded.forEach(([scene, image], i) => panels[i].show(scene, image, scene.section === first.section ? "zoom" : "otherZoom"));
  showNotes(choices);
  await showReadout();
}

// On a narrow screen the readout lies over the foot of the page, and so perhaps over its own spot.
export function uncoverSpot() {
  if (getComputedStyle(byId("readout")).position !== "sticky") return;
  const rings = panels.map((panel) => panel.figure.querySelector(".ring")).filter((ring) => ring.offsetWidth);
  const [top, bottom] = [document.querySelector("nav").offsetHeight, byId("readout").getBoundingClientRect().top];
  const ring = rings.find((each) => each.getBoundingClientRect().top > top);
  if (!ring || bottom >= innerHeight) return;
  const [spot, map] = [ring, ring.parentElement].map((node) => node.getBoundingClientRect());
  const isCovered = spot.bottom > bottom && map.top < innerHeight && spot.top < map.bottom;
  if (isCovered) scrollBy(0, Math.min(map.bottom - bottom, spot.top - top));
}

let latestReadout = 0;

async function showReadout() {
  if (!panels[0].section) return;
  const [request, maps, barcode] = [++latestReadout, latest, view.spot];
  const section = panels.find((panel) => !panel.figure.hidden && panel.section?.name === view.spotIn)?.section;
  byId("viewer").setAttribute("aria-busy", "true");
  const spot = section ? (await barcodes(section)).indexOf(barcode) : -1;
  const drawn = panels.filter((panel) => !panel.figure.hidden && panel.section === section).map((panel) => panel.layer);
  const contents = spot < 0 ? sectionReadout(panels[0].section) : await spotReadout(section, spot, barcode, drawn);
  if (request !== latestReadout) return;
  for (const panel of panels) panel.mark(panel.section === section ? spot : -1);
  byId("readout").replaceChildren(...contents);
  if (maps === latest) byId("viewer").setAttribute("aria-busy", "false");
}

export function startViewer() {
  byId("map").append(...mapOptions());
  byId("section").append(...sectionOptions());
  byId("other").append(new Option("the same section", ""), ...sectionOptions());
  for (const key of ["map", "as", "beside"]) onChoice(byId(key), key);
  onChoice(byId("section"), "section", () => ({ zoom: "" }));
  // Who picks a second section most likely wants to compare one map in both.
  onChoice(byId("other"), "other", (name) => {
    const [usual, instead] = name ? [DEFAULTS.beside, "same"] : ["same", DEFAULTS.beside];
    return { otherZoom: "", beside: view.beside === usual ? instead : view.beside };
  });
  menu(byId("scale"), "scale", options([["shared", "one for all sections"], ["own", "each section's own"]]));
  byId("opacity").oninput = () => adjust({ opacity: controlById("opacity").value, at: "maps" });

  watch(["spot", "spotIn"], () => showReadout().then(uncoverSpot));
  watch(["zoom", "otherZoom", "opacity"], () => {
    controlById("opacity").value = view.opacity;
    for (const panel of panels) panel.redraw();
  });
  addEventListener("beforeprint", () => panels.forEach((panel) => panel.draw(true)));
  return watch(["map", "as", "section", "beside", "other", "scale"], showMaps);
}
