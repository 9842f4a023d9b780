"""Leave out the shared genes that a section, a whole assay or a given signature did not measure, and holds as zeros."""

from collections.abc import Iterator

import numpy as np

from spotatlas.core.messages import listing
from spotatlas.inputs.genes.names import gene_table, shown_names
from spotatlas.inputs.genes.unmeasured import at_depth, filled_note, lower_median, unmeasured, unmeasured_by_type
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.survey import Survey


def filled_genes(found: Survey, reference: ReferenceOverview, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Which of the genes `names`, and notes that say where."""
    levels, shown = reference.levels_of(names), shown_names(gene_table(names))
    filled, notes = np.zeros(len(names), dtype=bool), []
    for where, group, others, lacking in (*_in_signatures(reference, levels), *_in_sections(found, levels)):
        if lacking.any():
            filled |= lacking
            notes.append(f"{where}: {filled_note(shown[lacking], group, others)}")
    return filled, notes


def _in_signatures(reference: ReferenceOverview, levels: np.ndarray) -> Iterator[tuple[str, str, str, np.ndarray]]:
    if reference.origin.method != "given":
        return
    # A mean's smallest step is one count in all the type's cells.
    sizes = 1 / np.where(levels > 0, levels, np.inf).min(axis=0)
    lacking = unmeasured_by_type(np.rint(levels * sizes).T, levels.T, sizes)
    if not (affected := lacking.any(axis=1)).all():
        types = listing(np.array(reference.cell_types)[affected])
        yield reference.file, f"the type {types}", "most other types", np.logical_or.reduce(lacking)


def _in_sections(found: Survey, levels: np.ndarray) -> Iterator[tuple[str, str, str, np.ndarray]]:
    seen, sizes = found.seen.to_numpy(), found.kept["section"].value_counts()[found.seen.index].to_numpy()
    usual, mean = lower_median(levels.T), levels.mean(axis=1)
    is_broad = usual > 0.05 * mean  # a section may truly lack a type, and with it the type's markers
    total, n_spots = seen.sum(axis=0), sum(size * (own > 0) for own, size in zip(seen, sizes, strict=True))
    lacking = np.zeros(seen.shape, dtype=bool)
    for row, (own, size) in enumerate(zip(seen, sizes, strict=True)):
        elsewhere = at_depth(own, size * (total - own) / np.maximum(1, n_spots - size * (own > 0)))
        lacking[row] = unmeasured(own, elsewhere * is_broad, elsewhere)
    sections = listing(found.seen.index[lacking.any(axis=1)])
    yield f"Section {sections}", "any of its spots", "other sections", np.logical_or.reduce(lacking)

    per_level = found.kept["total"].mean() / mean.sum()
    expected, plausible = (at_depth(total, sizes.sum() * -np.expm1(-per_level * each)) for each in (usual, mean))
    sections = listing(found.seen.index)
    yield f"Section {sections}", "any of its spots", "the reference's cells", unmeasured(total, expected, plausible)
