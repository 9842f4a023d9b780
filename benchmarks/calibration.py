"""How often the statistics find what is not there, and miss what is.

Name the parts to run, or none for all. `fitted`, `fitted_depth`, `unknown` and `breast` train a model.
"""

import argparse
import logging
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import runs, scenarios
from benchmarks.harness import WORK
from benchmarks.studies import LAYOUTS, Layout, Study, neighbours_of, patches, ringed
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.compare import compare
from spotatlas.analysis.composition import describe_sections
from spotatlas.analysis.design import read_design
from spotatlas.analysis.expression.differential import compare_genes
from spotatlas.analysis.expression.expression_file import estimate_sections
from spotatlas.analysis.findings import Findings, run_statistics
from spotatlas.analysis.patterns import find_regions
from spotatlas.analysis.spatial.neighbours import Neighbours
from spotatlas.analysis.spatial.niches import find_niches
from spotatlas.analysis.spots import Spots
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis

GENE_STUDY = Study(0, n_genes=600, side=14, n_raised=15)
DEPTH_STUDY = Study(0, Layout(6, 6), n_types=10, n_genes=400, treated_depth=0.2, rarest=0.03)
UNKNOWN_STUDY = Study(0, Layout(5, 5), n_genes=600, side=14, type_folds=(1, 1, 1, 1, 1, 5), n_unknown=1)
LABEL_STUDY = Study(0, Layout(4, 4), n_types=8, side=14, has_labels=True)


def found(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["p_adjusted"] < 0.05]


def print_false_studies(name: str, studies: Iterable[tuple[pd.DataFrame, ...]]) -> None:
    reports = np.array([[len(found(table)) > 0 for table in tables] for tables in studies])
    types, genes, pairs = reports.mean(axis=0)
    print(
        f"{name}: of {len(reports)} studies, {types:.1%} report a type, {genes:.1%} a gene, {pairs:.1%} a pair of "
        f"neighbours, and {reports.any(axis=1).mean():.1%} anything",
        flush=True,
    )


def print_genes(name: str, studies: Iterable[tuple[Study, pd.DataFrame]]) -> None:
    n_raised = n_right = n_found = n_tested = 0
    for study, tested in studies:
        genes = found(tested)
        n_right += (genes["gene"].isin(study.raised) & (genes["cell_type"] == study.types[0])).sum()
        n_raised, n_found, n_tested = n_raised + len(study.raised), n_found + len(genes), n_tested + len(tested)
    print(
        f"{name}: {n_right} of {n_raised} raised genes found; {n_found - n_right} wrong, in {n_tested} tests",
        flush=True,
    )


def null(n_studies: int) -> None:
    for number, (name, layout) in enumerate(LAYOUTS.items()):
        studies = Study(1000 * number, layout, n_types=5, n_genes=150, side=8).repeated(n_studies)
        print_false_studies(name, ((each.composition(), each.genes().tested, each.neighbours()) for each in studies))


def tripled(n_studies: int) -> None:
    for n_donors in (4, 6):
        studies = Study(0, Layout(n_donors, n_donors), n_types=10, side=6, type_folds=(3,))
        table = pd.concat(each.composition() for each in studies.repeated(n_studies))
        rates = (table["p_adjusted"] < 0.05).groupby(table["cell_type"] == "Type 01").mean()
        print(
            f"{n_donors} donors a side: the tripled type is found in {rates[True]:.1%}, another in {rates[False]:.1%}"
        )


