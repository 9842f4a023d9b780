// Find a gene: its result in each type or why it has none, and its name on a volcano.

import { unpackJson } from "columns.js";
import { byId, controlById, html } from "dom.js";
import { showTip } from "tips.js";

const MOST_OFFERED = 12;
const REACH = 12; // of the pointer, in the volcano's own units

let unpacked;
const results = () => (unpacked ??= unpackJson(JSON.parse(byId("gene-data").textContent)));
const fold = (log2) => (2 ** log2).toFixed(2);

function resultRows({ types, reasons }, contrast, gene) {
  const { tests } = contrast;
  const testOf = new Map(tests.gene.flatMap((own, i) => (own === gene ? [[tests.type[i], i]] : [])));
  const tested = [...testOf].map(([type, i]) => {
    const [middle, margin] = [tests.fold[i], tests.margin[i]];
    const cells = [types[type], `${fold(middle)} (${fold(middle - margin)} to ${fold(middle + margin)})`, tests.adjusted[i]];
    return html("tr", { class: tests.found[i] ? "found" : "" }, ...cells.map((text) => html("td", {}, text)));
  });
  const reasonOf = (type) => reasons[contrast.reasons[gene * types.length + type]];
  const untested = reasons.filter(Boolean).flatMap((reason) => {
    const own = types.filter((_, type) => reasonOf(type) === reason);
    const names = own.length === types.length ? "any type" : own.join(", ");
    return own.length ? [html("tr", {}, html("td", { colspan: 3, class: "untested" }, `Not tested in ${names}: ${reason}`))] : [];
  });
  return [...tested, ...untested];
}

function answer(data, typed) {
  const wanted = typed.toLowerCase();
  const exact = data.genes.indexOf(typed);
  const gene = exact >= 0 ? exact : data.genes.findIndex((name) => name.toLowerCase() === wanted);
  if (gene < 0) {
    const alike = data.genes.filter((name) => name.toLowerCase().includes(wanted)).slice(0, MOST_OFFERED);
    const offer = alike.length ? ` Names like it: ${alike.join(", ")}.` : "";
    return [html("p", { class: "hint" }, `No compared section has a gene called ${typed}.${offer}`)];
  }
  return data.contrasts.map((contrast) => {
    const headers = ["Cell type", "Fold (95% interval)", "Corrected p"];
    const head = html("thead", {}, html("tr", {}, ...headers.map((text) => html("th", {}, text))));
    const caption = html("caption", {}, `${data.genes[gene]} in ${contrast.title}`);
    return html("table", { class: "tests" }, caption, head, ...resultRows(data, contrast, gene));
  });
}

// statistics_plots.html places the dots in the same way.
async function nameDot(plot, event) {
  const data = await results();
  const [keys, type, [widest, highest]] = JSON.parse(plot.dataset.volcano);
  const { tests } = data.contrasts.find((each) => Object.keys(keys).every((key) => each[key] === keys[key])) ?? {};
  if (!tests) return;
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
  let [nearest, least] = [-1, REACH];
  tests.type.forEach((own, i) => {
    if (data.types[own] !== type) return;
    const [x, y] = [185 + (140 * tests.fold[i]) / widest, 165 - (150 * tests.height[i]) / highest];
    const distance = Math.hypot(x - pointer.x, y - pointer.y);
    if (distance < least) [nearest, least] = [i, distance];
  });
  if (nearest < 0) return;
  showTip(`${data.genes[tests.gene[nearest]]}: ${fold(tests.fold[nearest])}-fold, corrected p ${tests.adjusted[nearest]}`, event);
}

export function startGenes() {
  const box = controlById("gene-search");
  if (!box) return;
  box.addEventListener("input", async () => {
    const data = await results();
    const typed = box.value.trim();
    byId("gene-result").replaceChildren(...(typed ? answer(data, typed) : []));
  });
  // On the window, so that they come after the page's own handlers, which hide a tip that they did not show.
  for (const name of ["pointermove", "pointerup"]) {
    addEventListener(name, (event) => {
      const plot = /** @type {Element} */ (event.target).closest?.("[data-volcano]");
      if (plot) nameDot(plot, event);
    });
  }
}
