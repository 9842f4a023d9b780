"""Four small sections with awkward names, as results that needed no training."""

from dataclasses import replace

from benchmarks import runs, scenarios
from spotatlas.cli.simulate import make_section, make_tissue

NAMES = ["section1", "section10", "a_section1", "left/right"]  # the first is contained in the next two
TISSUE = make_tissue(600, 4)
TISSUE = replace(TISSUE, signatures=TISSUE.signatures.rename(columns={"Type 04": "T/NK"}))
SECTIONS = {name: make_section(TISSUE, 36, seed=seed) for seed, name in enumerate(NAMES)}


def without_images(sections):
    bare = {name: section.copy() for name, section in sections.items()}
    for section in bare.values():
        del section.uns["spatial"]
    return bare


def examined(folder, sections, **columns):
    """With what the Python functions read."""
    columns = {"condition": ["a", "b", "a", "b"], **columns}
    chunking = {"max_spots": 80, "globals": "independent"}
    runs.judge(scenarios.untrained(folder, TISSUE, sections, columns=columns, chunking=chunking))
    return folder / "results"


def finished(folder, sections, **columns):
    """With the tables too."""
    results = examined(folder, sections, **columns)
    runs.stages(folder).analyse()
    runs.stages(folder).export_tables()
    return results
