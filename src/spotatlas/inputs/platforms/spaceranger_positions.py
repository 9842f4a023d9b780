"""Where the spots lie, from Space Ranger's table of positions or its outlines of cells."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.numbers import MISSING
from spotatlas.core.reading import reading, require, unpacked

_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


def read_positions(path: Path) -> pd.DataFrame:
    """`in_tissue`, `x` and `y` by barcode, and for spots on a grid also `array_row` and `array_col`."""
    table = _centres(path) if ".geojson" in path.name.lower() else _grid(path)
    if table.index.has_duplicates:
        raise UserError(
            f"{path} lists a barcode more than once ({listing(table.index[table.index.duplicated()])}). Use the "
            "positions file of this one section."
        )
    return table


def _grid(path: Path) -> pd.DataFrame:
    with reading(path, "a Space Ranger positions file"):
        if ".parquet" in path.name.lower():
            with unpacked(path) as stream:
                table = pd.read_parquet(stream, columns=_COLUMNS)
        else:
            table = pd.read_csv(path, header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
            first = table.iloc[0].str.strip().str.lower()
            if set(_COLUMNS) <= set(first):
                table = table.set_axis(first, axis="columns")[_COLUMNS]
            require(table.shape[1] == len(_COLUMNS), f"it needs the comma-separated columns {', '.join(_COLUMNS)}")
            has_header = pd.to_numeric(first, errors="coerce").isna().all()
            table = table.set_axis(_COLUMNS, axis="columns").iloc[int(has_header) :]
        text = table.set_index("barcode")
        table = text.apply(pd.to_numeric, errors="coerce").astype(float)
        words = [cell for cell in text.to_numpy()[table.isna()] if str(cell).lower() not in MISSING]
        require(not words, f"{listing(words, most=1)} is not a number")
    return table.rename(columns={"pxl_col_in_fullres": "x", "pxl_row_in_fullres": "y"})


def _centres(path: Path) -> pd.DataFrame:
    with reading(path, "Space Ranger's cell_segmentations.geojson"), unpacked(path) as stream:
        # Each outline is reduced as it is parsed: a million of them, as lists, would take gigabytes.
        found = json.load(stream, object_hook=_reduced)
        cells = found.get("features") if isinstance(found, dict) else None
        require(isinstance(cells, list) and all(isinstance(cell, tuple) for cell in cells), "it lists no outlines")
    return pd.DataFrame(cells, columns=["barcode", "x", "y"]).set_index("barcode").assign(in_tissue=1.0)


def _reduced(node: dict[str, Any]) -> Any:
    if "geometry" not in node:
        return node
    about, shape = node.get("properties"), node["geometry"] or {}
    require(isinstance(about, dict) and "cell_id" in about and isinstance(shape, dict), "an outline has no cell_id")
    name = str(node["properties"]["cell_id"]).removesuffix(".0")
    barcode = f"cellid_{name:0>9}-1" if name.isdigit() else name
    polygons = shape.get("coordinates", []) if shape.get("type") == "MultiPolygon" else [shape.get("coordinates")]
    try:
        return barcode, *_centroid([polygon[0] for polygon in polygons if polygon])
    except (TypeError, ValueError, KeyError):
        require(False, f"the outline of cell {name} is not a polygon")


def _centroid(rings: list[list[list[float]]]) -> tuple[float, float]:
    """Of the area. The mean of the corners would lean towards a jagged side."""
    if not any(rings):
        return np.nan, np.nan
    total = moment_x = moment_y = 0.0
    for ring in rings:
        area = along_x = along_y = 0.0
        for (x, y), (next_x, next_y) in zip(ring, [*ring[1:], *ring[:1]], strict=True):
            cross = x * next_y - next_x * y
            area, along_x, along_y = area + cross, along_x + (x + next_x) * cross, along_y + (y + next_y) * cross
        sign = 1 if area > 0 else -1
        total, moment_x, moment_y = total + sign * area, moment_x + sign * along_x, moment_y + sign * along_y
    if total < 1e-3:
        return tuple(np.concatenate(rings).mean(axis=0))
    return moment_x / (3 * total), moment_y / (3 * total)
