// The names of types and sections: marked where a check flags them, and linked to their maps.

import { sectionNamed, typeNamed } from "atlas.js";
import { html, svg } from "dom.js";
import { go, parse, scrollToPlace, view } from "view.js";

const MARK = "\u00a0\u26a0\ufe0e";

export const markedText = ({ name, flags }) => (flags.length ? name + MARK : name);

function marks({ flags }, make = html, tag = "span") {
  const tip = `Flagged by: ${flags.map((flag) => flag.title).join("; ")}`;
  return flags.length ? [make(tag, { class: "flag", "data-tip": tip }, MARK)] : [];
}

export const marked = (named) => [named.name, ...marks(named)];

const mapLink = (changes) => `#${new URLSearchParams({ ...changes, at: "maps" })}`;
const toType = (name) => mapLink({ map: `type:${name}` });
const toSection = (name) => mapLink({ section: name });

export const typeLink = (type) => html("a", { href: toType(type.name), class: "name" }, ...marked(type));
export const sectionLink = (section) => html("a", { href: toSection(section.name), class: "name" }, ...marked(section));

// The templates tag names with `data-type` and `data-section`.
function dress(node) {
  const { type, section } = node.dataset;
  const named = type === undefined ? sectionNamed(section) : typeNamed(type);
  if (!named) return;
  const isDrawn = node instanceof SVGElement;
  const holder = isDrawn ? (node.matches("text, tspan") ? node : node.querySelector("text")) : (node.cells?.[0] ?? node);
  if (!holder) return;
  holder.append(...(isDrawn ? marks(named, svg, "tspan") : marks(named)));
  if (holder.closest("a, summary, button") || holder.querySelector("a")) return;
  const href = type === undefined ? toSection(section) : toType(type);
  holder.append((isDrawn ? svg : html)("a", { href, class: "name" }, ...holder.childNodes));
}

// A link changes only what it names, and leaves the rest of the view as it is.
function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const changes = parse(link.getAttribute("href"));
  const isElsewhere = "section" in changes && changes.section !== view.section;
  go({ ...(isElsewhere && { zoom: "" }), ...changes });
  if (!link.closest("#viewer") || changes.at !== "maps") scrollToPlace();
}

export function startNames() {
  document.querySelectorAll("[data-type], [data-section]").forEach(dress);
  document.addEventListener("click", follow);
}
