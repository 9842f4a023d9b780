// Make the paper show what the screen can scroll to.

import { all } from "dom.js";
import { finishGallery } from "gallery.js";

const PAPER_WIDTH = 660; // pixels inside a card, on A4 or Letter

function fitTables() {
  for (const table of all("main table")) {
    table.style.width = "min-content";
    table.style.setProperty("--fit", `${Math.min(1, PAPER_WIDTH / table.offsetWidth)}`);
    table.style.width = "";
  }
}

export function startPrinting() {
  addEventListener("beforeprint", () => {
    finishGallery();
    fitTables();
  });
}
