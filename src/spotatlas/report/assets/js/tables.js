// Sort a table by any column. Its `data-order` names the key of the view that holds the column: "3", or "-3" for falling.

import { button } from "dom.js";
import { go, view, watch } from "view.js";

function compare(a, b, sign) {
  if (!("value" in a.dataset)) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const [first, second] = [a, b].map((cell) => parseFloat(cell.dataset.value));
  return Number(Number.isNaN(first)) - Number(Number.isNaN(second)) || sign * (first - second) || 0; // what was not measured comes last
}

function makeSortable(table) {
  const [key, heads, worstFirst] = [table.dataset.order, [...table.tHead.rows[0].cells], [...table.tBodies[0].rows]];
  const card = table.closest(".card");
  heads.forEach((head, i) => {
    const next = () => ({ [`${i + 1}`]: `-${i + 1}`, [`-${i + 1}`]: "" })[view[key]] ?? `${i + 1}`;
    head.replaceChildren(button(head.textContent, () => go({ [key]: next(), at: card.id })));
  });
  watch([key], () => {
    const [column, sign] = [Math.abs(Number(view[key])) - 1, Math.sign(Number(view[key]))];
    heads.forEach((head, i) => head.setAttribute("aria-sort", i !== column ? "none" : sign > 0 ? "ascending" : "descending"));
    for (const words of card.querySelectorAll(".worst-first")) words.hidden = Boolean(heads[column]);
    const rows = heads[column] ? [...worstFirst].sort((a, b) => compare(a.cells[column], b.cells[column], sign)) : worstFirst;
    table.tBodies[0].append(...rows);
    table.parentElement.scrollTop = 0;
  });
}

export const startTables = () => document.querySelectorAll("table[data-order]").forEach(makeSortable);
