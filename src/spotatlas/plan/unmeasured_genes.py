"""Leave out the shared genes that a section, a whole assay or a given signature did not measure, and holds as zeros."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.inputs.genes.filled_groups import FEWEST_CELLS, Tallies, filled_groups
from spotatlas.inputs.genes.names import gene_table, shown_names
from spotatlas.inputs.genes.unmeasured import at_depth, filled_note, lacking_in_sections, lower_median, unmeasured
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.survey import Survey


def filled_genes(found: Survey, reference: ReferenceOverview, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Which of the genes `names`, and notes that say where."""
    levels, shown = reference.levels_of(names), shown_names(gene_table(names))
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
    steps = np.where(levels > 0, levels, np.inf).min(axis=0)
    counts, sizes = np.rint(levels / steps).T, (1 / steps) * max(1, 2 * FEWEST_CELLS * steps.max())
    for group, lacking in filled_groups(Tallies(counts, sizes, np.arange(len(sizes)), pd.Index(reference.cell_types))):
        # The step is only a guess, so a rare gene goes too if these types alone lack it.
        alike = ((levels == 0) == (levels[lacking] == 0).all(axis=0)).all(axis=1)
        yield reference.file, group.name, "other types", lacking | alike

    total, in_spots = counts.sum(axis=0), found.gene_totals
    expected = at_depth(total, in_spots * total.sum() / max(1, in_spots[total > 0].sum()))
    yield reference.file, "any type", "the sections", unmeasured(total, expected, np.where(in_spots > 0, np.inf, 0))


def _in_sections(found: Survey, levels: np.ndarray) -> Iterator[tuple[str, str, str, np.ndarray]]:
    seen, sizes = found.seen.to_numpy(), found.kept["section"].value_counts()[found.seen.index].to_numpy()
    lacking = lacking_in_sections(seen, sizes, levels.T)
    sections = listing(found.seen.index[lacking.any(axis=1)])
    yield f"Section {sections}", "any of its spots", "other sections", np.logical_or.reduce(lacking)

    usual, mean, total = lower_median(levels.T), levels.mean(axis=1), seen.sum(axis=0)
    per_level = found.kept["total"].mean() / mean.sum()
    expected, plausible = (at_depth(total, sizes.sum() * -np.expm1(-per_level * each)) for each in (usual, mean))
    sections = listing(found.seen.index)
    yield f"Section {sections}", "any of its spots", "the reference's cells", unmeasured(total, expected, plausible)
