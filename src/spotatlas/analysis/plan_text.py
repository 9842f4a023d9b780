"""plan.txt. The analysis is checked here: before anything trains, and without a new plan when it changes."""

from pathlib import Path

import pandas as pd

from spotatlas.analysis.annotation import MOST_LABELS, cluster_label, clustering_named, find_area, own_labels
from spotatlas.analysis.column_values import find_column
from spotatlas.analysis.composition import without_section_names
from spotatlas.analysis.design import read_design
from spotatlas.analysis.design_text import describe_design, design_warnings, plan_notes
from spotatlas.analysis.populations import Populations
from spotatlas.analysis.report_settings import check_report
from spotatlas.analysis.spatial.distance import section_scales
from spotatlas.config import Analysis, Report
from spotatlas.config.reserved import name_clashes
from spotatlas.config.sheet import SheetColumns, by_section, descriptive
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.core.logs import log
from spotatlas.core.stage import stage
from spotatlas.plan.describe import describe
from spotatlas.plan.schema import Plan
from spotatlas.store.sections import SectionStore


@stage
def describe_plan(
    *,
    plan: Path,
    sections: Path,
    text: Path,
    samples: str,
    sheet: SheetColumns | None,
    analysis: Analysis,
    shown: Report,
    pitch_um: float | None,
) -> None:
    store = SectionStore(sections)
    table, source = descriptive(by_section(sheet)).reindex(store.names), samples
    check_report(shown, store, table.columns)
    planned = Plan.load(plan)
    populations = Populations.read(planned.cell_types, analysis.groups)
    label_names = _label_names(analysis, store, table.columns)
    if analysis.distance_to:
        find_area(analysis, label_names, populations.names)
        section_scales(store, pitch_um)
    if not sheet or not any(sheet["path"]):  # one file holds all sections
        own = _constant_columns(store)
        table = table.join(own[own.columns.difference(table.columns, sort=False)])
        source = (
            f"{'section_table or ' if sheet else ''}the obs columns of {samples} that are constant within a section"
        )
    if clashes := name_clashes(samples, table.columns):
        raise UserError(*clashes)
    design = read_design(analysis, table.assign(assay=[store.assay(name) for name in store.names]), source)

    warnings = [f"Warning: {warning}" for warning in design_warnings(design)]
    for warning in warnings:
        log.warning("%s", warning)
    lines = ["The study's design:", *(f"  {line}" for line in describe_design(design)), *warnings]
    write_text(text, "\n".join([describe(planned), *lines, *plan_notes(design), ""]))


def _constant_columns(store: SectionStore) -> pd.DataFrame:
    tables = (store[name].obs() for name in store.names)
    firsts = [obs.loc[:, obs.nunique(dropna=False) == 1].head(1).astype(object) for obs in tables]
    return without_section_names(pd.concat(firsts, join="inner").set_axis(store.names))


def _label_names(analysis: Analysis, store: SectionStore, sheet_columns: pd.Index) -> list[str]:
    """Those that `within` has or, if it means our regions or niches, may come to have."""
    if not (within := analysis.within):
        return []
    if name := find_column(within, sheet_columns):  # in the atlas, it would stand in for the spots' own
        raise UserError(
            f"config/config.yaml: analysis.within names '{within}', but the column '{name}' of the sample sheet or "
            "section_table has one value for each section. If the spots have labels of that name too, rename that "
            "column. To adjust for it, name it in analysis.covariates."
        )
    tables = []
    for obs in (store[name].obs() for name in store.names):
        own = [column for column in obs if find_column(within, [column])]
        tables.append((obs.drop_duplicates(own) if own else obs.head(1)).astype(object))
    section = pd.Series(store.names).repeat(list(map(len, tables))).reset_index(drop=True)
    labels = own_labels(within, pd.concat(tables, ignore_index=True).assign(section=section))
    if labels is None:
        return [cluster_label(str(clustering_named(within)), number) for number in range(1, MOST_LABELS + 1)]
    return list(labels.dropna().unique())
