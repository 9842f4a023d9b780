"""RCTD or FlashDeconv, from two .h5ad files to a table of proportions. It runs in an environment without spotatlas."""

import argparse
import os
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse, stats


def flashdeconv(spots: ad.AnnData, cells: ad.AnnData, **options: float) -> pd.DataFrame:
    from flashdeconv import FlashDeconv

    members = pd.get_dummies(cells.obs["cell_type"], dtype=float)
    means = (members / members.sum()).to_numpy().T @ cells.X
    found = FlashDeconv(**options).fit_transform(spots.X, means, spots.obsm["spatial"])
    return pd.DataFrame(found, spots.obs_names, members.columns)


def read_cells(folder: Path) -> ad.AnnData:
    """Where there are only signatures, each type gets two cells that are so deep that rounding loses nothing."""
    if (folder / "reference.h5ad").exists():
        return ad.read_h5ad(folder / "reference.h5ad")
    signatures = pd.read_csv(folder / "signatures.csv", index_col=0)
    types = signatures.columns.repeat(2)
    counts = (signatures[types].T * 1e6 / signatures.sum().mean()).round().to_numpy(np.float32)
    obs = pd.DataFrame({"cell_type": types}).rename(index=str)
    return ad.AnnData(sparse.csr_matrix(counts), obs, pd.DataFrame(index=signatures.index))


def rctd(spots: ad.AnnData, cells: ad.AnnData) -> pd.DataFrame:
    """In full mode, with its filters on counts and cells off, as the panels are small."""
    from rctd import RCTDConfig, Reference, run_rctd

    reference = Reference(cells[np.asarray(cells.X.sum(axis=1)).ravel() > 0].copy(), cell_min=1, min_UMI=1)
    config = RCTDConfig(UMI_min=1, UMI_min_sigma=1, counts_MIN=1, compile=False, device="cpu")
    result = run_rctd(spots, reference, mode="full", config=config)
    return pd.DataFrame(result.weights.clip(0), spots.obs_names[result.pixel_mask], result.cell_type_names)


def build_rctd_tables(path: Path) -> None:
    """Every third of the likelihood tables that rctd-py would download.

    Each is a Poisson mixed over RCTD's noise. As a matrix product that takes a second, and by its own code minutes.
    """
    from rctd._likelihood import _ht_pdf_norm, build_x_vals, compute_q_matrix
    from rctd._sigma import SIGMA_ALL

    means, step = build_x_vals(), 0.01
    log_rates = np.arange(-30, 8, step)
    poisson = stats.poisson.pmf(np.arange(1003)[:, None], np.exp(log_rates))
    errors, tables = log_rates[:, None] - np.log(means), {}
    for sigma in {*SIGMA_ALL[::3], 100}:
        noise = _ht_pdf_norm(errors / (sigma / 100)) / (sigma / 100) * (abs(errors) <= 20)
        tables[f"Q_{sigma}"] = np.log((poisson @ noise * step).clip(1e-300))
    np.testing.assert_allclose(tables["Q_100"][:4], compute_q_matrix(1, means, 1), atol=0.02)
    np.savez(path, X_vals=means, **tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder. Tables that are there already are kept")
    parser.add_argument("data", type=Path, nargs="+", help="folders with spatial.h5ad, and cells or signatures")
    methods = {"RCTD": rctd, "FlashDeconv": partial(flashdeconv, lambda_spatial=0), "FlashDeconv_smoothed": flashdeconv}
    parser.add_argument("--methods", nargs="*", choices=methods, default=list(methods))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if "RCTD" in options.methods and "RCTD_Q_MATRICES" not in os.environ:
        os.environ["RCTD_Q_MATRICES"] = str(tables := options.out / "q_matrices.npz")
        if not tables.exists():
            build_rctd_tables(tables)
    for folder in options.data:
        both = ad.read_h5ad(folder / "spatial.h5ad"), read_cells(folder)
        genes = both[0].var_names.intersection(both[1].var_names)
        spots, cells = (each if each.var_names.equals(genes) else each[:, genes].copy() for each in both)
        for name in options.methods:
            if not (file := options.out / f"{folder.name}-{name}.h5ad").exists():
                ad.AnnData(methods[name](spots, cells).rename(columns=str)).write_h5ad(file)
