"""What every format gives: counts, a table of their rows, and for spots their positions and images."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.config import Reference, SpotFiles
from spotatlas.config.limits import MAX_SECTIONS
from spotatlas.config.reserved import ATLAS_COLUMNS, original_name
from spotatlas.config.sheet import DEFAULT_ASSAY
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, counted
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.store.records import Section

FileSettings = Reference | SpotFiles
_RENAMED = [column for column in ATLAS_COLUMNS if column != "nuclei"]  # nuclei.column may name that one
_COORDINATE_COLUMNS = (["pxl_col_in_fullres", "pxl_row_in_fullres"], ["imagecol", "imagerow"], ["x", "y"])


@dataclass
class RawSection(Section):
    outside: pd.Series = field(default_factory=lambda: pd.Series(dtype=object))
    """The barcodes that the file puts outside the tissue, by row of the matrix."""
    has_glass: bool = False
    """Whether the matrix is meant to cover the whole slide, so that spots outside the tissue are no loss."""
    suffix: str = "-1"
    """What its barcodes ended in, in a run of `spaceranger aggr`."""


class Dataset(ABC):
    """One open matrix of spots or cells."""

    def __init__(self, path: Path, settings: FileSettings, obs: pd.DataFrame) -> None:
        self.path, self.settings = path, settings
        self.positions_file = path
        self.obs = obs  # by barcode, with a row for each row of the counts
        self.unread: list[str] = []  # its sections that were not asked for
        self.warnings: list[str] = []

    @abstractmethod
    def counts(self) -> CountSlot: ...

    def positions(self) -> np.ndarray:
        """x and y for each row."""
        if columns := coordinate_columns(self.obs):
            return self.obs[columns].to_numpy()
        raise UserError(
            f"{self.path} has no positions for its spots. Put them in obsm['spatial'], or in the columns x and y. "
            "Single-cell data go in reference.path."
        )

    def place(self, section: RawSection) -> None:  # noqa: B027 - not every format has images
        """Give a section its image and its sizes."""

    def own_sections(self) -> pd.Series | pd.Categorical | str | None:
        """Each row's section, if the file tells without a column `section`."""
        return None

    def listed_sections(self, assays: dict[str, str]) -> list[RawSection]:
        """For the sample sheet's rows that have this path, from their names and assays."""
        return [self._section(name, assay, self._spots(), self._columns()) for name, assay in assays.items()]

    def labelled_sections(self, section_key: str, left_out: list[str]) -> list[RawSection]:
        """Those that the column `section_key` names."""
        if section_key == "section" and section_key not in self.obs and (own := self.own_sections()) is not None:
            self.obs[section_key] = own
        obs = self._columns()
        names, order = _section_names(self.path, obs, section_key)
        assays = as_text(obs["assay"]) if "assay" in obs else pd.Series(DEFAULT_ASSAY, index=obs.index)
        if assays.eq("").any() or assays.groupby(names).nunique().max() > 1:
            self.warnings.append(
                f"{self.path}: obs['assay'] does not have one value for each section, so all are fitted as one assay."
            )
            assays[:] = DEFAULT_ASSAY
        spots, obs, rows = self._spots(), obs.drop(columns=section_key), names.groupby(names).groups
        self.unread = [name for name in order if name in left_out]
        return [
            self._section(name, assays[rows[name][0]], spots.loc[rows[name]], obs.loc[rows[name]])
            for name in order
            if name not in left_out
        ]

    def _columns(self) -> pd.DataFrame:
        return self.obs.reset_index(drop=True)

    def _spots(self) -> pd.DataFrame:
        x, y = (pd.to_numeric(pd.Series(axis), errors="coerce").astype(float) for axis in self.positions().T)
        return pd.DataFrame({"barcode": self.obs.index.to_numpy(), "x": x, "y": y})

    def _section(self, name: str, assay: str, spots: pd.DataFrame, obs: pd.DataFrame) -> RawSection:
        barcodes = spots["barcode"][:0]
        if "in_tissue" in obs and (outside := as_text(obs["in_tissue"]).str.lower().isin(["0", "false"])).any():
            self.warnings.append(
                f"Section '{name}': left out {counted(outside.sum(), 'spot')} with obs['in_tissue'] = 0."
            )
            spots, obs, barcodes = spots[~outside], obs[~outside], spots["barcode"][outside]
        # The atlas has its own columns of these names. One that says the same is dropped, and another is renamed.
        ours = {"section": name, "assay": assay, "barcode": spots["barcode"]}
        same = [column for column, value in ours.items() if column in obs and as_text(obs[column]).eq(value).all()]
        obs = obs.drop(columns=same).rename(columns={column: original_name(column) for column in _RENAMED})
        return RawSection(name, assay, spots, obs.loc[:, ~obs.columns.duplicated(keep="last")], outside=barcodes)


def coordinate_columns(table: pd.DataFrame) -> list[str]:
    """Those that hold x and y, if any do."""
    return next((pair for pair in _COORDINATE_COLUMNS if set(pair) <= set(table)), [])


def _section_names(path: Path, obs: pd.DataFrame, column: str) -> tuple[pd.Series, list[str]]:
    """Each row's section, and the sections in the file's order."""
    if column not in obs:
        raise UserError(
            f"{path} has no column '{column}'. {choices(column, obs.columns)} Set section_key to the one that names "
            "the sections. If all spots are of one section, add a column with its name."
        )
    names = as_text(obs[column])
    if unnamed := int(names.eq("").sum()):
        raise UserError(
            f"{path}: obs['{column}'] is empty for {counted(unnamed, 'spot')}. Name their section, or remove them."
        )
    order = as_text(pd.Series(pd.Categorical(obs[column]).remove_unused_categories().categories)).unique().tolist()
    if len(order) > MAX_SECTIONS or len(order) == len(names) > 1:
        raise UserError(
            f"{path}: obs['{column}'] names {len(order):,} sections for {len(names):,} spots (the limit is "
            f"{MAX_SECTIONS:,} sections). Set section_key to the column that names the section."
        )
    return names, order
