"""Spell many numbers as printf does. Arrow has only the shortest spelling, so they are rounded first."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DIGITS = 7
FORMAT = f"%.{DIGITS}g"
_POWERS = np.array([float(10**power) for power in range(23)])  # the ones that a double holds exactly
_SUFFIXES = pa.array([f"e{DIGITS - 1 - decimals:+03}" for decimals in range(len(_POWERS))])
_MOST_DECIMALS = DIGITS + 3  # printf gives a smaller number an exponent
_NEAR_TIE = 0.5 - 1e-6


def spell_numbers(values: np.ndarray) -> pa.Array:
    """`FORMAT % value` for each double, and null for NaN."""
    with np.errstate(all="ignore"):
        size = np.abs(values)
        decimals = np.nan_to_num(DIGITS - 1 - np.floor(np.log10(size))).clip(0, len(_POWERS) - 1).astype(np.intp)
        scaled = size * _POWERS[decimals]
        digits = np.rint(scaled)
        is_sure = (scaled >= _POWERS[DIGITS - 1]) & (digits < _POWERS[DIGITS]) & (np.abs(scaled - digits) < _NEAR_TIE)
    has_exponent = is_sure & (decimals > _MOST_DECIMALS)
    rounded = np.copysign(digits, values) / _POWERS[np.where(has_exponent, DIGITS - 1, decimals)]
    text = pa.array(rounded, from_pandas=True).cast(pa.string())
    if has_exponent.any():
        suffixes = _SUFFIXES.take(decimals[has_exponent])
        text = pc.replace_with_mask(
            text, has_exponent, pc.binary_join_element_wise(text.filter(has_exponent), suffixes, "")
        )
    if (is_rare := ~is_sure & (size > 0)).any():
        text = pc.replace_with_mask(text, is_rare, pa.array([FORMAT % value for value in values[is_rare].tolist()]))
    return text
