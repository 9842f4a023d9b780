"""Sections with known cell counts, and a matching reference: near cell2location's model, but not drawn from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import ndimage, sparse

from spotatlas.core.files import atomic

_NICHES = 8
_SPOT_PITCH, _SPOT_DIAMETER = 100, 55  # Visium's, in micrometres, which serve as pixels here
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Tissue:
    signatures: pd.DataFrame  # genes x types: a reference cell's mean counts
    platform: np.ndarray  # how much better the spatial assay detects each gene
    niches: np.ndarray  # niches x types: types that live together


def make_tissue(n_genes: int, n_types: int, *, seed: int = 0) -> Tissue:
    rng = np.random.default_rng(seed)
    levels = np.exp(rng.normal(-1, 1.2, (n_genes, 1)) + rng.normal(0, 0.7, (n_genes, n_types)))
    levels *= np.where(rng.random(levels.shape) < 0.02, 15, 1)  # markers
    niches = rng.dirichlet(np.full(n_types, 0.3), _NICHES)
    niches[np.arange(n_types) % _NICHES, np.arange(n_types)] += 0.3  # so that every type has a home
    genes, types = [f"GENE{i}" for i in range(n_genes)], [f"Type {i + 1:02d}" for i in range(n_types)]
    return Tissue(pd.DataFrame(levels, genes, types), rng.gamma(4, 1 / 4, n_genes), niches / niches.sum(1)[:, None])


def make_section(
    tissue: Tissue,
    n_spots: int,
    *,
    seed: int = 0,
    cells_per_spot: float = 8,
    counts_per_spot: float = 3000,
    detection_alpha: float = 20,
) -> AnnData:
    """With an image, and the true abundance in `obsm['truth']`."""
    rng = np.random.default_rng([seed, 1])
    side = int(np.ceil(np.sqrt(n_spots)))
    row, column = np.divmod(np.arange(n_spots), side)
    fields = ndimage.gaussian_filter(rng.normal(size=(side, side, _NICHES)), (side / 10, side / 10, 0))
    mixture = np.exp(2 * fields / fields.std())
    mixture /= mixture.sum(axis=2, keepdims=True)
    truth = rng.gamma(mixture[row, column] @ tissue.niches * cells_per_spot * 5 + 1e-3, 1 / 5)

    expression = tissue.signatures.to_numpy().T * tissue.platform
    scale = counts_per_spot / (cells_per_spot * expression.sum(1).mean())
    detection = rng.gamma(detection_alpha, scale / detection_alpha, (n_spots, 1))
    blocks = [
        _overdispersed((truth[rows] @ expression + 0.01) * detection[rows], rng)
        for rows in np.array_split(np.arange(n_spots), -(-n_spots // _ROWS_AT_ONCE))
    ]
    section = AnnData(sparse.vstack(blocks, "csr"), var=pd.DataFrame(index=tissue.signatures.index))
    section.obs_names = [f"spot{i:06d}" for i in range(n_spots)]
    section.obsm["spatial"] = (np.column_stack([column + 0.25 + row % 2 / 2, row + 0.5]) * _SPOT_PITCH).round()
    section.obsm["truth"] = pd.DataFrame(truth, section.obs_names, tissue.signatures.columns)
    zoom = 300 / side
    stain = ndimage.zoom(mixture @ np.linspace([235, 170, 200], [130, 70, 150], _NICHES), (zoom, zoom, 1), order=1)
    scales = {"tissue_lowres_scalef": zoom / _SPOT_PITCH, "spot_diameter_fullres": _SPOT_DIAMETER}
    section.uns["spatial"] = {"section": {"images": {"lowres": stain.astype(np.uint8)}, "scalefactors": scales}}
    return section


def make_reference(tissue: Tissue, cells_per_type: int, *, n_batches: int = 2, seed: int = 0) -> AnnData:
    rng = np.random.default_rng([seed, 2])
    batch = np.arange(cells_per_type) % n_batches
    depth = rng.gamma(30, 1 / 30, n_batches)[batch, None]
    blocks = [_overdispersed(depth * levels, rng) for levels in tissue.signatures.to_numpy().T]
    obs = pd.DataFrame({"cell_type": np.repeat(tissue.signatures.columns, cells_per_type)})
    obs["batch"] = np.tile([f"batch{number}" for number in batch], len(blocks))
    obs.index = [f"cell{i}" for i in obs.index]
    return AnnData(sparse.vstack(blocks, "csr"), obs.astype("category"), pd.DataFrame(index=tissue.signatures.index))


def _overdispersed(mean: np.ndarray, rng: np.random.Generator) -> sparse.csr_matrix:
    return sparse.csr_matrix(rng.poisson(rng.gamma(10, mean / 10)).astype(np.int32))


def write_demo(folder: Path) -> None:
    """The files that the shipped config/config.yaml and config/samples.tsv name."""
    tissue = make_tissue(1200, 8)
    files = {f"section{i}": make_section(tissue, 400, seed=i) for i in range(1, 5)}
    for name, adata in (files | {"reference": make_reference(tissue, 100)}).items():
        with atomic(folder / f"{name}.h5ad") as partial:
            adata.write_h5ad(partial)
