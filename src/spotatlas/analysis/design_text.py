"""The design in words, and the warnings about it.

The report is made to be forwarded, so only `plan_notes` may name a column that the config does not.
"""

import json
from collections.abc import Iterator

import pandas as pd

from spotatlas.analysis.column_values import as_numbers, spellings, stray_text
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.core.messages import counted, listing

_STRONG_OVERLAP = 0.6  # intervals are then 1.6 times as wide
_FEW_REPLICATES = 3


def describe_design(design: StudyDesign) -> list[str]:
    settings, lines = design.settings, []
    if settings.donor:
        lines.append(f"Each {design.unit} is one replicate{', however many sections it has' if design.donor else ''}.")
    if not design.compared:
        lines.append("No conditions are compared, as analysis.compare names no column.")
    elif design.covariates:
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
    if settings.within:
        conditions = ", and the conditions within each label" if design.compared else ""
        lines.append(f"The labels of '{settings.within}' are compared with each other{conditions}.")
    if settings.distance_to:
        lines.append(f"Composition is given by the distance from the edge of '{settings.distance_to}'.")
    return lines + [f"'{name}' is the sum of {listing(types)}." for name, types in settings.groups.items()]


def design_warnings(design: StudyDesign) -> list[str]:
    return list(dict.fromkeys([*_undeclared(design), *_readings(design), *_obstacles(design), *_weaknesses(design)]))


def why_untested(design: StudyDesign) -> str | None:
    """One sentence if no conditions were tested."""
    if design.testable:
        return None
    reasons = [*design.refusals.values(), *(each.withheld or each.refusal for each in design.contrasts)]
    reason = str(reasons[0]).removeprefix("Not tested: ") if reasons else "analysis.compare names no column."
    return f"Nothing was tested between conditions: {reason}"


def plan_notes(design: StudyDesign) -> list[str]:
    """What the plan says beyond the report: the columns that a condition is confounded with, and the lines to paste."""
    notes = [
        f"{_title(design, contrast)}: the sections are split in the same way by {listing(others)}."
        for contrast in design.testable
        if (others := _confounders(design, contrast))
    ]
    settings, columns = design.settings, design.values.drop(columns=["assay", design.donor or "assay"])
    offered = listing([name for name, values in columns.items() if values.nunique() > 1])
    is_withheld = any(contrast.withheld for contrast in design.contrasts)
    needs_donor = not settings.donor and (settings.within or settings.distance_to)
    if not (is_withheld or needs_donor or (not design.compared and (columns.nunique() > 1).any())):
        return notes
    return [
        *notes,
        "To test, put these lines into config/config.yaml and fill in the capitals. That does not train again.",
        "analysis:",
        f"  compare: {json.dumps(design.compared, ensure_ascii=False) if design.compared else '[COLUMN]'}",
        f"  donor: {json.dumps(settings.donor, ensure_ascii=False) if settings.donor else 'COLUMN'}"
        "  # names the person or animal; write section if no two sections share one",
        f"  paired: {'TRUE_OR_FALSE' if settings.paired is None else json.dumps(settings.paired)}"
        "  # true if the same donor is under several conditions",
        f"Columns to choose from: {offered or 'none'}.",
    ]


def _title(design: StudyDesign, contrast: Contrast) -> str:
    question = f"'{contrast.condition}' against '{contrast.control}'"
    if contrast.is_trend:
        question = contrast.condition.replace("trend", f"a trend from {contrast.control}")
    assay = f" in the assay '{contrast.assay}'" if design.sections["assay"].nunique() > 1 else ""
    return f"{contrast.column}, {question}{assay}"


def _undeclared(design: StudyDesign) -> Iterator[str]:
    settings = design.settings
    for contrast in design.contrasts:
        if contrast.withheld:
            yield f"{contrast.column}: {contrast.withheld} The plan has the lines to add."
    if not settings.donor and (settings.within or settings.distance_to):
        yield "Labels and distances get no p-value until analysis.donor says which sections share a donor."
    unpaired = list(dict.fromkeys(contrast.column for contrast in design.testable if not contrast.is_paired))
    if settings.paired and unpaired:
        yield (
            f"analysis.paired is true, but no {design.donor} is on both sides of a comparison of {listing(unpaired)}. "
            "That comparison is unpaired."
        )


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
        if others := _confounders(design, contrast):
            named = [name for name in others if name in (design.donor, *design.compared, *design.covariates)]
            yield (
                f"{_title(design, contrast)}: the condition is confounded with "
                f"{listing(named) if named else 'a column that plan.txt names'}, which splits the sections in the same "
                "way. A difference may be due to either."
            )
        if pooled := _pooled(design, contrast):
            yield (
                f"To compare '{contrast.column}', sections with the same {design.donor} are averaged although they "
                f"differ in {listing(pooled)}. If they are of different donors, give each donor a name of its own."
            )
        if min(contrast.sizes) < _FEW_REPLICATES:
            yield (
                f"{_title(design, contrast)}: with {min(contrast.sizes)} replicates on a side, the study is too small "
                "to find any but very large differences."
            )


def _confounders(design: StudyDesign, contrast: Contrast) -> list[str]:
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
