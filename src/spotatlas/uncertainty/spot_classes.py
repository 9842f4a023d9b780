"""A spot's leading types, and how many types it holds: what bins and segmented cells are usually asked."""

import numpy as np
import pandas as pd

CLASSES = ("singlet", "doublet", "mixed", "unsure")
_NEARLY_ALL, _MOST = 0.8, 0.5


def spot_classes(
    proportions: np.ndarray, low: np.ndarray, high: np.ndarray, known: np.ndarray, types: list[str]
) -> dict[str, pd.Categorical]:
    """`known` is the share of each spot that belongs to the types at all."""
    spots, main = np.arange(len(proportions)), proportions.argmax(axis=1)
    second = np.where(np.arange(len(types)) == main[:, None], -1, proportions).argmax(axis=1)
    first, pair = proportions[spots, main], proportions[spots, main] + proportions[spots, second]
    is_second_there = low[spots, second] > 0.01
    rules = [
        (first * known >= _NEARLY_ALL) & (low[spots, main] * known >= _MOST),
        (pair * known >= _NEARLY_ALL) & is_second_there,
        (pair < _NEARLY_ALL) & (high[spots, main] < _NEARLY_ALL) & (known >= _MOST),
    ]
    return {
        "main_type": pd.Categorical.from_codes(main, types),
        "second_type": pd.Categorical.from_codes(second, types),
        "spot_class": pd.Categorical.from_codes(np.select(rules, range(3), 3), CLASSES),
    }