def depth(n_studies: int, find: Callable[[Study], Findings] = Study.findings) -> None:
    """The treated have a fifth of the depth."""
    number = max(1, n_studies // 5)
    for name, layout in {"unpaired": Layout(6, 6), "paired": Layout(6, 6, is_paired=True)}.items():
        null = map(find, replace(DEPTH_STUDY, layout=layout).repeated(number))
        tables = ((each.comparisons, each.genes.tested, each.neighbour_comparisons) for each in null)
        print_false_studies(f"a fifth of the depth, {name}", tables)
    tripled = map(find, replace(DEPTH_STUDY, type_folds=(1, 1, 1, 3)).repeated(max(1, number // 4)))
    hits = ["Type 04" in set(found(each.comparisons)["cell_type"]) for each in tripled]
    print(f"  a tripled type is found in {sum(hits)} of {len(hits)}", flush=True)


def fitted_depth(n_studies: int) -> None:
    """The same with real fits."""
    depth(n_studies, _fitted_findings)


def labels(n_studies: int) -> None:
    """Labels against each other, and trends over distance."""
    for name, study in {"8 donors": LABEL_STUDY, "3 donors": replace(LABEL_STUDY, layout=Layout(2, 1))}.items():
        reports = np.array(
            [
                [len(found(table)) > 0 for table in (each.label_comparisons(), each.distance_trends())]
                for each in study.repeated(n_studies)
            ]
        )
        pairs, trends = reports.mean(axis=0)
        print(
            f"{name}: of {n_studies} studies, {pairs:.1%} report a difference between labels, {trends:.1%} a trend "
            f"over distance, and {reports.any(axis=1).mean():.1%} either",
            flush=True,
        )
    planted = {
        "a type that is four times as dense in the tumour": ({"tumour_fold": 4}, Study.label_comparisons, "Type 01"),
        "a type that falls by a quarter every 100 micrometres": ({"gradient": 0.75}, Study.distance_trends, "Type 02"),
    }
    for name, (changes, test, wanted) in planted.items():
        types = [
            set(found(test(each))["cell_type"])
            for each in replace(LABEL_STUDY, side=24, **changes).repeated(n_studies // 4)
        ]
        n_right, n_wrong = sum(wanted in own for own in types), sum(bool(own - {wanted}) for own in types)
        print(f"{name}: found in {n_right} of {len(types)} studies, and another type in {n_wrong}", flush=True)


def genes(n_studies: int) -> None:
    cases = {
        "fourfold": GENE_STUDY,
        "fourfold, with donors that differ half as much again": replace(GENE_STUDY, gene_spread=0.3),
        "one type tripled, and no gene changed": replace(GENE_STUDY, n_raised=0, type_folds=(3,)),
    }
    for name, study in cases.items():
        print_genes(name, ((each, each.genes().tested) for each in study.repeated(max(1, n_studies // 10))))


def fitted(_: int) -> None:
    """The same with abundances from real fits, and with donors so alike that any bias would show."""
    cases = {
        "fourfold": GENE_STUDY,
        "fourfold, donors alike": replace(GENE_STUDY, seed=1, gene_spread=0.02),
        "one type tripled, donors alike": replace(GENE_STUDY, seed=2, gene_spread=0.02, n_raised=0, type_folds=(3,)),
    }
    for name, study in cases.items():
        findings = _fitted_findings(study)
        print_genes(f"{name}, fitted", [(study, findings.genes.tested)])
        print(f"  types found: {list(found(findings.comparisons)['cell_type'])}")


def unknown(n_studies: int) -> None:
    """The reference lacks a type, of which the treated have five times as much. No gene changes in any type."""
    for study in UNKNOWN_STUDY.repeated(max(1, n_studies // 40)):
        findings = _fitted_findings(study)
        print_genes(f"seed {study.seed}", [(study, findings.genes.tested)])
        print(f"  found to differ: {list(found(findings.comparisons)['cell_type'])}")


def _fitted_findings(study: Study) -> Findings:
    folder = WORK / "calibration/fitted"
    shutil.rmtree(folder, ignore_errors=True)
    runs.plan(folder, runs.write_sheet(folder, study.sections().items()), study.reference)
    return run_statistics(_opened(runs.fit(folder))[1], study.design, folder)


def neighbours(n_studies: int) -> None:
    rng = np.random.default_rng(0)
    cases = {
        "a ring": lambda: ringed(rng, 30, is_ring=True),
        "discs and rings, placed independently": lambda: ringed(rng, 30, is_ring=False),
        "small independent patches": lambda: np.exp(patches(rng, 30, 8, 1.5)),
        "independent patches as large as the section": lambda: np.exp(patches(rng, 30, 8, 8)),
    }
    for name, section in cases.items():
        p_values = neighbours_of([section() for _ in range(n_studies)]).p_value["T0", "T1"]
        print(f"{name}: p is under 0.05 in {(p_values < 0.05).mean():.1%} of {n_studies} sections")


def breast(_: int) -> None:
    """Every way to split the 8 patients in half. The fit is kept for the next time."""
    folder = WORK / "calibration/breast"
    if not (folder / "results/atlas.h5ad").exists():
        folder.mkdir(parents=True, exist_ok=True)
        run = runs.stages(scenarios.real(folder, "breast_36_sections"))
        mapping = {"cells_per_spot": run.settings.mapping.cells_per_spot}
        runs.plan(folder, Path(run.settings.samples), run.planned().signatures, mapping=mapping)
        runs.fit(folder)
    atlas, spots = _opened(folder)
    sections, shares, proportions = describe_sections(atlas), Areas(spots), spots.proportions
    first, *others = sections["patient"].unique()
    halves = (sections["patient"].isin([first, *three]) for three in combinations(others, 3))
    analysis = Analysis(compare=["half"], donor="patient", paired=False)
    designs = [read_design(analysis, sections.assign(half=half)) for half in halves]
    cells, places = (
        {name: own[rows] for name, rows in atlas.sections.items()} for own in (spots.cells, spots.coordinates)
    )
    pairs = Neighbours.measure(cells, places, atlas.cell_types, atlas.self_test)
    with h5py.File(folder / "expression.h5", "w") as file:
        expression = estimate_sections(file, spots, list(atlas.sections))
        tables = [
            (compare(shares, each), compare_genes(expression, each.testable).tested, pairs.between(each.testable))
            for each in designs
        ]
    print_false_studies("breast, patients shuffled", tables)
    tested = pd.concat(each[1] for each in tables)
    print(
        f"  {len(tested) / len(tables):.0f} genes tested in each; {(tested['p_value'] < 0.05).mean():.1%} have p < 0.05"
    )

    niches = find_niches(proportions, atlas.coordinates, atlas.sections, n_niches=None).of_spots
    is_labelled = (atlas.obs["pathologist"] != "unlabelled").to_numpy()
    for name, groups in {"regions": find_regions(proportions, resolution=0.5, seed=0), "niches": niches}.items():
        patient = adjusted_rand_score(atlas.obs["patient"], groups)
        pathologist = adjusted_rand_score(atlas.obs["pathologist"][is_labelled], groups[is_labelled])
        print(
            f"  {groups.max()} {name}: adjusted Rand index {patient:.2f} with the patient, "
            f"{pathologist:.2f} with the pathologist"
        )


def _opened(folder: Path) -> tuple[AtlasFile, Spots]:
    atlas, planned = AtlasFile(folder / "results/atlas.h5ad"), runs.load(folder)
    return atlas, Spots.read(atlas, planned.store, planned.selection, {})


if __name__ == "__main__":
    every = null, tripled, depth, labels, genes, neighbours, fitted, fitted_depth, unknown, breast
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--studies", type=int, default=200)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # that the simulated genes are few
    for chosen in options.parts or parts:
        started = time.monotonic(), time.process_time()
        parts[chosen](options.studies)
        print(f"({chosen}: {time.monotonic() - started[0]:.0f} s, {time.process_time() - started[1]:.0f} s of CPU)\n")
