// What the page knows when it opens. report/overview.py and report/maps.py write it.

export const atlas = JSON.parse(document.getElementById("data").textContent);

export const sections = atlas.sections.map((section, number) => ({
  ...section,
  ...atlas.maps.spots.frames[number],
  number,
  hasStain: atlas.hasStain[number],
}));

export const meanOver = (some, read) => some.reduce((sum, each) => sum + read(each), 0) / some.length;

// A group, which is a sum of types, is mapped as a type is.
export const typesAndGroups = atlas.types.map((type, number) => {
  const about = atlas.maps.types[number];
  const shareOf = (section) => about.proportion.means[section.number];
  return { ...type, ...about, number, shareOf, markers: atlas.maps.markers[number] ?? [], share: meanOver(sections, shareOf) };
});
export const types = typesAndGroups.filter((type) => !type.isGroup);
export const groups = typesAndGroups.filter((type) => type.isGroup);

export const commonestFirst = [...types].sort((a, b) => b.share - a.share);
export const sectionNamed = (name) => sections.find((section) => section.name === name);
export const typeNamed = (name) => typesAndGroups.find((type) => type.name === name);

export function groupBy(some, keyOf) {
  const groups = new Map();
  for (const each of some) groups.set(keyOf(each), [...(groups.get(keyOf(each)) ?? []), each]);
  return groups;
}

// A Map from each value of a column of the sample sheet to its sections. Without a column, one group that has no name.
export const groupSections = (column) => groupBy(sections, (section) => section.values[atlas.columns.indexOf(column)]);
