// The pictures behind the verdict: observed against reconstructed counts, and small maps of what no type explains.

import { atlas, sectionNamed } from "atlas.js";
import { BLUES, rampLegend } from "colours.js";
import { byId, svg } from "dom.js";
import { OTHER_LAYERS } from "layers.js";
import { whole } from "numbers.js";
import { paint } from "paint.js";
import { legendOf, sceneOf } from "scene.js";

const [LEFT, BOTTOM, SIDE] = [62, 310, 300];

function drawReconstruction() {
  const { histogram, bins_per_decade: perDecade } = atlas.reconstruction;
  const filled = histogram.flatMap((row, x) => row.map((n, y) => ({ x, y, n }))).filter(({ n }) => n);
  const step = SIDE / Math.max(perDecade + 1, ...filled.map(({ x, y }) => Math.max(x, y) + 1));
  const most = Math.max(1, ...filled.map(({ n }) => n));
  // Counts are whole numbers, so a low one's column reaches to the next count's.
  const binOf = (count) => Math.floor(Math.log10(1 + count) * perDecade);
  const columns = (x) => Math.max(1, binOf(Math.ceil(10 ** (x / perDecade) - 1) + 1) - x);
  const cells = filled.map(({ x, y, n }) => {
    const fill = BLUES[Math.round((255 * Math.log1p(n)) / Math.log1p(most))];
    return svg("rect", { x: LEFT + x * step, y: BOTTOM - (y + 1) * step, width: columns(x) * step, height: step, fill });
  });
  const label = (x, y, anchor, text, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
  const ticks = [0, 3, 10, 30, 100, 300, 1000, 3000].flatMap((count) => {
    const at = Math.log10(1 + count) * perDecade * step;
    return at > SIDE ? [] : [label(LEFT + at, BOTTOM + 16, "middle", count), label(LEFT - 6, BOTTOM - at + 4, "end", count)];
  });
  byId("reconstruction").append(
    svg("g", { "shape-rendering": "crispEdges" }, ...cells),
    svg("rect", { x: LEFT, y: BOTTOM - SIDE, width: SIDE, height: SIDE, fill: "none", stroke: "#8793a1" }),
    svg("path", { d: `M${LEFT} ${BOTTOM}l${SIDE} ${-SIDE}`, stroke: "#e08a00" }),
    ...ticks,
    label(LEFT + SIDE / 2, BOTTOM + 36, "middle", "Observed counts"),
    label(SIDE / 2 - BOTTOM, LEFT - 44, "middle", "Reconstructed counts", { transform: "rotate(-90)" }),
  );
  byId("reconstruction-legend").append(...rampLegend(BLUES, "1", whole(most), "Pairs of a spot and a gene, log scale"));
}

async function drawSmallMap(figure) {
  const scene = await sceneOf(sectionNamed(figure.dataset.in), OTHER_LAYERS.get(figure.dataset.map), false);
  paint(figure.querySelector("canvas"), scene);
  figure.querySelector(".legend").append(...legendOf(scene));
}

export function startEvidence() {
  drawReconstruction();
  document.querySelectorAll("figure[data-map]").forEach(drawSmallMap);
}
