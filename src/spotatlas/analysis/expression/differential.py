"""Differential expression within each cell type, for every contrast."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.expression.expression_file import ExpressionFile, estimate_sections
from spotatlas.analysis.expression.gene_list import GeneList
from spotatlas.analysis.expression.gene_tests import NONE_IN_GROUP, NONE_IN_SECTION, REASONS, compare_type_genes
from spotatlas.analysis.linear_fits import FOR_POWER, join_adjusted
from spotatlas.analysis.spots import Spots
from spotatlas.analysis.thinning import confirmed
from spotatlas.core.files import writing
from spotatlas.core.threads import in_threads

COLUMNS = [
    *("column", "condition", "control", "cell_type", "gene", "log2_fold_change", "p_value", "p_adjusted"),
    *("ci_low", "ci_high", "share_of_counts", "n_condition", "n_control", "assay", *FOR_POWER),
]


class GeneResults(NamedTuple):
    tested: pd.DataFrame
    untested: pd.DataFrame  # a row for each contrast and gene; under each type's number, the reason or ""


def differential_expression(
    spots: Spots, contrasts: list[Contrast], depth: pd.Series, rate: float, scratch: Path
) -> GeneResults:
    """`depth` has the counts of each section's mean spot, and `scratch` is a folder for a temporary file."""
    if not contrasts:
        untested = pd.DataFrame(columns=[*KEYS, "gene", *range(len(spots.populations.types))])
        return GeneResults(join_adjusted([], COLUMNS), untested)

    def test(chosen: list[Contrast], fractions: pd.Series | None = None) -> GeneResults:
        with writing(scratch / "expression"), tempfile.TemporaryFile(dir=scratch) as kept, h5py.File(kept, "w") as file:
            return compare_genes(estimate_sections(file, spots, _sections_in(chosen), fractions), chosen)

    def thinned(contrast: Contrast, fractions: pd.Series) -> pd.DataFrame:
        return test([contrast], fractions).tested

    tested, untested = test(contrasts)
    return GeneResults(confirmed(tested, contrasts, depth, rate, thinned, ["cell_type", "gene"]), untested)


def without_zero_genes(spots: Spots, contrasts: list[Contrast], results: GeneResults) -> Spots:
    """The spots, to be solved again without the genes that have no count in a group or a section.

    If those were filled with zeros, the types that they mark seem to have fallen there.
    """
    reasons = results.untested[list(range(len(spots.populations.types)))]
    names = results.untested["gene"][reasons.isin([NONE_IN_GROUP, NONE_IN_SECTION]).any(axis=1)]
    if names.empty:
        return spots
    genes = GeneList.of(map(spots.genes, _sections_in(contrasts)))
    zeros, thinner = np.flatnonzero(pd.Index(genes.names).isin(names)), spots.thinner
    ignored = {
        section: np.intersect1d(columns, np.flatnonzero(np.isin(genes.places(spots.genes(section)), zeros)))
        for section, columns in thinner.columns.items()
    }
    return replace(spots, thinner=replace(thinner, ignored=ignored))


def _sections_in(contrasts: list[Contrast]) -> list[str]:
    return list(dict.fromkeys(name for contrast in contrasts for name in contrast.used.index))


def compare_genes(expression: ExpressionFile, contrasts: list[Contrast]) -> GeneResults:
    tests, untested = [], []
    for contrast in contrasts:
        tables, codes = zip(*_each_type(expression, contrast), strict=True)
        tests += [(contrast, table) for table in tables]
        reasons = {number: pd.Categorical.from_codes(own, REASONS) for number, own in enumerate(codes)}
        names = pd.DataFrame({**contrast.keys, "gene": expression.genes})
        untested.append(names.join(pd.DataFrame(reasons))[np.any(codes, axis=0)])
    return GeneResults(join_adjusted(tests, COLUMNS), pd.concat(untested, ignore_index=True))


def _each_type(expression: ExpressionFile, whole: Contrast) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    def test(number: int) -> tuple[pd.DataFrame, np.ndarray]:
        contrast = contrasts[number]
        if contrast.refusal:
            return pd.DataFrame(), np.full(len(expression.genes), REASONS.index("too few cells"))
        table, reasons = compare_type_genes(contrast, expression.read(number, contrast.used.index))
        sizes = {"n_condition": contrast.sizes[0], "n_control": contrast.sizes[1]}
        return table.assign(
            gene=expression.genes[list(table.index)], cell_type=expression.types[number], **sizes
        ), reasons

    numbers = range(len(expression.types))
    contrasts = [whole.among(expression.sections_with(number).intersection(whole.used.index)) for number in numbers]
    return in_threads(test, numbers)
