"""How far `cells` moves when two simulated sections of 100 spots are listed in the other order."""

import shutil

import anndata as ad
import pandas as pd

from benchmarks import runs
from benchmarks.harness import WORK
from spotatlas.cli.simulate import make_section, make_tissue


def mean_cells(seed: int, priors: str, order: str) -> pd.Series:
    folder, tissue = WORK / "order", make_tissue(2000, 10, seed=seed)
    shutil.rmtree(folder, ignore_errors=True)
    sheet = runs.write_sheet(folder, ((name, make_section(tissue, 100, seed=ord(name))) for name in order))
    runs.plan(folder, sheet, tissue.signatures, mapping={"priors": priors})
    atlas = ad.read_h5ad(runs.fit(folder) / "results/atlas.h5ad")
    return atlas.obsm["cells"].sum(axis=1).groupby(atlas.obs["section"].astype(str)).mean()


for priors in ("tuned", "cell2location"):
    moves = [(mean_cells(seed, priors, "BA") / mean_cells(seed, priors, "AB") - 1).abs().max() for seed in range(3)]
    print(f"{priors}: a section's mean cells move by up to {max(moves):.1%} in three tissues", flush=True)
