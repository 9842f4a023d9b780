"""The files of Space Ranger and Cell Ranger. A run of `count` is one section, and a run of `aggr` several."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading, unpacked
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings, RawSection
from spotatlas.inputs.platforms.spaceranger_files import Layout, locate, locate_cells, of_library
from spotatlas.inputs.platforms.spaceranger_positions import read_positions
from spotatlas.inputs.platforms.tenx_matrices import aggregated_libraries, open_tenx
from spotatlas.inputs.platforms.unread import refuse_other_instruments
from spotatlas.inputs.sections.images import image_from_file
from spotatlas.inputs.sections.placement import add_image
from spotatlas.inputs.tables.aggregation import read_libraries

_GRID = ["array_row", "array_col"]


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    if not isinstance(settings, SpotFiles):
        return _Run(locate_cells(path), settings, stack)
    refuse_other_instruments(path)
    return _Run(locate(path, bin_um=settings.hd_bin_um, segmented=settings.segmented), settings, stack)


class _Run(Dataset):
    def __init__(self, layout: Layout, settings: FileSettings, stack: ExitStack) -> None:
        self._layout, (self._counts, barcodes) = layout, open_tenx(layout, stack)
        super().__init__(layout.matrix, settings, pd.DataFrame(index=barcodes))

    def counts(self) -> CountSlot:
        return self._counts

    def listed_sections(self, assays: dict[str, str]) -> list[RawSection]:
        layout = self._layout
        if layout.positions is None and layout.is_segmented:
            raise UserError(f"{layout.matrix} has no positions. Put the run's cell_segmentations.geojson beside it.")
        if layout.positions is None:
            raise UserError(
                f"{layout.matrix} has no positions: there is no tissue_positions file for it, beside it or in "
                "spatial/. Put the run's spatial folder there, unpacked. Single-cell data go in reference.path."
            )
        self.positions_file, positions = layout.positions, read_positions(layout.positions)
        names = pd.Series(self.obs.index, name="barcode")
        if not layout.aggregation:
            return [self._in_tissue(name, assay, names, positions) for name, assay in assays.items()]
        suffixes, sections = _suffixes(layout, names), []
        for name, assay in assays.items():
            # As in the library's own run, so that tables of spots suit both.
            own, listed = (_with_suffix_one(each, suffixes[name]) for each in (names, positions.index.to_series()))
            sections.append(self._in_tissue(name, assay, own, positions.loc[listed.index].set_axis(listed)))
            sections[-1].suffix = suffixes[name]
        self.unread = [name for name in suffixes if name not in assays]
        return sections

    def place(self, section: RawSection) -> None:
        layout = of_library(self._layout, section.name) if self._layout.aggregation else self._layout
        factors = {}
        if file := layout.scale_factors:
            with reading(file, "a JSON file of scale factors"), unpacked(file) as stream:
                factors = json.load(stream)
        files = {"lowres": layout.lowres_image, "hires": layout.hires_image}
        images = {size: (str(path), partial(image_from_file, path)) for size, path in files.items() if path}
        self.warnings += add_image(section, images, factors)

    def _in_tissue(self, name: str, assay: str, barcodes: pd.Series, positions: pd.DataFrame) -> RawSection:
        layout = self._layout
        spots = positions.reindex(barcodes).set_axis(barcodes.index).assign(barcode=barcodes)
        outside = spots["in_tissue"] == 0
        n_in_tissue = (positions["in_tissue"] == 1).sum()
        n_absent = n_in_tissue - (spots["in_tissue"] == 1).sum()
        advice = "Check that both files come from the same run."
        # Only a raw matrix has every barcode. Of any other, Space Ranger put each spot in the tissue.
        if outside.any() and (layout.kind == "filtered" or (not layout.kind and len(spots) < 0.9 * len(positions))):
            self.warnings.append(
                f"Section '{name}': {self.positions_file} puts {counted(outside.sum(), 'spot')} of the filtered matrix "
                f"outside the tissue. They are {'kept' if layout.kind else 'dropped, and listed'}. {advice}"
            )
        elif (
            not layout.is_segmented and 0.1 < n_absent / max(1, n_in_tissue) < 0.75
        ):  # a smaller sample is made on purpose
            self.warnings.append(
                f"Section '{name}': {self.positions_file} puts {counted(n_absent, 'spot')} in the tissue that "
                f"{layout.matrix.name} does not have. Unless you removed them: {advice.lower()}"
            )
        outside &= layout.kind != "filtered"
        grid = spots.loc[~outside, spots.columns.intersection(_GRID)].fillna(-1).astype(np.int64)
        section = RawSection(name, assay, spots.loc[~outside, ["barcode", "x", "y"]], grid)
        section.outside, section.has_glass = barcodes[outside], layout.kind == "raw"
        return section


def _suffixes(layout: Layout, barcodes: pd.Series) -> dict[str, str]:
    assert layout.aggregation
    suffixes = {name: f"-{row}" for row, name in enumerate(read_libraries(layout.aggregation).index, start=1)}
    found = barcodes.str.extract(r"(-\d+)$", expand=False).fillna("").unique()
    if set(found) != set(suffixes.values()):
        raise UserError(
            f"{layout.aggregation} lists {len(suffixes)} libraries, but the barcodes of {layout.matrix.name} end in "
            f"{listing(found, most=12)}. Restore the file as Space Ranger wrote it: its rows number the barcodes."
        )
    if (recorded := aggregated_libraries(layout.matrix)) != list(suffixes) and set(recorded) == set(suffixes):
        raise UserError(
            f"{layout.aggregation} has its rows in another order than {layout.matrix.name} has its libraries "
            f"({listing(recorded, most=12)}). Restore that order: the rows number the barcodes."
        )
    return suffixes


def _with_suffix_one(barcodes: pd.Series, suffix: str) -> pd.Series:
    return barcodes[barcodes.str.endswith(suffix)].str.removesuffix(suffix) + "-1"
