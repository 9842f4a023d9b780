"""Find the groups of a reference's cells, or of its types, that did not measure some genes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.messages import listing
from spotatlas.inputs.genes.unmeasured import FEWEST_GENES, at_depth, lower_median, missed, unmeasured

FEWEST_CELLS = 5
_NOT_RARE = 10  # expected detections; min.cells is usually 3
_MOST_GUESSES = 3


@dataclass(frozen=True)
class SuspectGroup:
    name: str
    members: np.ndarray
    """A mask over the classes."""
    is_study: bool = False
    """Whether the file names it as a source of cells, so that it is more than a type."""
    listed: np.ndarray | None = None
    """The genes that it holds at all, if the file says."""


@dataclass(frozen=True)
class Tallies:
    """For classes of cells, each of one type: in how many cells each gene is `seen`."""

    seen: np.ndarray
    sizes: np.ndarray
    types: np.ndarray
    type_names: pd.Index

    def by_type(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(members)
        shape = (len(self.type_names), len(members))
        adding = sparse.csr_matrix((np.ones(len(rows), np.int32), (self.types[rows], rows)), shape)
        return adding @ self.seen, adding @ self.sizes


def filled_groups(tallies: Tallies, known: Sequence[SuspectGroup] = ()) -> Iterator[tuple[SuspectGroup, np.ndarray]]:
    """Each group that did not measure some genes, and which. Beside the `known` groups, the types are tried."""
    by_type, sizes = tallies.by_type(np.ones(len(tallies.seen), dtype=bool))
    rates, names = by_type / sizes[:, None], tallies.type_names
    all_types_lack_some = len(names) > 2 and all(_lacks_some(own, by_type, rates, sizes) for own in range(len(names)))
    # The genes that only one type has, which in toy data and small panels can be many.
    n_markers = lower_median(np.array([missed(by_type.sum(0) - own, own).sum() for own in by_type]))

    def judge(group: SuspectGroup, left: np.ndarray) -> tuple[np.ndarray, int]:
        """The genes that a group lacks among those `left`, and how many of them it is sure to lack."""
        inside, n_inside = tallies.by_type(group.members)
        total, n_outside = inside.sum(axis=0), sizes - n_inside
        others = n_outside >= FEWEST_CELLS
        is_one_type = np.count_nonzero(n_inside) == 1 and not others[n_inside > 0].any()
        if not others.any() or total[left].all() or (is_one_type and all_types_lack_some and not group.is_study):
            return np.zeros_like(left), 0
        outside = (by_type - inside)[others] / n_outside[others, None]
        usual = lower_median(outside)
        # Small types miss many genes by chance, which pulls the median down.
        shared = np.maximum(usual, (outside.sum(axis=0) - outside.max(axis=0)) / max(1, len(outside) - 1))
        expected = at_depth(total, n_inside.sum() * usual) * left
        plausible = at_depth(total, n_inside[others] @ outside + n_inside[~others].sum() * shared) * left
        lacking, n_sure = unmeasured(total, expected, plausible), int(missed(total, expected).sum())
        if others.sum() == 1 and n_sure <= 3 * n_markers:
            lacking[:] = False
        if group.listed is not None:  # Seurat also leaves out of a layer the genes that are merely rare in it
            lacking |= ~group.listed & (plausible >= _NOT_RARE)
        return lacking, n_sure

    left = np.ones(by_type.shape[1], dtype=bool)
    groups = [*known, *(SuspectGroup(f"the type '{name}'", tallies.types == code) for code, name in enumerate(names))]
    verdicts = [(*judge(group, left), group) for group in groups]
    for together in _lacking_together(by_type, rates, sizes):
        guess = SuspectGroup(f"the types {listing(names[together])}", together[tallies.types])
        lacking, n_sure = judge(guess, left)
        # A lineage has markers too. And a guess may take in a small type by chance, so it must explain clearly more
        # than a column does.
        if n_sure > 3 * n_markers:
            verdicts.append((lacking, n_sure * 3 // 4, guess))
    # A study shows in every group that lies within it. The group that explains the most goes first.
    for _, _, group in sorted((each for each in verdicts if each[0].any()), key=lambda each: -each[1]):
        if (lacking := judge(group, left)[0]).any():
            left &= ~lacking
            yield group, lacking


def _lacks_some(own: int, seen: np.ndarray, rates: np.ndarray, sizes: np.ndarray) -> bool:
    if (seen[own] == 0).sum() < FEWEST_GENES:
        return False
    expected = at_depth(seen[own], sizes[own] * lower_median(np.delete(rates, own, axis=0)))
    return bool(unmeasured(seen[own], expected, expected).any())


def _lacking_together(seen: np.ndarray, rates: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """The sets of types that most often lack a gene which the others have."""
    absent = seen == 0
    elsewhere = np.where(absent, np.inf, rates).min(axis=0)
    expected = np.where(absent.all(axis=0), 0, (sizes @ absent) * np.minimum(elsewhere, 1))
    telling = (absent.sum(axis=0) > 1) & missed(np.zeros(len(expected)), expected)
    if not telling.any():
        return []
    patterns, times = np.unique(absent[:, telling], axis=1, return_counts=True)
    return list(patterns.T[np.argsort(-times, kind="stable")[:_MOST_GUESSES]])
