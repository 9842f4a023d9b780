// Keep in the view which <details> the reader has opened or closed.

import { adjust, view, watch } from "view.js";

export function startFolds() {
  const folds = [...document.querySelectorAll("details")];
  const began = folds.map((fold) => fold.open);
  const toggled = () => new Set(view.toggled.split("_").filter(Boolean).map(Number));
  const show = () => {
    const changed = toggled();
    folds.forEach((fold, i) => (fold.open = began[i] !== changed.has(i)));
  };
  folds.forEach((fold, i) => {
    fold.querySelector("summary").addEventListener("click", (event) => {
      if (/** @type {Element} */ (event.target).closest("a")) return;
      event.preventDefault();
      const changed = toggled();
      changed[fold.open === began[i] ? "add" : "delete"](i);
      fold.open = !fold.open;
      adjust({ toggled: [...changed].join("_"), at: fold.closest("[id]").id });
    });
  });
  watch(["toggled"], show);
  addEventListener("beforeprint", () => folds.forEach((fold) => (fold.open = true)));
  addEventListener("afterprint", show);
}
