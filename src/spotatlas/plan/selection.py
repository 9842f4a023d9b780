"""The spots and genes that the plan chose, and the counts behind them."""

import json
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.core.files import atomic
from spotatlas.core.reading import reading_back
from spotatlas.store.sections import SectionCounts, SectionStore


@dataclass(frozen=True)
class Selection:
    spots: pd.DataFrame
    """In the atlas's order: `section`, `barcode`, `row` (in the store), `assay`, `total` and `checksum` (of its
    counts), `nuclei` (NaN if not counted), `chunk`, and `seam_chunk`: the chunk that fits it a second time, or ""."""
    dropped: pd.DataFrame
    """`section`, `barcode` and `reason`."""
    genes: dict[str, list[str]]
    """For each assay, row names of signatures.csv."""
    columns: dict[str, np.ndarray]
    """For each section, where the store has those genes."""

    def fitted_in(self, chunk: str, *, with_seam: bool = True) -> pd.DataFrame:
        """The spots of a training job, in the order of its results."""
        return self.spots[(self.spots["chunk"] == chunk) | (with_seam & (self.spots["seam_chunk"] == chunk))]

    def spot_weight(self, chunk: str, chunks: list[str]) -> float:
        """How many spots of `chunks` there are for each of this one."""
        return float(self.spots["chunk"].isin(chunks).sum() / (self.spots["chunk"] == chunk).sum())

    def sections_in(self, chunk: str, *, with_seam: bool = True) -> list[str]:
        """The sections of a training job, in the order of its results."""
        return list(self.fitted_in(chunk, with_seam=with_seam)["section"].unique())

    def counts(self, store: SectionStore, spots: pd.DataFrame) -> dict[str, SectionCounts]:
        """The counts of some rows of `spots`, section by section."""
        rows = spots.groupby("section", sort=False, observed=True)["row"]
        return {name: store[name].counts(self.columns[name], own.to_numpy()) for name, own in rows}

    def save(self, path: str | Path) -> None:
        tables = [np.frombuffer(table.to_parquet(index=False), np.uint8) for table in (self.spots, self.dropped)]
        names = np.frombuffer(json.dumps([self.genes, list(self.columns)]).encode(), np.uint8)
        with atomic(path) as partial:
            np.savez(partial, *tables, names, *self.columns.values())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_back(path), Path(path).open("rb") as stream, np.load(stream) as stored:
            spots, dropped, names, *columns = stored.values()
        genes, sections = json.loads(names.tobytes())
        tables = (pd.read_parquet(BytesIO(table.tobytes())) for table in (spots, dropped))
        return cls(next(tables), next(tables), genes, dict(zip(sections, columns, strict=True)))
