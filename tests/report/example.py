"""A small atlas with awkward names, and what its tables say."""

from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem

from benchmarks import runs, scenarios
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.core.files import read_json, write_json

MARKUP, FORMULA, CLOSER = "<img src=x onerror=alert(1)>", "=1+1", "</script><script>alert(2)</script>"
SECTIONS, TYPES = ["plain", MARKUP, FORMULA, CLOSER, "twin"], ["Type 01", "Type 02", MARKUP, FORMULA, CLOSER]
FLAGGED_TYPE, FLAGGED_SECTION = "Type 02", FORMULA
MARK = "\u00a0\u26a0\ufe0e"
SIZES = [64, 64, 100, 36, 36]


def make_sections(tissue):
    sections = {name: make_section(tissue, SIZES[seed], seed=seed) for seed, name in enumerate(SECTIONS)}
    # An image that is black only under the first spots.
    library = sections["plain"].uns["spatial"]["section"]
    image = library["images"]["lowres"] = np.full((300, 400, 3), 255, np.uint8)
    for x, y in (sections["plain"].obsm["spatial"][:5] * library["scalefactors"]["tissue_lowres_scalef"]).astype(int):
        image[y - 4 : y + 4, x - 4 : x + 4] = 0
    del sections[CLOSER].uns["spatial"]
    return sections


def set_intervals(path):
    """Wide ones, so that all three kinds of presence occur."""
    shares = AtlasFile(path).table("proportions")
    low, high = 0.6 * shares, 1 - (1 - shares) ** 1.5
    presence = (low >= 0.05).astype(np.int8) - (high < 0.05).astype(np.int8)
    with h5py.File(path, "r+") as file:
        for key, table in {"proportions_low": low, "proportions_high": high, "presence": presence}.items():
            write_elem(file["obsm"], key, table)


class Example:
    def __init__(self, folder):
        tissue = make_tissue(600, len(TYPES))
        tissue = replace(tissue, signatures=tissue.signatures.set_axis(TYPES, axis=1).rename(index={"GENE0": MARKUP}))
        self.sections = make_sections(tissue)
        columns = {MARKUP: [FORMULA, CLOSER, FORMULA, CLOSER, FORMULA], "donor": [*"abcda"]}
        config = {"chunking": {"max_spots": 200}, "analysis": {"compare": MARKUP, "donor": "donor", "paired": False}}
        run = runs.stages(scenarios.untrained(folder, tissue, self.sections, columns=columns, **config))
        self.results = run.results
        run.examine()
        run.analyse()

        self.qc = read_json(self.results / "qc.json")
        checks = {check["name"]: check for check in self.qc["checks"]}
        reason = f"'{FLAGGED_TYPE}' is flat. '{CLOSER}' is only faint."
        checks["flat_types"] |= {"status": "warn", "reason": reason, "cell_types": [FLAGGED_TYPE]}
        checks["spot_totals"] |= {"status": "warn", "sections": [FLAGGED_SECTION]}
        checks["resources"] |= {"status": "not_measured"}
        self.qc["cell_types"][0]["marker_r"] = 0.01  # as of a type that is too rare to be judged by it
        write_json(self.results / "qc.json", self.qc)
        set_intervals(self.results / "atlas.h5ad")
        run.report()
        self.atlas = AtlasFile(self.results / "atlas.h5ad")

    def table(self, name, section=None):
        """The columns after `section` and `barcode`."""
        table = pd.read_csv(self.results / f"tables/{name}.csv").iloc[:, 2:]
        table = table.set_axis(TYPES, axis=1) if name in ("proportions", "cells") else table
        return table if section is None else table[self.atlas.rows(section)].reset_index(drop=True)

    def section_shares(self):
        """Sections x types."""
        return pd.DataFrame({name: self.table("proportions", name).mean() for name in SECTIONS}).T

    def intervals(self, section):
        return [self.atlas.values(f"proportions_{end}", self.atlas.rows(section)) for end in ("low", "high")]

    def presence(self, section):
        return np.array(["absent", "unsure", "present"])[self.atlas.values("presence", self.atlas.rows(section)) + 1]
