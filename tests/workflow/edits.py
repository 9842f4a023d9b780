"""Every kind of edit that a user can make to a project. Each takes the project and a random generator."""

import os
import shutil
from functools import reduce

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.cli.simulate import make_reference, make_section
from tests.project import Project

SPOTS = 12
UNFITTED_GENE = "ONLY_IN_SECTIONS"


def small_project(folder, priors):
    """Four sections and a reference, with the columns that the edits name."""
    project = Project(folder, n_genes=90, n_types=4).use_reference()
    reference = make_reference(project.tissue, 24)
    reference.var_names = ["MT-CO1", *reference.var_names[1:]]
    reference.obs["coarse"] = reference.obs["cell_type"].str.replace("04", "03").astype("category")
    reference.obs["chemistry"] = pd.Categorical(np.resize(["v2", "v2", "v3"], len(reference)))
    _with_layers(reference).write_h5ad(folder / "reference.h5ad")
    for number, name in enumerate("ABCD"):
        section = make_section(project.tissue, SPOTS, seed=number)
        section.var_names = ["MT-CO1", UNFITTED_GENE, *section.var_names[2:]]
        section.obs["layer"] = pd.Categorical(np.resize(["inner", "outer", "outer"], SPOTS))
        section.obs["counted"] = np.arange(SPOTS) + 3
        project.add_section(
            name, _with_layers(section), donor=f"D{number}", condition="ab"[number // 2], age=50 + number**2
        )
    spots = pd.DataFrame({"section": "A", "barcode": [f"spot{row:06d}" for row in range(4)], "count": 7})
    spots.to_csv(folder / "nuclei.csv", index=False)
    spots[:1].to_csv(folder / "left_out.csv", index=False)
    config = {"reference": {"layer": "X"}, "spots": {"layer": "X"}, "chunking": {"memory_gb": 8, "max_spots": 30}}
    return project.configure(mapping={"priors": priors, "max_steps": 4}, **config)


def _with_layers(adata):
    adata.layers["doubled"] = adata.X * 2
    return adata


def key(name, *values, **others):
    """Set a config key to one of the values that it does not have now."""

    def edit(project, rng):
        *groups, last = name.split(".")
        now = reduce(lambda config, group: config.get(group, {}), groups, project.config).get(last)
        choices = [value for value in values if value != now] or values
        change = {last: choices[rng.integers(len(choices))]}
        project.configure(**others).configure(**reduce(lambda inner, group: {group: inner}, reversed(groups), change))

    return edit


def cell(column, *values):
    def edit(project, rng):
        row = project.rows[rng.integers(len(project.rows))]
        row[column] = rng.choice([value for value in values if value != row.get(column)]).item()
        project.write_sheet()

    return edit


def file(change, name=None):
    """Change a section, or else the named file, and save it with an older date, as `cp -p` or unzip would."""

    def edit(project, rng):
        path = project.folder / (name or project.rows[rng.integers(len(project.rows))]["path"])
        adata, before = ad.read_h5ad(path), path.stat().st_mtime
        change(adata, rng)
        adata.write_h5ad(path)
        if rng.random() < 0.5:
            os.utime(path, (before - 60, before - 60))

    return edit


def _add_counts(*steps):
    def change(adata, rng):
        counts, row = adata.X.toarray(), rng.integers(1, len(adata))
        commonest = 2 + np.argsort(-counts[row, 2:])
        counts[row, commonest[: len(steps)]] += steps
        adata.X = sparse.csr_matrix(counts)
        _with_layers(adata)

    return change


def _count_unfitted_gene(adata, rng):
    counts = adata.X.toarray()
    counts[rng.integers(len(adata)), 1] += 5
    adata.X = sparse.csr_matrix(counts)


def _move_a_spot(adata, rng):
    adata.obsm["spatial"][rng.integers(len(adata))] += 7


def _note(adata, rng):
    adata.obs["remark"] = pd.Categorical(rng.choice(["fine", "fold {left}", "torn"], len(adata)))


def _repaint(adata, rng):
    adata.uns["spatial"]["section"]["images"]["lowres"][:20] = rng.integers(256, size=3)


def _relabel(adata, rng):
    adata.obs.loc[adata.obs_names[rng.integers(48)], ["cell_type", "coarse"]] = "Type 03"


def _labels_from_a_table(project, rng):
    cells = ad.read_h5ad(project.folder / "reference.h5ad")
    _relabel(cells, rng)
    cells.obs.to_csv(project.folder / "cells.csv")
    project.configure(reference={"metadata": "cells.csv"})


def _describe_in_a_table(project, rng):
    names = [row["section"] for row in project.rows]
    table = pd.DataFrame({"section": [*names, *(f"{name} {{2}}" for name in names[-1:])]})  # also after a renaming
    table.assign(stage=rng.choice(["I", "II {a}"], len(table))).to_csv(project.folder / "clinic.csv", index=False)
    project.configure(section_table="clinic.csv")


def _move_file(project, rng):
    row = project.rows[rng.integers(len(project.rows))]
    row["path"] = (project.folder / row["path"]).rename(project.folder / f"run{{1}} {row['path']}").name
    project.write_sheet()


def _rename_section(project, _):
    project.rows[-1]["section"] += " {2}"
    project.write_sheet()


def _reverse_sheet(project, _):
    project.rows.reverse()
    project.write_sheet()


def _copy_of(name, setting):
    def edit(project, rng):
        twin = f"other-{name.rpartition('/')[2]}"
        shutil.copy(project.folder / name, project.folder / twin)
        key(setting, twin)(project, rng)

    return edit


def _lose_records_and_edit(project, rng):
    shutil.rmtree(project.folder / ".snakemake")
    key("output.counts", True, False)(project, rng)


def _assays(project, rng):
    for row in project.rows:
        row["assay"] = "FFPE" if row["section"] in "AC" else "frozen"
    key("mapping.assays", {"FFPE": {"cells_per_spot": 3, "detection_alpha": 50}})(project.write_sheet(), rng)


def _keys(values, **others):
    return {name: key(name, *choices, **others) for name, choices in values.items()}


TRAIN_NOTHING = {
    "a coordinate": file(_move_a_spot),
    "an obs value": file(_note),
    "an image": file(_repaint),
    "a count of a gene that is not fitted": file(_count_unfitted_gene),
    "a description of the reference's cells": file(_note, "reference.h5ad"),
    "a description in the sheet": cell("note", "fold {left}", "}{", "plain"),
    "a donor": cell("donor", "D7", "D8"),
    "a section's cells_per_spot": cell("cells_per_spot", 5, 12),
    "a section's path": _move_file,
    "a section's name": _rename_section,
    "section_table": _describe_in_a_table,
    "analysis.distance_to": key("analysis.distance_to", "inner", analysis={"within": "layer"}, spots={"pitch_um": 100}),
    "lost records": _lose_records_and_edit,
    "samples": _copy_of("config/samples.tsv", "samples"),
    "reference.path": _copy_of("reference.h5ad", "reference.path"),
} | _keys(
    {
        "section_key": ["slide"],
        "reference.round_counts": [True],
        "reference.min_cells": [2],
        "genes.drop_unmeasured": [False],
        "spots.min_counts": [2],
        "spots.round_counts": [True],
        "spots.hd_bin_um": [8],
        "spots.segmented": [True],
        "spots.pitch_um": [100],
        "chunking.memory_gb": [9, 10],
        "mapping.device": ["auto"],
        "mapping.pilot": [{"spots": 60, "stock": True}],
        "cluster": [{"account": "lab", "partition": "long", "max_minutes": 600}],
        "output.counts": [True, False],
        "analysis.compare": [["condition"]],
        "analysis.controls": [["b"]],
        "analysis.donor": ["section"],
        "analysis.paired": [False],
        "analysis.covariates": [["age"]],
        "analysis.within": ["layer"],
        "analysis.groups": [{"first two": ["Type 01", "Type 02"]}],
        "analysis.presence_share": [0.2],
        "analysis.niches": [3],
        "analysis.false_discovery_rate": [0.9],
        "analysis.region_resolution": [2.0],
        "analysis.colocation_factors": [3],
        "report.columns": [["age", "counted"]],
        "report.genes": [[UNFITTED_GENE]],
    }
)

MAY_TRAIN = {
    "a count": file(_add_counts(1)),
    "two counts, with the same total": file(_add_counts(-1, 1)),
    "a count of the reference": file(_add_counts(1), "reference.h5ad"),
    "a label of the reference": file(_relabel, "reference.h5ad"),
    "reference.metadata": _labels_from_a_table,
    "a section's detection_alpha": cell("detection_alpha", 5, 200),
    "the order of the sheet": _reverse_sheet,
    "mapping.assays": _assays,
    "mapping.extend": _copy_of("results/atlas.h5ad", "mapping.extend"),
    "nuclei.path": key("nuclei.path", "nuclei.csv", nuclei={"column": None}),
    "nuclei.error": key("nuclei.error", 0.1, 0.5, nuclei={"column": "counted", "path": None}),
    "nuclei.column": key("nuclei.column", "counted", nuclei={"path": None}),
    "mapping.engine": key(
        "mapping.engine", "cell2location", nuclei={"column": None, "path": None}, mapping={"priors": "cell2location"}
    ),
} | _keys(
    {
        "seed": [1, 2],
        "reference.label": ["coarse"],
        "reference.batch": ["batch"],
        "reference.covariates": [["chemistry"]],
        "reference.layer": ["doubled"],
        "reference.exclude_types": [["Type 01"]],
        "reference.rename_types": [{"Type 02": "Type 03"}],
        "reference.method": ["means", "regression"],
        "reference.signatures": ["signatures.csv"],
        "genes.exclude": [["GENE1*"]],
        "genes.drop_mitochondrial": [False],
        "genes.cell_count_cutoff": [40],
        "genes.nonz_mean_cutoff": [1.3],
        "genes.cell_percentage_cutoff2": [0.2],
        "spots.layer": ["doubled"],
        "spots.exclude": ["left_out.csv"],
        "spots.exclude_sections": [["B"]],
        "mapping.cells_per_spot": [5, 11],
        "mapping.detection_alpha": [200],
        "mapping.priors": ["tuned", "cell2location"],
        "mapping.max_steps": [5, 6],
        "chunking.max_spots": [20, 100],
        "chunking.stratify_by": [["layer"]],
        "chunking.globals": ["independent"],
    }
)

# Tested elsewhere, as this project cannot show them.
OTHER_KEYS = {
    "mapping.gpus",  # another number of ranks draws other noise, and is no reason to train again
    "nuclei.from_image",  # its sections have no nuclei in their images
}
