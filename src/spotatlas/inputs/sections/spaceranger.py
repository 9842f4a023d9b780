"""A section from Space Ranger's files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading, require, unpacked
from spotatlas.inputs.matrices.tenx import open_tenx
from spotatlas.inputs.sections.images import image_from_file, scale_factor
from spotatlas.inputs.sections.run_files import Layout
from spotatlas.inputs.sections.source import RawSection, Source

_POSITION_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


@contextmanager
def open_run(layout: Layout, *, name: str, assay: str) -> Iterator[Source]:
    with open_tenx(layout.matrix, layout.barcodes, layout.features) as (counts, barcodes):
        if layout.positions is None:
            raise UserError(
                f"{layout.matrix} has no positions: there is no tissue_positions file for it, beside it or in "
                "spatial/. Put the run's spatial folder there, unpacked. Single-cell data go in reference.path."
            )
        warnings: list[str] = []
        spots = _read_positions(layout.positions).reindex(barcodes).rename_axis("barcode").reset_index()
        outside = spots["in_tissue"] == 0
        if not layout.is_filtered:
            spots = spots[~outside]
        elif outside.any():
            warnings.append(
                f"Section '{name}': {layout.positions} puts {counted(outside.sum(), 'spot')} of the filtered matrix "
                "outside the tissue. They are kept; check that both files come from the same run."
            )
        table = spots.rename(columns={"pxl_col_in_fullres": "x", "pxl_row_in_fullres": "y"})
        grid = spots[["array_row", "array_col"]].fillna(-1).astype(np.int64)
        section = RawSection(name, assay, table[["barcode", "x", "y"]], grid)
        _add_image(section, layout, warnings)
        yield Source(layout.matrix, counts.slot, counts.matrix, counts.genes, layout.positions, [section], warnings)


def _read_positions(path: Path) -> pd.DataFrame:
    """Space Ranger's five columns of numbers, indexed by barcode."""
    with reading(path, "a Space Ranger positions file"):
        if ".parquet" in path.name.lower():
            with unpacked(path) as stream:
                table = pd.read_parquet(stream, columns=_POSITION_COLUMNS)
        else:
            table = pd.read_csv(path, header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
            first = table.iloc[0].str.strip().str.lower()
            if set(_POSITION_COLUMNS) <= set(first):
                table = table.set_axis(first, axis="columns")[_POSITION_COLUMNS]
            require(
                table.shape[1] == len(_POSITION_COLUMNS),
                f"it needs the comma-separated columns {', '.join(_POSITION_COLUMNS)}",
            )
            has_header = pd.to_numeric(first, errors="coerce").isna().all()
            table = table.set_axis(_POSITION_COLUMNS, axis="columns").iloc[int(has_header) :]
        text = table.set_index("barcode")
        table = text.apply(pd.to_numeric, errors="coerce").astype(float)
        words = text.to_numpy()[(table.isna() & text.notna() & ~text.isin(["", "nan", "NaN"])).to_numpy()]
        require(not len(words), f"{listing(words, most=1)} is not a number")
    if table.index.has_duplicates:
        raise UserError(
            f"{path} lists a barcode more than once ({listing(table.index[table.index.duplicated()])}). Use the "
            "positions file of this one section."
        )
    return table


def _add_image(section: RawSection, layout: Layout, warnings: list[str]) -> None:
    factors = {}
    if layout.scale_factors:
        with reading(layout.scale_factors, "a JSON file of scale factors"), unpacked(layout.scale_factors) as stream:
            factors = json.load(stream)
    section.spot_diameter = scale_factor(factors, "spot_diameter_fullres")
    for size, path in (("lowres", layout.lowres_image), ("hires", layout.hires_image)):
        if path and (scale := scale_factor(factors, f"tissue_{size}_scalef")):
            with reading(path, "an image"), unpacked(path) as stream:
                section.image = image_from_file(path, stream, scale)
            return
    if path := layout.lowres_image or layout.hires_image:
        warnings.append(
            f"Section '{section.name}': {path} is not shown, since no scalefactors_json.json gives its scale."
        )
