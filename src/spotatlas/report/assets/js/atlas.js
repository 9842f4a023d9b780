// What the page knows when it opens. report/overview.py and report/maps.py write it.

export const atlas = JSON.parse(document.getElementById("data").textContent);

export const sections = atlas.sections.map((section, number) => ({
  ...section,
  ...atlas.maps.spots.frames[number],
  number,
  hasStain: atlas.hasStain[number],
}));

// In any set of sections, each counts the same.
export const meanOver = (some, read) => some.reduce((sum, section) => sum + read(section), 0) / some.length;

export const types = atlas.types.map((type, number) => ({
  ...type,
  ...atlas.maps.types[number],
  number,
  markers: atlas.maps.markers[number],
  share: meanOver(sections, (section) => section.shares[number]),
}));

export const commonestFirst = [...types].sort((a, b) => b.share - a.share);
export const sectionNamed = (name) => sections.find((section) => section.name === name);
export const typeNamed = (name) => types.find((type) => type.name === name);

// A Map from each value of a column of the sample sheet to its sections. Without a column, one group that has no name.
export function groupSections(column) {
  const [place, groups] = [atlas.columns.indexOf(column), new Map()];
  for (const section of sections) {
    const value = section.values[place];
    groups.set(value, [...(groups.get(value) ?? []), section]);
  }
  return groups;
}
