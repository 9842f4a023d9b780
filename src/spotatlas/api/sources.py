"""Where the public functions take results from: a run's folder, its atlas.h5ad, or an AnnData in memory."""

from collections.abc import Iterable
from functools import reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy import sparse

from spotatlas.atlas.format import INTERVAL_KEYS, SUMMARIES, abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError

Results: TypeAlias = str | Path | AnnData
_OBSM = {"spatial", "proportions", "cells", "presence", "unknown", *INTERVAL_KEYS, *map(abundance_key, SUMMARIES)}


def open_results(results: Results) -> AtlasFile:
    if isinstance(results, AnnData):
        return AtlasInMemory(results)
    if not isinstance(results, str | PathLike):
        raise UserError(f"`results` is a {type(results).__name__}. Give a results folder, or an atlas as an AnnData.")
    path = Path(results).expanduser()
    atlas = AtlasFile(path / "atlas.h5ad" if path.is_dir() else path)
    return atlas if _can_be_read_in_pieces(atlas) else AtlasInMemory(read_h5ad(atlas.path), atlas.path)


def _can_be_read_in_pieces(atlas: AtlasFile) -> bool:
    """An atlas that a user has saved again may mix its sections' spots, or have embeddings."""
    is_in_order = sum(rows.stop - rows.start for rows in atlas.sections.values()) == len(atlas.obs)
    return is_in_order and _OBSM.issuperset(atlas.keys("obsm"))


def as_names(given: str | Iterable[str], argument: str) -> list[str]:
    """One name or several, each once."""
    names = list(dict.fromkeys(map(str, given))) if pd.api.types.is_list_like(given) else [str(given)]
    if not names:
        raise UserError(f"`{argument}` is empty. Give a name, or a list of names.")
    return names


class AtlasInMemory(AtlasFile):
    """What `deconvolve` returns, or an atlas that the user has read, and perhaps cut down or annotated."""

    def __init__(self, atlas: AnnData, path: Path | None = None) -> None:
        if "spotatlas" not in atlas.uns:
            raise UserError("The AnnData was not made by spotatlas. Give what spotatlas.deconvolve returned.")
        needed = {
            "obs": ("section", "barcode", "assay"),
            "obsm": ("spatial", "proportions", "cells"),
            "uns": ("spatial", "mod"),
        }
        if lost := [f"{slot}['{key}']" for slot in needed for key in needed[slot] if key not in getattr(atlas, slot)]:
            raise UserError(f"The AnnData no longer has {', '.join(lost)}. Read the atlas again.")
        if not len(atlas):
            raise UserError("The AnnData has no spots. Check the condition that you cut it down with.")
        self._atlas, self._is_saved = atlas, path is not None
        self._order = np.argsort(pd.factorize(atlas.obs["section"])[0], kind="stable")  # each section in one piece
        super().__init__(path or "the AnnData")

    def read(self, key: str) -> Any:
        slot, *inner = key.split("/")
        value = reduce(getitem, inner, getattr(self._atlas, slot))
        return value.take(self._order, axis=0) if slot in ("obs", "obsm") else value

    def keys(self, group: str) -> list[str]:
        if group == "obsm":  # without embeddings and the like that the user has added
            return [key for key, table in self._atlas.obsm.items() if isinstance(table, pd.DataFrame)]
        return list(self.read(group))

    def table(self, key: str, rows: slice = slice(None)) -> pd.DataFrame:
        return self._atlas.obsm[key].take(self._order[rows])

    def library(self, section: str) -> dict[str, Any]:
        if self.library_keys[section] not in self._atlas.uns["spatial"]:
            raise UserError(
                f"The AnnData has no uns['spatial']['{self.library_keys[section]}']. If you renamed the section in "
                "obs, rename it there too."
            )
        return super().library(section)

    def stored_file(self, section: str) -> str:
        return super().stored_file(section) if self._is_saved else ""

    def counts(self, rows: slice) -> sparse.csr_matrix | None:
        return None if self._atlas.X is None else sparse.csr_matrix(self._atlas.X[self._order[rows]])
