import { startComposition } from "composition.js";
import { startEvidence } from "evidence.js";
import { startFolds } from "folds.js";
import { startGallery } from "gallery.js";
import { startNames } from "names.js";
import { startPrinting } from "printing.js";
import { startSaving } from "saving.js";
import { startGenes } from "statistics_genes.js";
import { startTables } from "tables.js";
import { startTips } from "tips.js";
import { scrollToPlace } from "view.js";
import { startViewer, uncoverSpot } from "viewer.js";

startNames();
startTips();
const firstMaps = startViewer();
startGallery();
startComposition();
startEvidence();
startGenes();
startTables();
startFolds();
startSaving();
startPrinting();

// Their titles and legends move what lies below. After a reload, the browser itself returns to where the reader was.
await firstMaps;
if (!history.state) {
  scrollToPlace();
  uncoverSpot();
}
