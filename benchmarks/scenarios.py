"""Sound and deliberately spoiled inputs. Each scenario plans one run in a folder."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import runs
from benchmarks.measures import DATA
from spotatlas.cli.simulate import Tissue, make_reference, make_section, make_tissue

CELLS_PER_SPOT = {
    "seqfish_cortex": 11,
    "lymph_node": 30,
    "breast_36_sections": 30,
    "visium_fetal_colon": 10,
    "st_pancreatic_cancer": 30,
    "slideseq_cerebellum": 2,
    "muscle_signatures": 5,
}
SPOILS = ("sound", "30 steps", "missing type", "duplicated type", "noise section")


def cluster_means(reference: ad.AnnData) -> pd.DataFrame:
    members = pd.get_dummies(reference.obs["cell_type"], dtype=float)
    means = reference.X.T @ (members / members.sum()).to_numpy()
    return pd.DataFrame(means, reference.var_names, members.columns.astype(str))


def simulation(seed: int = 0) -> tuple[Tissue, dict[str, ad.AnnData], str]:
    """A tissue, three of its sections, and its most abundant type."""
    tissue = make_tissue(600, 6, seed=seed)
    sections = {f"S{i}": make_section(tissue, 100, seed=10 * seed + i, counts_per_spot=2000) for i in (1, 2, 3)}
    return tissue, sections, sum(section.obsm["truth"].sum() for section in sections.values()).idxmax()


def simulated(folder: Path, spoil: str, *, seed: int = 0, **config: Any) -> Path:
    tissue, sections, abundant = simulation(seed)
    reference = make_reference(tissue, 100, seed=seed)
    if spoil == "duplicated type":  # one population under two labels, as over-clustering leaves it
        labels = reference.obs["cell_type"].astype(str)
        reference.obs["cell_type"] = labels.mask((labels == abundant) & (np.arange(len(labels)) % 4 < 2), "Twin")
    signatures = cluster_means(reference)
    if spoil == "missing type":
        signatures = signatures.drop(columns=abundant)
    if spoil == "noise section":  # the right depth and gene totals, but every gene is shuffled over the spots
        counts = np.random.default_rng(seed).permuted(sections["S3"].X.toarray(), axis=0)
        sections["S3"].X = sparse.csr_matrix(counts)
    if spoil == "30 steps":
        config["mapping"] = {"priors": "cell2location", "max_steps": 30}
    runs.plan(folder, runs.write_sheet(folder, sections.items()), signatures, **config)
    return folder


def extended(folder: Path, finished: Path, *, is_shifted: bool) -> Path:
    """The sound run in `finished`, and a new section. A shifted one detects each gene differently."""
    tissue, sections, _ = simulation()
    if is_shifted:
        tissue = replace(tissue, platform=np.random.default_rng(0).permutation(tissue.platform))
    sections["new"] = make_section(tissue, 100, seed=99, counts_per_spot=2000)
    mapping = {"extend": str(finished / "results/atlas.h5ad")}
    runs.plan(folder, runs.write_sheet(folder, sections.items()), runs.load(finished).signatures, mapping=mapping)
    return folder


def untrained(
    folder: Path,
    tissue: Tissue,
    sections: dict[str, ad.AnnData],
    *,
    columns: dict[str, Any] | None = None,
    **config: Any,
) -> Path:
    """A merged atlas that holds the simulation's truth."""
    config["mapping"] = {"priors": "cell2location", **config.get("mapping", {})}  # whose posterior `fill_in` writes
    runs.plan(folder, runs.write_sheet(folder, sections.items(), **columns or {}), tissue.signatures, **config)
    truth = {name: section.obsm["truth"] for name, section in sections.items()}
    return runs.fill_in(folder, truth, pd.Series(tissue.platform, tissue.signatures.index))


def hd_section(tissue: Tissue, n_bins: int) -> ad.AnnData:
    """Square bins of 8 micrometres with Visium HD's barcodes, and no image."""
    section = make_section(tissue, n_bins, counts_per_spot=200)
    row, column = np.divmod(np.arange(n_bins), int(np.ceil(n_bins**0.5)))
    section.obs_names = [f"s_008um_{y:05d}_{x:05d}-1" for y, x in zip(row, column, strict=True)]
    section.obsm["spatial"] = 29.2 * np.column_stack([column, row])
    del section.uns["spatial"]
    return section


def real(folder: Path, name: str, *, without: Iterable[str] = (), most_genes: int | None = None) -> Path:
    signatures = cluster_means(ad.read_h5ad(DATA / name / "reference.h5ad")).drop(columns=list(without))
    signatures = signatures[signatures.sum(axis=1) > 0]
    if most_genes:
        signatures = signatures.loc[signatures.var(axis=1).nlargest(most_genes).index]
    runs.plan(folder, DATA / name / "spatial.h5ad", signatures, mapping={"cells_per_spot": CELLS_PER_SPOT[name]})
    return folder


def public(folder: Path, name: str, *, priors: str = "tuned", without: Iterable[str] = (), **config: Any) -> Path:
    """A data set as a user would run it: with all its genes, and from the reference's cells if it has them."""
    cells, samples = DATA / name / "reference.h5ad", DATA / name / "spatial.h5ad"
    folder.mkdir(parents=True, exist_ok=True)
    if cells.exists():
        config["reference"] = {"path": str(cells), "exclude_types": list(without)}
    else:
        config["reference"] = {"signatures": str(folder / "given.csv")}
        pd.read_csv(DATA / name / "signatures.csv", index_col=0).drop(columns=list(without)).to_csv(
            folder / "given.csv"
        )
    if name == "muscle_signatures":
        samples = folder / "samples.csv"
        samples.write_text(f"section,path\nmuscle,{DATA / 'formats/sr1_muscle_prefixed'}\n")
    config["mapping"] = {"cells_per_spot": CELLS_PER_SPOT[name], "priors": priors}
    runs.plan_config(folder, config | {"samples": str(samples)})
    return folder
