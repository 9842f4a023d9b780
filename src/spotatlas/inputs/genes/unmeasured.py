"""Tell genes that were not measured, and then filled with zeros, from genes that are not expressed.

An outer join's zeros hit the best-expressed genes as often as any. Real zeros thin out towards them.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from spotatlas.core.messages import counted, listing

FEWEST_GENES, FEWEST_CELLS = 10, 5
_SURE = 8  # expected detections, at which none is hardly an accident
_TOP, _JUDGED = 100, 500  # of the best-expressed genes
_MOST_GUESSES = 3


def lower_median(values: np.ndarray) -> np.ndarray:
    """Over the first axis. It is zero for a marker that only one of two or more types has."""
    return np.quantile(values, 0.5, axis=0, method="lower")


def unmeasured(seen: np.ndarray, usual: np.ndarray, plausible: np.ndarray, fewest: int = FEWEST_GENES) -> np.ndarray:
    """Find the genes that a group of cells or spots did not measure.

    Parameters
    ----------
    seen
        For each gene, in how many of the group it is seen.
    usual
        How many would be expected from other data. It decides whether any gene was filled, and so must be low for
        markers, which a group may truly lack.
    plausible
        The same with markers. If genes were filled, it decides which.
    fewest
        The fewest well-expressed genes that count as a join.

    Returns
    -------
    A mask over the genes.
    """
    both = (seen > 0) & (usual >= _SURE)
    depth = min(1, np.median(seen[both] / usual[both])) if both.any() else 0
    best = seen[np.argsort(-usual, kind="stable")[: np.count_nonzero(depth * usual >= _SURE)]]
    zeros = (best == 0).astype(int) - (best == 1)  # where chance leaves genes with none, it leaves others with one
    top = zeros[: min(_TOP, len(best) // 2)]
    is_join = zeros.sum() >= fewest and top.sum() >= 3 and top.mean() >= zeros[:_JUDGED].mean() / 2
    return is_join & (seen == 0) & (depth * np.maximum(usual, plausible) >= 1)


def filled_groups(
    seen: np.ndarray, sizes: np.ndarray, types: pd.Categorical, groups: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Find the parts of a reference that did not measure some genes.

    Parameters
    ----------
    seen
        Classes of cells x genes: in how many cells the gene is seen.
    sizes, types
        Each class's number of cells, and its type.
    groups
        Named masks over the classes, to try. The types are tried too, and those that often lack the same genes.

    Yields
    ------
    A group's name and mask, and a mask of the genes that it lacks.
    """
    names, of_type = types.categories, (types.codes == np.arange(len(types.categories))[:, None]).astype(np.float32)
    seen = seen.astype(np.float32)
    by_type, n_cells = of_type @ seen, of_type @ sizes
    is_absent = by_type == 0
    # The genes that a type usually has to itself, which in a small panel can be many.
    n_markers = lower_median(((by_type >= _SURE) & (is_absent.sum(axis=0) == len(names) - 1)).sum(axis=1))

    def lacking_in(members: np.ndarray) -> np.ndarray:
        inside, n_inside = of_type[:, members] @ seen[members], of_type @ (sizes * members)
        if not (others := n_cells - n_inside >= FEWEST_CELLS).any():
            return np.zeros(seen.shape[1], dtype=bool)
        rates = (by_type - inside)[others] / (n_cells - n_inside)[others, None]
        # Of a type that no other cells have, all that is known is what the types have in common.
        common = (rates.sum(axis=0) - rates.max(axis=0)) / max(1, len(rates) - 1)
        plausible = n_inside[others] @ rates + n_inside[~others].sum() * common
        fewest = FEWEST_GENES if n_inside[others].any() else max(FEWEST_GENES, 3 * n_markers)
        return unmeasured(inside.sum(axis=0), n_inside.sum() * lower_median(rates), plausible, fewest)

    is_telling = (is_absent.sum(axis=0) > 1) & (np.where(is_absent, np.inf, by_type).min(axis=0) >= _SURE)
    patterns, times = np.unique(is_absent[:, is_telling & ~is_absent.all(axis=0)], axis=1, return_counts=True)
    groups = dict(groups)
    for together in [*np.eye(len(names), dtype=bool), *patterns.T[np.argsort(-times)[:_MOST_GUESSES]]]:
        groups[f"the type{'s' * bool(together.sum() > 1)} {listing(names[together])}"] = together[types.codes]
    found = {name: lacking_in(members) for name, members in groups.items()}
    # A study shows in every group that lies within it. The largest such group goes first, and explains the others.
    left = np.ones(seen.shape[1], dtype=bool)
    for name in sorted(found, key=lambda name: -sizes[groups[name]].sum()):
        if (found[name] & left).sum() >= FEWEST_GENES:
            yield name, groups[name], found[name] & left
            left &= ~found[name]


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
