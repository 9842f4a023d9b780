"""plan.txt. The analysis is checked here: before anything trains, and without a new plan when it changes."""

from pathlib import Path

import pandas as pd

from spotatlas.analysis.annotation import label_column, spot_labels
from spotatlas.analysis.composition import without_section_names
from spotatlas.analysis.design import read_design
from spotatlas.analysis.design_text import describe_design, design_warnings
from spotatlas.config import Analysis
from spotatlas.config.reserved import name_clashes
from spotatlas.config.sheet import SheetColumns, by_section, descriptive
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.core.logs import log
from spotatlas.core.stage import stage
from spotatlas.inputs.sections.store import SectionStore
from spotatlas.plan.describe import describe
from spotatlas.plan.schema import Plan


@stage
def describe_plan(
    *, plan: Path, sections: Path, text: Path, samples: str, sheet: SheetColumns | None, analysis: Analysis
) -> None:
    store = SectionStore(sections)
    table, source = descriptive(by_section(sheet)).reindex(store.names), samples
    if not sheet or not any(sheet["path"]):  # one file holds all sections
        own = _constant_columns(store)
        table = table.join(own[own.columns.difference(table.columns, sort=False)])
        source = (
            f"{'section_table or ' if sheet else ''}the obs columns of {samples} that are constant within a section"
        )
    if clashes := name_clashes(samples, table.columns):
        raise UserError(*clashes)
    design = read_design(analysis, table.assign(assay=[store.assay(name) for name in store.names]), source)
    if analysis.within:
        _check_labels(analysis.within, store)

    warnings = [f"Warning: {warning}" for warning in design_warnings(design)]
    for warning in warnings:
        log.warning("%s", warning)
    lines = ["The study's design:", *(f"  {line}" for line in describe_design(design)), *warnings]
    write_text(text, "\n".join([describe(Plan.load(plan)), *lines, ""]))


def _constant_columns(store: SectionStore) -> pd.DataFrame:
    tables = (store[name].obs() for name in store.names)
    firsts = [obs.loc[:, obs.nunique(dropna=False) == 1].head(1).astype(object) for obs in tables]
    return without_section_names(pd.concat(firsts, join="inner").set_axis(store.names))


def _check_labels(within: str, store: SectionStore) -> None:
    column = label_column(within, dict.fromkeys(key for name in store.names for key in store[name].obs()))
    tables = (store[name].obs() for name in store.names)
    values = [value for obs in tables if column in obs for value in obs[column].unique()]
    spot_labels(pd.Series(values, dtype=object, name=column))
