// The one tooltip. It stays on the screen, and goes as soon as what it describes may have changed.

import { all, byId } from "dom.js";
import { clamp } from "numbers.js";
import { DEFAULTS, watch } from "view.js";

const [GAP, EDGE] = [14, 4];
const tip = byId("tip");

export const hideTip = () => (tip.hidden = true);

export function showTip(text, { clientX, clientY, pointerType }) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const { clientWidth, clientHeight } = document.documentElement;
  const isAbove = pointerType === "touch" || clientY + GAP + tip.offsetHeight > clientHeight - EDGE; // clear of a finger
  tip.style.left = `${clamp(clientX + GAP, EDGE, clientWidth - tip.offsetWidth - EDGE)}px`;
  tip.style.top = `${Math.max(EDGE, isAbove ? clientY - GAP - tip.offsetHeight : clientY + GAP)}px`;
}

function describe(event) {
  if (event.target.matches(".stage canvas")) return; // a map describes its own spots
  showTip(event.target.closest("[data-tip]")?.dataset.tip, event);
}

export function startTips() {
  // A browser shows its own tooltips only to a mouse.
  for (const title of document.querySelectorAll("svg title")) {
    title.parentElement.dataset.tip = title.textContent;
    title.parentElement.setAttribute("aria-label", title.textContent);
    title.remove();
  }
  for (const node of all("main [title]")) {
    node.dataset.tip = node.title;
    node.removeAttribute("title");
  }
  document.addEventListener("pointermove", describe);
  document.addEventListener("pointerdown", hideTip);
  document.addEventListener("pointerup", describe);
  document.documentElement.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
  addEventListener("scroll", hideTip, { capture: true });
  addEventListener("resize", hideTip);
  watch(Object.keys(DEFAULTS), hideTip);
}
