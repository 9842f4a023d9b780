"""plan.txt. The analysis is checked here: before anything trains, and without a new plan when it changes."""

from pathlib import Path

import pandas as pd

from spotatlas.analysis.design import check_columns
from spotatlas.config import Analysis
from spotatlas.config.reserved import name_clashes
from spotatlas.config.sheet import SheetColumns, by_section, descriptive
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.core.stage import stage
from spotatlas.inputs.sections.store import SectionStore
from spotatlas.plan.describe import describe
from spotatlas.plan.schema import Plan


@stage
def describe_plan(
    *, plan: Path, sections: Path, text: Path, samples: str, sheet: SheetColumns | None, analysis: Analysis
) -> None:
    if sheet:
        table, source = descriptive(by_section(sheet)), samples
    else:
        table = _constant_columns(SectionStore(sections))
        source = f"the obs columns of {samples} that are constant within a section"
    if clashes := name_clashes(samples, table.columns):
        raise UserError(*clashes)
    check_columns(analysis, table, source)
    write_text(text, describe(Plan.load(plan)))


def _constant_columns(store: SectionStore) -> pd.DataFrame:
    tables = (store[name].obs() for name in store.names)
    return pd.concat(
        [obs.loc[:, obs.nunique(dropna=False) == 1].head(1).astype(object) for obs in tables], join="inner"
    )
