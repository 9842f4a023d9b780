"""The design in words, and the warnings about it. The plan and the report say the same."""

from collections.abc import Iterator

import pandas as pd

from spotatlas.analysis.column_values import as_numbers, spellings, stray_text
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.core.messages import counted, listing

_STRONG_OVERLAP = 0.6  # intervals are then 1.6 times as wide
_FEW_REPLICATES = 3


def describe_design(design: StudyDesign) -> list[str]:
    if not design.compared:
        return ["Nothing is compared: no column of the sections has 2 to 6 values, and analysis.compare names none."]
    lines = [f"Each {design.donor} is one replicate, however many sections it has."]
    if not design.donor:
        lines = ["Each section is one replicate."]
    if design.covariates:
        kinds = {name: as_numbers(design.sections[name]) is None for name in design.covariates}
        named = [f"{name} ({'categories' if is_text else 'a number'})" for name, is_text in kinds.items()]
        lines.append(f"Comparisons are adjusted for {', '.join(named)}.")
    for contrast in design.testable:
        n_condition, n_control = contrast.sizes
        sizes = f"{n_condition} against {n_control} replicates"
        if contrast.is_trend or contrast.is_paired:
            sizes = counted(n_condition, "replicate") + ("" if contrast.is_trend else " in each group")
        lines.append(
            f"{_title(design, contrast)}: {sizes}, {'paired' if contrast.is_paired else 'unpaired'}, from "
            f"{counted(len(contrast.used), 'section')}. {contrast.left_out or ''}".strip()
        )
    if design.settings.within:
        lines.append(f"Composition is also compared within each label of '{design.settings.within}'.")
    return lines


def design_warnings(design: StudyDesign) -> list[str]:
    if not design.compared:
        return []
    return list(dict.fromkeys([*_guesses(design), *_readings(design), *_obstacles(design), *_weaknesses(design)]))


def _title(design: StudyDesign, contrast: Contrast) -> str:
    question = f"'{contrast.condition}' against '{contrast.control}'"
    if contrast.is_trend:
        question = contrast.condition.replace("trend", f"a trend from {contrast.control}")
    assay = f" in the assay '{contrast.assay}'" if design.sections["assay"].nunique() > 1 else ""
    return f"{contrast.column}, {question}{assay}"


def _guesses(design: StudyDesign) -> Iterator[str]:
    settings, donor = design.settings, design.donor
    if not settings.donor and donor:
        yield f"The column '{donor}' was guessed to name the donor. Set analysis.donor to confirm or change that."
    elif not settings.donor:
        yield (
            "No column is known to name the donor, so each section counts as a replicate. If sections share a donor, "
            "that gives false findings: set analysis.donor to the donor's column. If none do, set it to 'section'."
            + (f" Sections share values of {listing(found)}." if (found := _possible_donors(design)) else "")
        )
    paired = list(dict.fromkeys(contrast.column for contrast in design.contrasts if contrast.is_paired))
    unpaired = list(dict.fromkeys(contrast.column for contrast in design.testable if not contrast.is_paired))
    if settings.paired is None and paired:
        yield (
            f"The design was guessed to be paired for {listing(paired)}, because the same names in '{donor}' appear "
            "under several conditions. If donors are only numbered anew in each group, set analysis.paired to false. "
            "If they are the same donors, set it to true."
        )
    elif settings.paired is None and donor and unpaired:
        yield f"The design was guessed to be unpaired for {listing(unpaired)}. Set analysis.paired to false to confirm."
    elif settings.paired and unpaired:
        yield (
            f"analysis.paired is true, but no {donor} is on both sides of a comparison of {listing(unpaired)}. That "
            "comparison is unpaired."
        )


def _possible_donors(design: StudyDesign) -> list[str]:
    columns = design.values.drop(columns="assay")
    return [name for name, values in columns.items() if 2 < values.nunique() < values.count()]


