"""Simulated inputs. Each is written once, under build/."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy import sparse

from benchmarks.harness import WORK
from spotatlas.core.files import atomic
from spotatlas.inputs.tables.signature_table import write_signatures


def _signatures(rng: np.random.Generator, n_genes: int, n_types: int) -> pd.DataFrame:
    levels = np.exp(rng.normal(-2, 1.6, (n_genes, 1)) + rng.normal(0, 0.7, (n_genes, n_types)))
    levels *= np.where(rng.random(levels.shape) < 0.01, 10, 1)
    return pd.DataFrame(levels, [f"G{i}" for i in range(n_genes)], [f"type{i}" for i in range(n_types)])


def _write(path: Path, counts: sparse.csr_matrix, genes: pd.Index, obs: dict[str, Any], **obsm: np.ndarray) -> None:
    names = [f"b{i:07d}" for i in range(counts.shape[0])]
    obsm["spatial"] = np.column_stack(np.divmod(np.arange(len(names)), int(len(names) ** 0.5))) * 100.0
    with atomic(path) as partial:
        AnnData(counts, pd.DataFrame(obs, names), pd.DataFrame(index=genes), obsm=obsm).write_h5ad(partial)


def _config(folder: Path, samples: str) -> dict[str, Any]:
    return {"samples": str(folder / samples), "reference": {"signatures": str(folder / "signatures.csv")}}


def read_truth(config: dict[str, Any]) -> pd.DataFrame:
    """Of the data sets that are one file."""
    spots = read_h5ad(config["samples"], backed="r")
    return pd.DataFrame(spots.obsm["truth"], spots.obs_names).add_prefix("type")


def hard_sections(n_sections: int, n_spots: int = 4000, n_genes: int = 12_000, n_types: int = 30) -> dict[str, Any]:
    """Overdispersed counts, 8,000 a spot, of similar types, with the truth in obsm. Returns config keys."""
    folder, total = WORK / f"hard-{n_sections}-{n_spots}-{n_genes}-{n_types}", n_sections * n_spots
    if not (folder / "spatial.h5ad").exists():
        rng = np.random.default_rng(0)
        signatures = _signatures(rng, n_genes, n_types)
        mixtures = rng.dirichlet(np.full(8, 0.3), total) @ rng.dirichlet(np.full(n_types, 0.2), 8)
        truth = rng.gamma(mixtures * 40 + 1e-3, 0.2)
        expression, depth = signatures.to_numpy().T * rng.gamma(4, 1 / 4, n_genes), rng.gamma(20, 1 / 20, (total, 1))
        depth *= 8000 / (truth.mean(0) @ expression).sum()
        means = ((truth[i : i + 2000] @ expression + 0.01) * depth[i : i + 2000] for i in range(0, total, 2000))
        blocks = [sparse.csr_matrix(rng.poisson(rng.gamma(10, mean / 10)).astype(np.float32)) for mean in means]
        write_signatures(signatures, folder / "signatures.csv")
        obs = {"section": [f"S{spot // n_spots}" for spot in range(total)]}
        _write(folder / "spatial.h5ad", sparse.vstack(blocks, "csr"), signatures.index, obs, truth=truth)
    return _config(folder, "spatial.h5ad")


def _scattered(rng: np.random.Generator, profile: np.ndarray, n_rows: int, counts_per_row: int) -> sparse.csr_matrix:
    """Poisson rows with one profile, at a cost that follows the counts and not rows x genes."""
    genes = np.repeat(np.arange(len(profile)), rng.poisson(profile / profile.sum() * n_rows * counts_per_row))
    places = rng.integers(n_rows, size=len(genes)), genes
    return sparse.csr_matrix((np.ones(len(genes), np.int32), places), (n_rows, len(profile)))


def many_sections(n_sections: int, n_spots: int, n_genes: int = 12_000, n_types: int = 30) -> dict[str, Any]:
    """About 10% dense, in two conditions. Returns config keys."""
    folder = WORK / f"many-{n_sections}-{n_spots}-{n_genes}-{n_types}"
    if not (folder / "samples.tsv").exists():
        rng = np.random.default_rng(0)
        signatures = _signatures(rng, n_genes, n_types)
        write_signatures(signatures, folder / "signatures.csv")
        niches = rng.dirichlet(np.full(n_types, 0.2), 5) @ signatures.to_numpy().T
        sheet = pd.DataFrame({"section": [f"S{i}" for i in range(n_sections)]})
        sheet = sheet.assign(path=f"{folder}/" + sheet["section"] + ".h5ad", condition=sheet.index % 2)
        for path in sheet["path"]:
            blocks = [_scattered(rng, niche, n_spots // len(niches), n_genes * 15 // 100) for niche in niches]
            _write(Path(path), sparse.vstack(blocks, "csr"), signatures.index, {})
        sheet.to_csv(folder / "samples.tsv", sep="\t", index=False)
    return _config(folder, "samples.tsv")


def large_reference(n_cells: int, n_genes: int, n_types: int, n_batches: int) -> Path:
    path = WORK / f"reference-{n_cells}-{n_genes}-{n_types}-{n_batches}.h5ad"
    if not path.exists():
        rng, size = np.random.default_rng(0), n_cells // (n_types * n_batches)
        signatures = _signatures(rng, n_genes, n_types)
        groups = pd.MultiIndex.from_product([signatures.columns, range(n_batches)], names=["cell_type", "batch"])
        blocks = [_scattered(rng, signatures[name].to_numpy(), size, 1500 + 50 * batch) for name, batch in groups]
        obs = groups.repeat(size).to_frame().astype(str).to_dict("list")
        _write(path, sparse.vstack(blocks, "csr"), signatures.index, obs)
    return path


def hd_bins(n_bins: int, n_genes: int = 12_000, n_types: int = 30, counts_per_bin: int = 140) -> dict[str, Any]:
    """One section, 1% non-zero. A bin holds parts of two cells, whose types are in obsm. Returns config keys."""
    folder = WORK / f"hd-{n_bins}-{n_genes}-{n_types}-{counts_per_bin}"
    if not (folder / "spatial.h5ad").exists():
        rng, bins = np.random.default_rng(0), np.arange(n_bins)
        signatures = _signatures(rng, n_genes, n_types)
        niches, niche = rng.dirichlet(np.full(n_types, 0.2), 8).cumsum(axis=1), bins * 8 // n_bins
        truth, first = np.zeros((n_bins, n_types), np.float32), rng.beta(3, 1, n_bins)
        for share in (first, 1 - first):
            truth[bins, (rng.random((n_bins, 1)) > niches[niche, :-1]).sum(axis=1)] += share
        expression = signatures.to_numpy().T * rng.gamma(4, 1 / 4, n_genes)
        means = truth * expression.sum(axis=1) * rng.gamma(5, 1, (n_bins, 1))
        by_type = rng.poisson(means * counts_per_bin / means.sum(axis=1).mean()).T
        rows = np.concatenate([np.repeat(bins.astype(np.int32), own) for own in by_type])
        genes = [rng.permutation(_repeated(rng, row, own.sum())) for row, own in zip(expression, by_type, strict=True)]
        counts = sparse.csr_matrix((np.ones(len(rows), np.int32), (rows, np.concatenate(genes))), (n_bins, n_genes))
        write_signatures(signatures, folder / "signatures.csv")
        _write(folder / "spatial.h5ad", counts, signatures.index, {"section": "HD"}, truth=truth)
    return _config(folder, "spatial.h5ad")


def _repeated(rng: np.random.Generator, profile: np.ndarray, n_counts: int) -> np.ndarray:
    return np.repeat(np.arange(len(profile), dtype=np.int32), rng.multinomial(n_counts, profile / profile.sum()))
