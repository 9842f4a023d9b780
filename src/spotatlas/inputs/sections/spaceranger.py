"""Sections from Space Ranger's files: one from a run of `count`, and several from one of `aggr`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading, unpacked
from spotatlas.inputs.matrices.tenx import aggregated_libraries, open_tenx
from spotatlas.inputs.sections.images import image_from_file
from spotatlas.inputs.sections.placement import Pictures, add_image
from spotatlas.inputs.sections.positions import read_positions
from spotatlas.inputs.sections.run_files import Layout, of_library
from spotatlas.inputs.sections.source import RawSection, Source
from spotatlas.inputs.tables.aggregation import read_libraries

_GRID = ["array_row", "array_col"]


@contextmanager
def open_run(layout: Layout, assays: dict[str, str]) -> Iterator[Source]:
    """`assays` has the assay of each section to read: the run's only one, or some of its libraries."""
    with open_tenx(layout.matrix, layout.barcodes, layout.features) as (counts, barcodes):
        if layout.positions is None and layout.is_segmented:
            raise UserError(f"{layout.matrix} has no positions. Put the run's cell_segmentations.geojson beside it.")
        if layout.positions is None:
            raise UserError(
                f"{layout.matrix} has no positions: there is no tissue_positions file for it, beside it or in "
                "spatial/. Put the run's spatial folder there, unpacked. Single-cell data go in reference.path."
            )
        source = Source(layout.matrix, counts, layout.positions)
        positions = read_positions(layout.positions)
        names = pd.Series(barcodes, name="barcode")
        if not layout.aggregation:
            ((name, assay),) = assays.items()
            _add_section(source, layout, name, assay, names, positions)
        else:
            suffixes = _suffixes(layout, names)
            for name, assay in assays.items():
                # As in the library's own run, so that tables of spots suit both.
                own, listed = (_with_suffix_one(each, suffixes[name]) for each in (names, positions.index.to_series()))
                _add_section(
                    source, of_library(layout, name), name, assay, own, positions.loc[listed.index].set_axis(listed)
                )
                source.sections[-1].suffix = suffixes[name]
            source.unread = [name for name in suffixes if name not in assays]
        yield source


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


def _add_section(
    source: Source, layout: Layout, name: str, assay: str, barcodes: pd.Series, positions: pd.DataFrame
) -> None:
    spots = positions.reindex(barcodes).set_axis(barcodes.index).assign(barcode=barcodes)
    outside = spots["in_tissue"] == 0
    n_in_tissue = (positions["in_tissue"] == 1).sum()
    n_absent = n_in_tissue - (spots["in_tissue"] == 1).sum()
    advice = "Check that both files come from the same run."
    # Only a raw matrix has every barcode. Of any other, Space Ranger put each spot in the tissue.
    if outside.any() and (layout.kind == "filtered" or (not layout.kind and len(spots) < 0.9 * len(positions))):
        source.warnings.append(
            f"Section '{name}': {source.positions_file} puts {counted(outside.sum(), 'spot')} of the filtered matrix "
            f"outside the tissue. They are {'kept' if layout.kind else 'dropped, and listed'}. {advice}"
        )
    elif not layout.is_segmented and 0.1 < n_absent / max(1, n_in_tissue) < 0.75:  # a smaller sample is made on purpose
        source.warnings.append(
            f"Section '{name}': {source.positions_file} puts {counted(n_absent, 'spot')} in the tissue that "
            f"{layout.matrix.name} does not have. Unless you removed them: {advice.lower()}"
        )
    outside &= layout.kind != "filtered"
    grid = spots.loc[~outside, spots.columns.intersection(_GRID)].fillna(-1).astype(np.int64)
    section = RawSection(name, assay, spots.loc[~outside, ["barcode", "x", "y"]], grid)
    section.outside, section.has_glass = barcodes[outside], layout.kind == "raw"
    source.warnings += add_image(section, _pictures(layout))
    source.sections.append(section)


def _pictures(layout: Layout) -> Pictures:
    factors = {}
    if layout.scale_factors:
        with reading(layout.scale_factors, "a JSON file of scale factors"), unpacked(layout.scale_factors) as stream:
            factors = json.load(stream)
    files: dict[str, Path | None] = {"lowres": layout.lowres_image, "hires": layout.hires_image}
    return Pictures(
        {size: (str(path), partial(image_from_file, path)) for size, path in files.items() if path}, factors
    )