def _readings(design: StudyDesign) -> Iterator[str]:
    """Where the sheet was not taken to the letter."""
    for name in filter(None, [design.donor, *design.compared, *design.covariates]):
        column = design.sections[name]
        for group in spellings(column, of_donors=name == design.donor):
            yield (
                f"In '{name}', {listing(group)} differ only in letter case or style, and are all taken as "
                f"'{group[0]}'. Spell them alike or, if they do differ, rename one."
            )
        if name != design.donor and len(gaps := column.index[design.values[name].isna()]):
            yield f"'{name}' is empty, NA or unknown for {listing(gaps)}. Comparisons that need it leave those out."
    for name in dict.fromkeys([*design.compared, *design.covariates]):
        if stray := stray_text(design.sections[name]):
            yield f"'{name}' is taken as categories, not as a quantity, because it holds {listing(stray)}."
    for name in design.covariates:
        numbers = as_numbers(design.sections[name])
        if numbers is not None and (n := numbers.nunique()) > 2 and numbers.dropna().isin(range(n + 1)).all():
            yield f"The covariate '{name}' is taken as a quantity. If its numbers are names, write them as b1, b2, b3."


def _obstacles(design: StudyDesign) -> Iterator[str]:
    for column, refusal in design.refusals.items():
        yield f"{column}: {refusal}"
    refused = pd.DataFrame([vars(each) | {"why": each.refusal} for each in design.contrasts if each.refusal])
    if refused.empty:
        return
    assays = design.sections["assay"]
    for column in refused["column"].unique():
        values = design.values[column]
        for contrast in (each for each in design.contrasts if each.column == column and not each.is_trend):
            if not set(assays[values == contrast.condition]) & set(assays[values == contrast.control]):
                yield (
                    f"'{column}' is confounded with the assay: no assay has both '{contrast.condition}' and "
                    f"'{contrast.control}'. Assays are fitted apart, so these cannot be compared."
                )
    for (column, assay, control, why), group in refused.groupby(["column", "assay", "control", "why"], sort=False):
        where = f" in the assay '{assay}'" if assays.nunique() > 1 else ""
        yield f"{column}, {listing(group['condition'])} against '{control}'{where}. {why}"


def _weaknesses(design: StudyDesign) -> Iterator[str]:
    for contrast in design.testable:
        for name in contrast.covariates:
            if (overlap := contrast.overlap([name])) > _STRONG_OVERLAP:
                yield (
                    f"{_title(design, contrast)}: the condition is partly confounded with '{name}', which explains "
                    f"{overlap:.0%} of it. Only a large difference can be found."
                )
        if twins := _twins(design, contrast):
            yield (
                f"{_title(design, contrast)}: the condition is confounded with {listing(twins)}, which splits the "
                "sections in the same way. A difference may be due to either."
            )
        if design.settings.paired is not None and (pooled := _pooled(design, contrast)):
            yield (
                f"To compare '{contrast.column}', sections with the same {design.donor} are averaged although they "
                f"differ in {listing(pooled)}. If they are of different donors, give each donor a name of its own."
            )
        if min(contrast.sizes) < _FEW_REPLICATES:
            yield (
                f"{_title(design, contrast)}: with {min(contrast.sizes)} replicates on a side, the study is too small "
                "to find any but very large differences."
            )


def _twins(design: StudyDesign, contrast: Contrast) -> list[str]:
    """The other columns that have one value on each side."""
    level = contrast.used["level"]
    columns = design.values.loc[level.index].drop(columns=contrast.column)
    return [
        name
        for name, values in columns.items()
        if values.notna().all() and values.nunique() == 2 and (level.groupby(values).nunique() == 1).all()
    ]


def _pooled(design: StudyDesign, contrast: Contrast) -> list[str]:
    """The other compared columns that vary within a sample, as when mice are numbered anew in each of four groups."""
    used = contrast.used
    others = design.values.loc[used.index, [name for name in design.compared if name != contrast.column]]
    return [
        name for name, values in others.items() if values.groupby([used["donor"], used["level"]]).nunique().max() > 1
    ]
