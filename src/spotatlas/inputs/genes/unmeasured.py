"""Tell genes that were not measured, and then filled with zeros, from genes that are not expressed.

Where a gene is usually seen, a group of cells or spots in which it is rare has it 0, 1, 2 or a few times, about equally
often. Filled genes show as a heap at exactly 0.
"""

from collections.abc import Collection

import numpy as np

from spotatlas.core.messages import counted, listing

_SURE = 20  # expected detections, at which none is no accident
_FAIRLY_SURE = 8  # for groups so small that hardly any gene reaches the above
_GENES_JUDGED = 100
_FEW = 5
FEWEST_GENES = 10
_HEAP = 15  # times as many genes at 0 as at each small number
_SMALLEST_SHARE = 0.01  # above the genes of the Y chromosome
_BROAD = 0.05  # the median type's level over the mean type's


def lower_median(values: np.ndarray) -> np.ndarray:
    """Over the first axis. It is zero for a marker that only one of two or more types has."""
    return np.quantile(values, 0.5, axis=0, method="lower")


def at_depth(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`expected` detections, lowered for a group that was sequenced less deeply."""
    both = (seen > 0) & (expected >= _FEW)
    return expected * min(1, np.median(seen[both] / expected[both])) if both.any() else 0 * expected


def _sure_from(expected: np.ndarray) -> float:
    rank = min(_GENES_JUDGED, len(expected) // 4) + 1
    return float(np.clip(np.partition(expected, -rank)[-rank], _FAIRLY_SURE, _SURE)) if len(expected) else _SURE


def missed(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (seen == 0) & (expected >= _sure_from(expected))


def unmeasured(seen: np.ndarray, expected: np.ndarray, plausible: np.ndarray) -> np.ndarray:
    """Which genes one group did not measure, from the number of its cells or spots that each is `seen` in.

    `expected` must be low for markers, which a group may truly lack: it decides whether any gene was filled. If so,
    `plausible` decides which.
    """
    sure, few = expected >= (limit := _sure_from(expected)), int(_FEW * limit / _SURE)
    n_missed, n_rare = missed(seen, expected).sum(), (sure & (seen > 0) & (seen <= few)).sum()
    if n_missed < max(FEWEST_GENES, _SMALLEST_SHARE * sure.sum(), _HEAP * n_rare / few):
        return np.zeros(len(seen), dtype=bool)
    # From here on, filling explains a zero better than chance does.
    odds = (sure.sum() - n_missed + 1) / n_missed
    return (seen == 0) & (np.maximum(expected, plausible) >= max(1, np.log(odds)))


def lacking_in_sections(seen: np.ndarray, sizes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Sections x genes: which a section did not measure, by the other sections.

    `seen` has the spots with each gene, or -1 where a section does not list it. `levels` is types x genes.
    """
    is_broad = lower_median(levels) > _BROAD * levels.mean(axis=0)  # a section may truly lack a type's markers
    total, n_spots = seen.clip(0).sum(axis=0), sizes @ (seen > 0)
    lacking = np.zeros(seen.shape, dtype=bool)
    for row, (own, size) in enumerate(zip(seen, sizes, strict=True)):
        elsewhere = at_depth(own, size * (total - own) / np.maximum(1, n_spots - size * (own > 0)) * (own >= 0))
        lacking[row] = unmeasured(own, elsewhere * is_broad, elsewhere)
    return lacking


def filled_note(genes: Collection[str], group: str, others: str) -> str:
    return (
        f"left out {counted(len(genes), 'gene')} ({listing(genes, most=3)}) with no count at all in {group}, although "
        f"{others} have them. They seem not to have been measured there, and to have been filled with zeros, as by an "
        "outer join. If the zeros are real, set genes.drop_unmeasured: false."
    )


def blank_note(genes: Collection[str]) -> str:
    return (
        f"left out {counted(len(genes), 'gene')} ({listing(genes, most=3)}) that some rows did not measure: they hold "
        "NaN there, as after an outer join."
    )
