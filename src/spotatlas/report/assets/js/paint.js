// Draw a scene on a canvas, or as shapes for an SVG file.

import { projection, WHOLE } from "camera.js";
import { channels } from "colours.js";
import { blankCanvas, svg } from "dom.js";

const MOST_PATHS = 6000; // more spots than this are quicker to write straight into the pixels
const MOST_SHAPES = 30000; // more than this make a drawing program crawl
const SMALLEST_DISC = 2.5; // pixels of radius. Smaller spots close ranks, as gaps between them would only shimmer.
const RASTER_SIZE = 2000;

const radiusOf = (section, scale) => (section.isTiled ? 0.5 : 0.42) * section.pitch * scale;

// The spots in view, or null if there are more than `most`.
function visibleSpots({ x, y, section }, camera, most) {
  const [reach, spots] = [0.5 / camera.zoom + section.pitch, []];
  for (let spot = 0; spot < x.length; spot++) {
    if (Math.abs(x[spot] - camera.x) < reach && Math.abs(y[spot] - camera.y) < reach && spots.push(spot) > most) return null;
  }
  return spots;
}

const sheets = new Map();

// A canvas to work on, and its pixels, for each size in use.
function sheetOf(size) {
  if (sheets.size > 4) sheets.clear();
  if (!sheets.has(size)) sheets.set(size, { canvas: blankCanvas(size), image: new ImageData(size, size) });
  return sheets.get(size);
}

function rasterised({ x, y, levels, palette, section }, { scale, left, top }, size) {
  const { canvas, image } = sheetOf(size);
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  const colours = new Uint32Array(Uint8Array.from(palette.flatMap((colour) => [...channels(colour), 255])).buffer);
  const isRound = !section.isTiled && radiusOf(section, scale) >= SMALLEST_DISC;
  // A little over half the pitch, so that rounding leaves no cracks.
  const half = isRound ? radiusOf(section, scale) : Math.max(0.5, 0.53 * section.pitch * scale);
  for (let spot = 0; spot < x.length; spot++) {
    const middleX = left + scale * x[spot];
    const middleY = top + scale * y[spot];
    if (middleX < -half || middleY < -half || middleX > size + half || middleY > size + half) continue;
    const colour = colours[levels[spot]];
    const lastRow = Math.min(size, (middleY + half + 0.5) | 0);
    for (let row = Math.max(0, (middleY - half + 0.5) | 0); row < lastRow; row++) {
      const reach = isRound ? Math.sqrt(Math.max(0, half ** 2 - (row + 0.5 - middleY) ** 2)) : half;
      const end = row * size + Math.min(size, (middleX + reach + 0.5) | 0);
      for (let at = row * size + Math.max(0, (middleX - reach + 0.5) | 0); at < end; at++) pixels[at] = colour;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The stain's purple would pass for a low value, so it fades to grey as the spots come in.
function faded(stain, amount) {
  if (stain.faded?.amount === amount) return stain.faded.canvas;
  const canvas = blankCanvas(stain.image.width, stain.image.height);
  const context = canvas.getContext("2d");
  context.drawImage(stain.image, 0, 0);
  Object.assign(context, { globalCompositeOperation: "saturation", globalAlpha: amount, fillStyle: "white" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  stain.faded = { amount, canvas };
  return canvas;
}

function placed({ box: [x, y, width, height] }, { scale, left, top }) {
  return { x: left + scale * x, y: top + scale * y, width: scale * width, height: scale * height };
}

function paintSpots(context, scene, camera, size) {
  const to = projection(camera, size);
  const radius = radiusOf(scene.section, to.scale);
  const spots = !scene.section.isTiled && radius >= SMALLEST_DISC && visibleSpots(scene, camera, MOST_PATHS);
  if (!spots) return context.drawImage(rasterised(scene, to, size), 0, 0);
  for (const spot of spots) {
    context.fillStyle = scene.palette[scene.levels[spot]];
    context.beginPath();
    context.arc(to.left + to.scale * scene.x[spot], to.top + to.scale * scene.y[spot], radius, 0, 2 * Math.PI);
    context.fill();
  }
}

export function paint(canvas, scene, { camera = WHOLE, stain = null, opacity = 1 } = {}) {
  const [context, size] = [canvas.getContext("2d"), canvas.width];
  Object.assign(context, { globalAlpha: 1, fillStyle: "white", imageSmoothingQuality: "medium" });
  context.fillRect(0, 0, size, size);
  if (stain) {
    const { x, y, width, height } = placed(stain, projection(camera, size));
    context.drawImage(scene.levels ? faded(stain, opacity) : stain.image, x, y, width, height);
  }
  context.globalAlpha = opacity;
  if (scene.levels) paintSpots(context, scene, camera, size);
}

// What `paint` draws, as the contents of an SVG that is `size` wide.
export function shapes(scene, { camera, stain, opacity }, size) {
  const [to, drawn] = [projection(camera, size), []];
  if (stain) {
    const href = faded(stain, scene.levels ? opacity : 0).toDataURL("image/jpeg", 0.92);
    drawn.push(svg("image", { href, preserveAspectRatio: "none", ...placed(stain, to) }));
  }
  if (!scene.levels) return drawn;
  const spots = visibleSpots(scene, camera, MOST_SHAPES);
  if (!spots) {
    const href = rasterised(scene, projection(camera, RASTER_SIZE), RASTER_SIZE).toDataURL();
    return [...drawn, svg("image", { href, width: size, height: size, opacity })];
  }
  const radius = radiusOf(scene.section, to.scale);
  const group = svg("g", { opacity, class: "spots" });
  const short = (value) => value.toFixed(2);
  for (const spot of spots) {
    const [x, y] = [to.left + to.scale * scene.x[spot], to.top + to.scale * scene.y[spot]];
    const fill = scene.palette[scene.levels[spot]];
    group.append(
      scene.section.isTiled
        ? svg("rect", { x: short(x - radius), y: short(y - radius), width: short(2 * radius), height: short(2 * radius), fill })
        : svg("circle", { cx: short(x), cy: short(y), r: short(radius), fill }),
    );
  }
  return [...drawn, group];
}
