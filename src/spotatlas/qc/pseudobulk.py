"""Expression by section, cell type and gene, written a section at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd

from spotatlas.analysis.composition import summarise
from spotatlas.atlas.format import storage_keys
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.files import atomic

Writer = Callable[[str, list[str], np.ndarray], None]


@contextmanager
def pseudobulk_writer(path: str | Path, atlas: AtlasFile) -> Iterator[Writer]:
    """Yield a function that takes a section, its genes, and its counts by type and gene."""
    summary, var = summarise(atlas), atlas.read("var")
    obs = summary.set_axis(storage_keys(summary.columns), axis=1).rename(index=str)
    obs = obs.astype(dict.fromkeys(obs.select_dtypes(object), "category"))
    measured, n_types = pd.Index(var["signature_name"]), len(atlas.cell_types)
    first_row = {name: number * n_types for number, name in enumerate(atlas.sections)}
    with atomic(path) as partial:
        ad.AnnData(obs=obs, var=var).write_h5ad(partial)
        with h5py.File(partial, "r+", locking=False) as file:
            matrix = file.create_dataset("X", (len(obs), len(var)), np.float32)
            matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})

            def write(section: str, genes: list[str], counts: np.ndarray) -> None:
                rows = np.full((n_types, len(var)), np.nan, np.float32)  # a gene that was not measured is not absent
                rows[:, measured.get_indexer(genes)] = counts
                matrix[first_row[section] : first_row[section] + n_types] = rows

            yield write
