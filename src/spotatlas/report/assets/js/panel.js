// One of the viewer's maps, with its title, legend, scale bar and zoom.

import { confined, fromText, panned, pointAt, projection, spotAt, toText, zoomed } from "camera.js";
import { seenOn } from "colours.js";
import { listen, ZOOM_STEP } from "gestures.js";
import { STAIN } from "layers.js";
import { markedText } from "names.js";
import { clamp } from "numbers.js";
import { paint, shapes } from "paint.js";
import { legendOf } from "scene.js";
import { drawsAsShapes } from "snapshot.js";
import { barcodes } from "spots.js";
import { hideTip, showTip } from "tips.js";
import { adjust, go, view } from "view.js";

const MOST_PIXELS = 1400;
const PRINTED_PIXELS = 1000;

// The longest of 1, 2, 5, 10... micrometres that takes up no more than a quarter of the map.
function scaleBar(micronsAcross) {
  const decade = 10 ** Math.floor(Math.log10(micronsAcross / 4));
  const length = decade * [5, 2, 1].find((factor) => factor * decade <= micronsAcross / 4);
  return { share: length / micronsAcross, text: length < 1000 ? `${length} µm` : `${length / 1000} mm` };
}

export class Panel {
  #shown = null; // {scene, stain, zoomKey, legendOpacity}
  #spot = -1;
  #frame = 0;

  constructor(figure) {
    this.figure = figure;
    this.canvas = figure.querySelector("canvas");
    const map = {
      zoom: (factor, left = 0.5, top = 0.5) => this.#move(zoomed(this.#camera(), factor, left, top, this.section)),
      pan: (right, down) => this.#move(panned(this.#camera(), right, down)),
      reset: () => go({ [this.#shown.zoomKey]: "" }),
      pick: (left, top, reach) => this.#pick(this.#spotAt(left, top, reach)),
      hover: (left, top, event) => {
        const spot = this.#spotAt(left, top);
        showTip(spot >= 0 && this.#shown.scene.words?.(spot), event);
      },
    };
    figure.querySelector(".zoom-in").onclick = () => map.zoom(ZOOM_STEP);
    figure.querySelector(".zoom-out").onclick = () => map.zoom(1 / ZOOM_STEP);
    figure.querySelector(".zoom-reset").onclick = map.reset;
    listen(this.canvas, map);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    drawsAsShapes(this.canvas, (size) => shapes(this.#shown.scene, this.#look(), size));
  }

  get section() {
    return this.#shown?.scene.section;
  }

  get layer() {
    return this.#shown?.scene.layer;
  }

  // The title, the legend and the picture change in one step, so that none is ever seen with another's.
  show(scene, stain, zoomKey) {
    if (scene.section !== this.section) this.#spot = -1;
    this.#shown = { scene, stain, zoomKey };
    const title = `${scene.layer.title} in ${markedText(scene.section)}`;
    this.figure.inert = false;
    this.figure.querySelector("figcaption").textContent = title;
    this.canvas.setAttribute("aria-label", title);
    this.draw();
  }

  mark(spot) {
    this.#spot = spot;
    if (this.#shown) this.#placeRing(this.#camera());
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.draw());
  }

  draw(isForPrint = false) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (!this.#shown || this.figure.hidden) return;
    const [{ scene }, look] = [this.#shown, this.#look()];
    this.#showLegend(look);
    const size = isForPrint ? PRINTED_PIXELS : clamp(Math.round(this.canvas.clientWidth * devicePixelRatio), 200, MOST_PIXELS);
    if (this.canvas.width !== size) this.canvas.width = this.canvas.height = size;
    paint(this.canvas, scene, look);
    this.figure.classList.toggle("zoomed", look.camera.zoom > 1);
    this.#placeRing(look.camera);
    const bar = this.figure.querySelector(".scale-bar");
    bar.hidden = !scene.section.microns;
    if (bar.hidden) return;
    const { share, text } = scaleBar(scene.section.microns / look.camera.zoom);
    bar.style.width = `${100 * share}%`;
    bar.firstElementChild.textContent = text;
  }

  #showLegend({ stain, opacity }) {
    if (this.#shown.legendOpacity === opacity) return;
    this.#shown.legendOpacity = opacity;
    const { scene } = this.#shown;
    const seen = (colour) => (stain ? seenOn(stain.tone, opacity, colour) : colour);
    const absence = scene.layer === STAIN ? [] : ["Not measured in this section"];
    this.figure.querySelector(".legend").replaceChildren(...(scene.levels ? legendOf(scene, { seen }) : absence));
  }

  #camera() {
    return fromText(view[this.#shown.zoomKey], this.section);
  }

  #look() {
    const { stain } = this.#shown;
    return { camera: this.#camera(), stain, opacity: stain ? clamp(Number(view.opacity) || 0, 0, 1) : 1 };
  }

  #move(camera) {
    hideTip();
    adjust({ [this.#shown.zoomKey]: toText(confined(camera, this.section)), at: "maps" });
  }

  #spotAt(left, top, reach) {
    return spotAt(this.#shown.scene, pointAt(this.#camera(), left, top), reach);
  }

  async #pick(spot) {
    const { section } = this;
    go({ at: "maps", ...(spot < 0 ? { spot: "", spotIn: "" } : { spot: (await barcodes(section))[spot], spotIn: section.name }) });
  }

  #placeRing(camera) {
    const ring = this.figure.querySelector(".ring");
    ring.hidden = this.#spot < 0;
    if (ring.hidden) return;
    const [{ x, y, section }, { scale, left, top }] = [this.#shown.scene, projection(camera, 100)];
    Object.assign(ring.style, {
      left: `${left + scale * x[this.#spot]}%`,
      top: `${top + scale * y[this.#spot]}%`,
      width: `max(14px, ${1.15 * scale * section.pitch}%)`,
    });
  }
}
