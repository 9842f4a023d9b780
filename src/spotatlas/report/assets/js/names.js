// The names of types and sections: marked where a check flags them, and linked to their maps.

import { atlas, sectionNamed, typeNamed } from "atlas.js";
import { byId, html, svg } from "dom.js";
import { fragment, go, parse, scrollToPlace, view } from "view.js";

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
  const isUnknown = /^unknown/.test(type) && !typeNamed(type) && atlas.maps.others.some(({ key }) => key === type);
  const named = isUnknown ? { flags: [] } : type === undefined ? sectionNamed(section) : typeNamed(type);
  if (!named) return;
  const isDrawn = node instanceof SVGElement;
  const holder = isDrawn ? (node.matches("text, tspan") ? node : node.querySelector("text")) : (node.cells?.[0] ?? node);
  if (!holder) return;
  holder.append(...(isDrawn ? marks(named, svg, "tspan") : marks(named)));
  if (holder.closest("a, summary, button") || holder.querySelector("a")) return;
  const href = isUnknown ? mapLink({ map: type }) : type === undefined ? toSection(section) : toType(type);
  holder.append((isDrawn ? svg : html)("a", { href, class: "name" }, ...holder.childNodes));
}

// A link changes only what it names, and leaves the rest of the view as it is.
function changesOf(link) {
  const changes = parse((link.dataset.changes ??= link.getAttribute("href")));
  const isElsewhere = "section" in changes && changes.section !== view.section;
  return { ...(isElsewhere && { zoom: "" }), ...changes };
}

// A new tab knows nothing of this one's view, so the link's address must hold all of it.
export function aim(link) {
  if (link?.getAttribute("href").includes("=")) link.setAttribute("href", `#${fragment({ ...view, ...changesOf(link) })}`);
}

const linkOf = (event) => event.target.closest?.("a[href^='#']");

function follow(event) {
  const link = linkOf(event);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [changes, isInViewer] = [changesOf(link), link.closest("#viewer")];
  go(changes);
  if (isInViewer && changes.at === "maps") byId("first-map").querySelector("canvas").focus({ preventScroll: true });
  else scrollToPlace();
}

export function startNames() {
  document.querySelectorAll("[data-type], [data-section]").forEach(dress);
  document.addEventListener("click", follow);
  for (const kind of ["pointerdown", "focusin", "contextmenu"]) document.addEventListener(kind, (event) => aim(linkOf(event)));
}
