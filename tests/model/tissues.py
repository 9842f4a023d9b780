"""Small tissues whose cells are known, and their fit under the default priors."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import runs, truth
from spotatlas.atlas.reader import AtlasFile

MARKERS = 30  # of each type: the first genes are the first type's, and so on


def signatures(n_types=4, n_genes=600, markers=MARKERS):
    rng = np.random.default_rng(0)
    levels = rng.lognormal(-1, 1, (n_genes, 1)) * rng.lognormal(0, 0.5, (n_genes, n_types))
    levels[np.arange(n_genes)[:, None] // markers == np.arange(n_types)] *= 10
    return pd.DataFrame(levels, [f"GENE{i}" for i in range(n_genes)], [f"Type {i + 1:02d}" for i in range(n_types)])


def niches(n_spots, n_types=4, *, seed=0, cells_per_spot=8):
    """Whole cells, of which most in a spot are of the type that lives in its stripe of the section."""
    rng = np.random.default_rng([seed, 3])
    home = np.eye(n_types)[np.arange(n_spots) * n_types // n_spots]
    mixtures = 0.3 * home + 0.7 * rng.dirichlet(np.full(n_types, 0.4), n_spots)
    return rng.multinomial(1 + rng.poisson(cells_per_spot - 1, n_spots), mixtures)


def section(levels, cells, *, depth=0.5, seed=0, leak=0):
    """`leak` is the share of every spot's RNA that spreads over the whole section."""
    rng, means = np.random.default_rng([seed, 1]), depth * cells @ levels.to_numpy().T
    counts = rng.poisson((1 - leak) * means + leak * means.mean(axis=0))
    obs = pd.DataFrame(index=[f"spot{i:05d}" for i in range(len(cells))])
    made = ad.AnnData(sparse.csr_matrix(counts.astype(np.int32)), obs, levels[[]])
    made.obsm["spatial"] = 100.0 * np.column_stack(np.divmod(np.arange(len(cells)), int(len(cells) ** 0.5)))
    made.obsm["truth"] = pd.DataFrame(cells, obs.index, levels.columns)
    return made


def reference(levels, n_cells, *, seed=0, batch="only"):
    """`n_cells` has a number for each type."""
    rng, kind = np.random.default_rng([seed, 2]), np.repeat(np.arange(len(n_cells)), n_cells)
    means = levels.to_numpy().T[kind] * rng.lognormal(0, 0.25, (len(kind), 1))
    obs = pd.DataFrame({"cell_type": levels.columns[kind], "batch": batch}, [f"{batch}{i}" for i in range(len(kind))])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rng.gamma(4, means / 4)).astype(np.int32)), obs, levels[[]])


def plan(folder, sections, given, *, columns=None, **config):
    """`given` is a table of signatures, or cells."""
    sheet = runs.write_sheet(folder, sections.items(), **columns or {})
    if isinstance(given, pd.DataFrame):
        return runs.plan(folder, sheet, given, **config)
    given.write_h5ad(folder / "cells.h5ad")
    config["reference"] = {"path": str(folder / "cells.h5ad"), **config.get("reference", {})}
    config["mapping"] = {"cells_per_spot": 8, "device": "cpu", **config.get("mapping", {})}
    return runs.plan_config(folder, config | {"samples": str(sheet)})


def fit(folder, sections, given, **config):
    plan(folder, sections, given, **config)
    return AtlasFile(runs.fit(folder) / "results/atlas.h5ad")


def true_shares(atlas, sections):
    """Of all the tissue's types, in the atlas's rows."""
    cells = pd.concat({name: each.obsm["truth"] for name, each in sections.items()})
    cells = cells.loc[list(zip(atlas.obs["section"], atlas.obs["barcode"], strict=True))].set_axis(atlas.obs.index)
    return cells.div(cells.sum(axis=1), axis=0)


def error(atlas, sections):
    return truth.rmse(atlas.table("proportions"), true_shares(atlas, sections))
