"""A paper's study: paired, with two assays, 40 types, 12 labels, planted findings, unknown cells and a failed check."""

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem

from benchmarks import runs, scenarios
from benchmarks.studies import Layout, Study
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.files import read_json, write_json

LABELS = [f"{kind} of grade {grade}" for kind in ("stroma", "glands", "in situ", "invasive") for grade in (1, 2, 3)]
RAISED_TYPE, GROUP = "Type 01", ["Type 02", "Type 03"]
OWN_GENE = "TRANSGENE"  # only the first section has it, and the reference does not
STRIPE = 4  # the width of the stain's stripes, in the pixels of its large image


def make_sections(study):
    sections = study.sections()
    for section in sections.values():
        rank = section.obsm["truth"]["Type 04"].rank(method="first")
        section.obs["pathologist"] = pd.qcut(rank, len(LABELS), LABELS)
        section.obs["stiffness"] = np.append([np.nan] * 10, np.linspace(-2, 3, len(section) - 10))
        section.obsm["spatial"] += 100
    first = sections["S0"]
    first.obs.loc[first.obs_names[:3], "pathologist"] = np.nan
    first.var_names = [*first.var_names[:-1], OWN_GENE]
    stripes = np.broadcast_to(255 * (np.arange(2000) // STRIPE % 2)[:, None], (2000, 2000, 3)).astype(np.uint8)
    scales = {"tissue_hires_scalef": 1.6, "spot_diameter_fullres": 55}
    first.uns["spatial"] = {"section": {"images": {"hires": stripes}, "scalefactors": scales}}
    return sections


def add_unknown_cells(path):
    """Two populations, which lie at the left of the first section and the top of the second."""
    atlas = AtlasFile(path)
    obs, (x, y) = atlas.obs.copy(), atlas.coordinates.T
    shares = {
        "unknown_1": (obs["section"] == "S0") * 0.6 * (x < 400),
        "unknown_2": (obs["section"] == "S1") * 0.3 * (y < 400),
    }
    unknown = pd.DataFrame(shares).astype(np.float32)
    obs["unknown_share"] = unknown.sum(axis=1)
    obs["spot_class"] = pd.Categorical(np.resize(["singlet", "doublet", "mixed", "unsure"], len(obs)))
    second = np.array(atlas.cell_types)[atlas.values("proportions").argsort(axis=1)[:, -2]]
    obs["second_type"] = pd.Series(second, obs.index).mask(obs["spot_class"] == "singlet").astype("category")
    table = {"name": list(shares), "share": unknown.mean().to_numpy()}
    table |= {"genes": ["FABP4, PLIN1, ADIPOQ, LPL", "HBB, HBA2"], "nearest_type": ["Type 07", "Type 09"]}
    table |= {"is_lower_bound": [False, True]}
    with h5py.File(path, "r+") as file:
        write_elem(file, "obs", obs)
        write_elem(file["obsm"], "unknown", unknown)
        write_elem(file["uns/spotatlas"], "unknown_types", pd.DataFrame(table).rename(index=str))


class Paper:
    def __init__(self, folder):
        layout = Layout(sections_each=2, is_paired=True)
        study = Study(0, layout, n_types=40, n_genes=200, type_folds=(4,))
        self.sections, sheet = make_sections(study), study.sheet
        columns = {name: list(sheet[name]) for name in ("donor", "condition")} | {"assay": ["frozen", "FFPE"] * 8}
        analysis = {"compare": "condition", "donor": "donor", "paired": True, "within": "pathologist"}
        analysis |= {"groups": {"Lymphoid": GROUP}, "distance_to": LABELS[-1]}
        config = {"analysis": analysis, "report": {"columns": ["stiffness"], "genes": [OWN_GENE, "gene7"]}}
        config["spots"] = {"pitch_um": 100}
        run = runs.stages(scenarios.untrained(folder, study.tissue, self.sections, columns=columns, **config))
        self.results = run.results
        run.examine()
        add_unknown_cells(self.results / "atlas.h5ad")
        run.analyse()

        qc = read_json(self.results / "qc.json")
        failure = {"status": "fail", "reason": "'S0' holds cells that the reference lacks.", "sections": ["S0"]}
        next(check for check in qc["checks"] if check["name"] == "reference_fit").update(failure)
        write_json(self.results / "qc.json", qc)
        run.report()
        self.atlas = AtlasFile(self.results / "atlas.h5ad")

    def obs(self, section):
        return self.atlas.obs.iloc[self.atlas.rows(section)].reset_index(drop=True)
