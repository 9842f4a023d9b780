// Tie a menu to one key of the view.

import { atlas, groups, types } from "atlas.js";
import { html } from "dom.js";
import { markedText } from "names.js";
import { DEFAULTS, go, view, watch } from "view.js";

export const options = (pairs) => pairs.map(([value, text]) => new Option(text, value));
export const optionGroup = (label, pairs) => html("optgroup", { label }, ...options(pairs));
const ofTypes = (some) => some.map((type) => [`type:${type.name}`, markedText(type)]);
export const typeOptions = (label) => [optionGroup(label, ofTypes(types)), ...(groups.length ? [optionGroup("Sums of types", ofTypes(groups))] : [])];
export const sheetColumns = (none) => options([["", none], ...atlas.columns.map((name) => [name, name])]);

/** @param {(value: string) => object} alongside What else changes with a value. */
export function onChoice(select, key, alongside = () => ({})) {
  const at = select.closest("[data-place], section").id;
  select.onchange = () => go({ [key]: select.value, at, ...alongside(select.value) });
}

export function menu(select, key, choices) {
  select.append(...choices);
  onChoice(select, key);
  watch([key], () => {
    select.value = view[key];
    if (select.selectedIndex < 0) select.value = DEFAULTS[key];
  });
}
