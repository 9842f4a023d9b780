// Which sections and layers the view stands for. What this report lacks is replaced by something that it has.

import { sectionNamed, sections } from "atlas.js";
import { measuresOf, OTHER_LAYERS, STAIN, typeOf } from "layers.js";
import { DEFAULTS, view } from "view.js";

const isMap = (key) => OTHER_LAYERS.has(key) || Boolean(typeOf(key));

export function firstChoice() {
  const map = isMap(view.map) ? view.map : DEFAULTS.map;
  const type = typeOf(map);
  const measures = type ? measuresOf(type) : new Map();
  const as = measures.has(view.as) ? view.as : DEFAULTS.as;
  const section = sectionNamed(view.section) ?? sections[0];
  return { map, type, measures, as, section, layer: measures.get(as) ?? OTHER_LAYERS.get(map) };
}

// Its layer is undefined if there is to be no second map.
export function secondChoice(first) {
  const section = sectionNamed(view.other) ?? first.section;
  const layerOf = (key) => {
    if (key === "same") return first.layer;
    if (key === "stain") return section.hasStain ? STAIN : undefined;
    if (!typeOf(key)) return first.measures.get(key) ?? OTHER_LAYERS.get(key);
    const measures = measuresOf(typeOf(key));
    return measures.get(first.as) ?? measures.get(DEFAULTS.as);
  };
  const spares = section === first.section ? ["uncertainty", "stain", first.map === "dominant" ? "total" : "dominant"] : ["same"];
  const beside = view.beside === "none" ? "none" : [view.beside, ...spares].find(layerOf);
  return { beside, section, type: typeOf(beside), layer: layerOf(beside) };
}

// What a link from another run's report names in vain.
export function unknownNames() {
  const unknownSections = [view.section, view.other].filter((name) => name && !sectionNamed(name));
  return [...(isMap(view.map) ? [] : [view.map.replace(/^type:/, "")]), ...unknownSections];
}
