"""Choose the one of an AnnData's matrices that holds the raw counts."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from spotatlas.config import Reference, SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.matrices.count_scan import CountScan, are_counts, cure, describe
from spotatlas.inputs.matrices.tiles import DenseMatrix, Matrix, SparseMatrix

_VELOCITY_LAYERS = ("spliced", "unspliced", "ambiguous")


def choose_slot(path: Path, slots: Mapping[str, SparseMatrix | DenseMatrix], settings: Reference | SpotFiles) -> str:
    """The slot that `layer` names, or else the one that holds counts."""
    if not slots:
        raise UserError(f"{path} holds no matrix, or one with no rows or no genes. Save it with its counts.")
    if layer := settings.layer:
        for slot in (f"layers['{layer}']", layer, {"x": "X", ".raw": "raw", "raw.x": "raw"}.get(layer.lower(), "")):
            if slot in slots:
                return slot
        raise UserError(
            f"{path} has no slot '{layer}'. Set {settings.heading}.layer to one of {listing(map(_setting, slots))}, "
            "or leave it out."
        )

    samples = {slot: matrix.sample() for slot, matrix in slots.items() if _setting(slot) not in _VELOCITY_LAYERS}
    # The full pass judges NaN, which may stand for genes that were not measured.
    samples = {slot: values[~np.isnan(values)] for slot, values in samples.items() if not np.isnan(values).all()}
    if not samples:
        return "X" if "X" in slots else next(iter(slots))
    wrong = {slot: values[~are_counts(values)] for slot, values in samples.items()}
    if not (found := [slot for slot in samples if not len(wrong[slot])]):
        found = [slot for slot in samples if wrong[slot].min() > 0 and _can_be_rounded(slots[slot], settings)]
        if not (found and settings.round_counts):
            # Partly counts: the full pass will say which batches or sections are not.
            if partly := [slot for slot in samples if len(wrong[slot]) < 0.9 * len(samples[slot])]:
                return partly[0]
            holdings = "; ".join(f"{slot} holds {describe(values)}" for slot, values in wrong.items())
            raise UserError(f"{path}: no slot holds counts. {holdings}. {cure(settings, offer_rounding=bool(found))}")

    first, *others = found
    for other in others:
        if slots[first].shape != slots[other].shape or not (
            np.array_equal(samples[first], samples[other])
            or np.array_equal(_margins(slots[first]), _margins(slots[other]))
        ):
            raise UserError(
                f"{path}: {first} and {other} both look like counts, but they differ. Set {settings.heading}.layer to "
                f"the one with the raw counts: {listing(map(_setting, found))}."
            )
    return first


def _can_be_rounded(matrix: Matrix, settings: Reference | SpotFiles) -> bool:
    scan = CountScan(matrix, settings)
    deque(scan.tiles(), maxlen=0)
    return not scan.beyond_rounding(np.arange(matrix.shape[0]))


def _setting(slot: str) -> str:
    return slot.removeprefix("layers['").removesuffix("']")


def _margins(matrix: Matrix) -> np.ndarray:
    rows, columns = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    for tile in matrix.tiles():
        rows[tile.rows] += tile.values @ np.ones(len(columns))
        columns += tile.values.T @ np.ones(tile.values.shape[0])
    return np.concatenate([rows, columns])
