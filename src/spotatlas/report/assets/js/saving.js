// Take things out of the page: any figure as PNG or SVG, the methods, and a link to the view.

import { blankCanvas, button, byId, html } from "dom.js";
import { finishGallery } from "gallery.js";
import { snapshot } from "snapshot.js";
import { currentAddress } from "view.js";

const PNG_SCALE = 3;
const MOST_PIXELS = 16e6; // the largest canvas that a phone allows
const NOTICE_MS = 2000;

function asSvg(drawing) {
  // Older drawing programs know only the xlink form.
  for (const image of drawing.querySelectorAll("image[href]")) {
    image.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", image.getAttribute("href"));
    image.removeAttribute("href");
  }
  return new Blob([new XMLSerializer().serializeToString(drawing)], { type: "image/svg+xml" });
}

async function asPng(drawing) {
  const image = html("img", { src: URL.createObjectURL(asSvg(drawing)) });
  await image.decode();
  const scale = Math.min(PNG_SCALE, Math.sqrt(MOST_PIXELS / (image.width * image.height)));
  const canvas = blankCanvas(Math.floor(scale * image.width), Math.floor(scale * image.height));
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

async function save(figure, ending, encode) {
  if (figure.querySelector(".tile")) await finishGallery();
  const words = figure.querySelector("figcaption")?.innerText.match(/[\p{L}\p{N}+]+/gu) ?? ["figure"];
  const href = URL.createObjectURL(await encode(snapshot(figure)));
  html("a", { href, download: `${words.join("-").slice(0, 80)}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function copyOnClick(control, text) {
  const label = control.textContent;
  control.onclick = async () => {
    // There is no clipboard for a page that came over plain http, or where the reader has forbidden it.
    const isCopied = await navigator.clipboard?.writeText(text()).then(() => true, () => false);
    if (!isCopied) return prompt("Copy this:", text());
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = label), NOTICE_MS);
  };
}

export function startSaving() {
  for (const figure of document.querySelectorAll("figure[data-plot]")) {
    const offer = (ending, encode) =>
      button(ending.toUpperCase(), () => save(figure, ending, encode), { "aria-label": `Save as ${ending.toUpperCase()}` });
    figure.prepend(html("div", { class: "tool save" }, offer("png", asPng), offer("svg", asSvg)));
  }
  const paragraphs = () => [...byId("methods-text").querySelectorAll("p, li")].map((node) => node.textContent);
  copyOnClick(byId("copy-methods"), () => paragraphs().join("\n\n"));
  copyOnClick(byId("copy-link"), currentAddress);
  for (const section of document.querySelectorAll("main section[id]")) {
    const control = html("button", { type: "button", class: "tool copy-place" }, "Copy link");
    section.prepend(control);
    copyOnClick(control, () => currentAddress(section.id));
  }
}
