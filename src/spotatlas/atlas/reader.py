"""Read atlas.h5ad a piece at a time, so that one section of a large atlas costs little."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.atlas.first_release import completed
from spotatlas.atlas.format import FORMAT_VERSION, UNKNOWN_COLUMNS, FittedModel, SignatureOrigin, storage_keys
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices
from spotatlas.core.reading import reading
from spotatlas.store.sections import safe_name


class AtlasFile:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.obs: pd.DataFrame = self.read("obs")
        self.cell_types: list[str] = list(self.read("uns/spotatlas/cell_types"))
        rows = self.obs.groupby("section", observed=True).indices
        # A section's spots are consecutive.
        self.sections = {str(name): slice(own[0], own[-1] + 1) for name, own in rows.items()}

    def rows(self, section: str) -> slice:
        if section not in self.sections:
            raise UserError(f"{self.path} has no section '{section}'. {choices(section, self.sections)}")
        return self.sections[section]

    def read(self, key: str) -> Any:
        from anndata.io import read_elem  # slow to import, and the plan needs it only to extend an atlas

        with self._open() as file:
            return read_elem(file[key])

    def keys(self, group: str) -> list[str]:
        with self._open() as file:
            return list(file[group])

    def table(self, key: str, rows: slice = slice(None)) -> pd.DataFrame:
        """Some rows of a table in `obsm`."""
        with self._open() as file:
            group = file["obsm"][key]
            columns = {name: group[name][rows] for name in group.attrs["column-order"]}
        return pd.DataFrame(columns, index=self.obs.index[rows])

    def values(self, key: str, rows: slice = slice(None)) -> np.ndarray:
        return np.ascontiguousarray(self.table(key, rows))

    def counts(self, rows: slice) -> sparse.csr_matrix | None:
        """None unless the run had `output.counts`."""
        from anndata.io import sparse_dataset

        with self._open() as file:
            return sparse_dataset(file["X"])[rows] if "X" in file else None

    def library(self, section: str) -> dict[str, Any]:
        """The section's entry in `uns['spatial']`."""
        return self.read(f"uns/spatial/{self.library_keys[section]}")

    @cached_property
    def library_keys(self) -> dict[str, str]:
        return dict(zip(self.sections, storage_keys(self.sections), strict=True))

    @cached_property
    def coordinates(self) -> np.ndarray:
        return self.read("obsm/spatial")

    @cached_property
    def about(self) -> dict[str, Any]:
        return completed(self.read("uns/spotatlas"), self.obs)

    @cached_property
    def models(self) -> list[FittedModel]:
        """Oldest first."""
        return [FittedModel(**self.about["models"][key]) for key in sorted(self.about["models"], key=int)]

    def model_of(self, assay: str) -> FittedModel | None:
        """The assay's first, whose genes and priors every later section takes."""
        return next((model for model in self.models if model.assay == assay), None)

    @cached_property
    def signatures(self) -> pd.DataFrame:
        """Genes x types."""
        return pd.DataFrame(self.about["signatures"], list(self.about["signature_genes"]), self.cell_types)

    @cached_property
    def self_test(self) -> pd.DataFrame | None:
        """A row for each assay and type. None in an atlas of release 0.1.0."""
        return self.about.get("self_test")

    @cached_property
    def unknown_types(self) -> pd.DataFrame:
        """A row for each column of `obsm['unknown']`."""
        stored = self.about.get("unknown_types", pd.DataFrame(columns=UNKNOWN_COLUMNS))
        return stored.reindex(columns=UNKNOWN_COLUMNS, fill_value=True)  # `is_lower_bound` was not stored before 0.3.3

    @property
    def signature_origin(self) -> SignatureOrigin:
        return SignatureOrigin.model_validate(self.about["signature_origin"])

    @property
    def sheet_keys(self) -> dict[str, str]:
        """For each descriptive column of the sample sheet, its name in `obs`."""
        return dict(zip(self.about["sheet_columns"], self.about["sheet_keys"], strict=True))

    def stored_file(self, section: str) -> str:
        """The name of the file in the section store that this section's estimates were made from."""
        if "section_files" not in self.keys("uns/spotatlas"):  # release 0.1.0
            return safe_name(section, ".h5")
        return self.read("uns/spotatlas/section_files")[list(self.sections).index(section)]

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        cure = "Copy it again or, if it is this project's own, delete it and run again."
        with reading(self.path, "an atlas", cure), h5py.File(self.path, "r", locking=False) as file:
            if "uns/spotatlas" not in file:
                raise UserError(f"{self.path} was not made by spotatlas. Give the atlas.h5ad of a finished run.")
            if file["uns/spotatlas/format_version"][()] > FORMAT_VERSION:
                raise UserError(f"{self.path} was made by a later release of spotatlas. Upgrade spotatlas to use it.")
            yield file
