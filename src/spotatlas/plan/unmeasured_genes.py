"""Leave out the shared genes that a section, a whole assay or a given signature did not measure, and holds as zeros."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.inputs.genes.names import gene_table, shown_names
from spotatlas.inputs.genes.unmeasured import FEWEST_CELLS, filled_groups, filled_note, lower_median, unmeasured
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.survey import Survey

_BROAD = 0.05  # the median type's level over the mean type's, for a gene that is no marker


def filled_genes(found: Survey, reference: ReferenceOverview, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Which of the genes `names`, and notes that say where."""
    levels, shown = reference.levels_of(names).T, shown_names(gene_table(names))
    filled, notes = np.zeros(len(names), dtype=bool), []
    for where, group, others, lacking in (*_in_signatures(reference, levels, found), *_in_sections(found, levels)):
        if lacking.any():
            filled |= lacking
            notes.append(f"{where}: {filled_note(shown[lacking], group, others)}")
    return filled, notes


def _in_signatures(
    reference: ReferenceOverview, levels: np.ndarray, found: Survey
) -> Iterator[tuple[str, str, str, np.ndarray]]:
    if reference.origin.method != "given":
        return
    # A mean's smallest step is one count in all the type's cells.
    steps = np.where(levels > 0, levels, np.inf).min(axis=1)
    counts, sizes = np.rint(levels / steps[:, None]), (1 / steps) * max(1, 2 * FEWEST_CELLS * steps.max())
    for group, members, lacking in filled_groups(counts, sizes, pd.Categorical(reference.cell_types), {}):
        # The step is only a guess, so a rare gene goes too if these types alone lack it.
        yield reference.file, group, "other types", lacking | (members == (levels == 0).T).all(axis=1)

    total, in_spots = counts.sum(axis=0), found.gene_totals
    expected = in_spots * total.sum() / max(1, in_spots[total > 0].sum())
    yield reference.file, "any type", "the sections", unmeasured(total, expected, np.where(in_spots > 0, 1e9, 0))


def _in_sections(found: Survey, levels: np.ndarray) -> Iterator[tuple[str, str, str, np.ndarray]]:
    seen, sizes = found.seen.to_numpy(), found.kept["section"].value_counts()[found.seen.index].to_numpy()
    usual, mean, total, n_spots = lower_median(levels), levels.mean(axis=0), seen.sum(axis=0), sizes @ (seen > 0)
    lacking = np.zeros(seen.shape, dtype=bool)
    for row, (own, size) in enumerate(zip(seen, sizes, strict=True)):
        elsewhere = size * (total - own) / np.maximum(1, n_spots - size * (own > 0))
        lacking[row] = unmeasured(own, elsewhere * (usual > _BROAD * mean), elsewhere)
    sections = listing(found.seen.index[lacking.any(axis=1)])
    yield f"Section {sections}", "any of its spots", "other sections", np.logical_or.reduce(lacking)

    per_level = found.kept["total"].mean() / mean.sum()
    expected, plausible = (sizes.sum() * -np.expm1(-per_level * each) for each in (usual, mean))
    sections = listing(found.seen.index)
    yield f"Section {sections}", "any of its spots", "the reference's cells", unmeasured(total, expected, plausible)
