"""The study's design: which columns are compared, what counts as a replicate, and what is adjusted for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from spotatlas.analysis.column_values import as_numbers, donor_labels, find_column, find_value, labels
from spotatlas.analysis.contrasts import LEAST_REPLICATES, Contrast
from spotatlas.config import Analysis
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """Its names are spelt as the columns of `sections`, which is indexed by section and also has `assay`."""

    sections: pd.DataFrame
    settings: Analysis
    donor: str | None
    compared: list[str]
    covariates: list[str]

    @property
    def unit(self) -> str:
        """What a replicate is."""
        return self.donor or "section"

    @cached_property
    def donors(self) -> pd.Series:
        """By section. NaN where the sheet has a gap."""
        return donor_labels(self.sections[self.donor]) if self.donor else self.sections.index.to_series()

    @cached_property
    def values(self) -> pd.DataFrame:
        """Every column as labels."""
        return self.sections.apply(labels)

    @cached_property
    def individuals(self) -> pd.Series:
        """By section, for what is averaged over the whole atlas. Sections with a gap for a donor count as one."""
        names = [self.donors]
        if self.settings.paired is False and len(self.compared) == 1:
            names.append(labels(self.sections[self.compared[0]]))
        return self.sections.groupby(names, dropna=False, sort=False).ngroup()

    @cached_property
    def refusals(self) -> dict[str, str]:
        """For each column of which nothing can be tested, why."""
        found = {}
        for column in self.compared:
            values = labels(self.sections[column])
            if values.nunique() < 2:
                found[column] = "Not tested: the column does not have two different values."
            elif self.donors[values.notna()].isna().any():
                found[column] = str(self.unknown_donors(values.dropna().index))
        return found

    def unknown_donors(self, sections: Iterable[str]) -> str | None:
        """Why these sections cannot be counted as replicates, if they cannot."""
        if not self.settings.donor:
            return "Not tested: analysis.donor does not say which sections share a donor."
        if (is_gap := self.donors[list(sections)].isna()).any():
            return f"Not tested: section '{is_gap.idxmax()}' has no {self.donor}. Fill it in."
        return None

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Each lies within one assay, since assays are fitted apart."""
        asked = [
            self._contrast(column, str(assay), condition, control, is_trend, levels[own].dropna())
            for column in self.compared
            if column not in self.refusals
            for assay, own in self.sections.groupby("assay", sort=False).groups.items()
            for condition, control, is_trend, levels in self._questions(column)
        ]
        trends = {each.column for each in asked if each.is_trend}
        return [each for each in asked if each.is_trend or each.column not in trends or not each.refusal]

    @property
    def testable(self) -> list[Contrast]:
        return [contrast for contrast in self.contrasts if not (contrast.refusal or contrast.withheld)]

    def within_donors(
        self, sections: pd.Series, levels: pd.Series, sides: tuple[str, str], *, is_trend: bool, withheld: str | None
    ) -> Contrast:
        """A paired comparison of areas, each of which has a section and a level."""
        given = pd.DataFrame({"donor": sections.map(self.individuals), "level": levels})
        withheld = withheld or self.unknown_donors(sections)
        if not withheld and (given.groupby("donor")["level"].nunique() > 1).sum() < LEAST_REPLICATES:
            withheld = f"Not tested: fewer than {LEAST_REPLICATES} donors can be compared with themselves."
        return Contrast("areas", "", *sides, self.unit, is_trend, True, given, {}, withheld)

    def _questions(self, column: str) -> Iterator[tuple[str, str, bool, pd.Series]]:
        """The condition, the control, whether it is a trend between them, and each section's level."""
        values, numbers = labels(self.sections[column]), as_numbers(self.sections[column])
        known = list(values.dropna().unique())
        if numbers is not None and numbers.nunique() > 2:
            low, high = numbers.min(), numbers.max()
            yield f"trend to {high:g}", f"{low:g}", True, (numbers - low) / (high - low)
            if self.donors.groupby(values).nunique().median() < LEAST_REPLICATES:  # ages, as opposed to doses
                return
        control = next(filter(None, (find_value(name, known) for name in self.settings.controls)), known[0])
        for condition in known:
            if condition != control:
                yield condition, control, False, values.map({control: 0.0, condition: 1.0})

    def _contrast(
        self, column: str, assay: str, condition: str, control: str, is_trend: bool, levels: pd.Series
    ) -> Contrast:
        covariates = {name: terms for name, terms in self._terms.items() if name != column}
        given = pd.DataFrame({"donor": self.donors[levels.index], "level": levels})
        for terms in covariates.values():
            given = given[given.index.isin(terms.index)]
        withheld = self.unknown_donors(given.index)
        is_repeated = bool((given.groupby("donor")["level"].nunique() > 1).any())
        if is_repeated and self.settings.paired is None:
            withheld = (
                f"Not tested: a name in '{self.donor}' is under both conditions, and analysis.paired does not say "
                "whether that is one donor or two."
            )
        if not self.settings.paired:  # mouse 1 of one genotype is not mouse 1 of the other
            given = given.assign(donor=given.groupby(["donor", "level"]).ngroup())
        is_paired = is_repeated and bool(self.settings.paired)
        return Contrast(column, assay, condition, control, self.unit, is_trend, is_paired, given, covariates, withheld)

    @cached_property
    def _terms(self) -> dict[str, pd.DataFrame]:
        """Each covariate as numbers, for the sections that have it."""
        terms = {}
        for name in self.covariates:
            if (numbers := as_numbers(self.sections[name])) is None:
                terms[name] = pd.get_dummies(labels(self.sections[name]).dropna(), dtype=float)
            else:
                terms[name] = ((numbers - numbers.mean()) / (numbers.std(ddof=0) or 1)).dropna().to_frame()
        return terms


def read_design(analysis: Analysis, sections: pd.DataFrame, source: str = "the atlas") -> StudyDesign:
    """`source` says where `sections` comes from."""
    _check_columns(analysis, sections, source)
    columns = sections.columns.drop("assay")

    def spelt(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(str(find_column(name, columns)) for name in names))

    donor = _donor_column(analysis.donor, columns)
    return StudyDesign(sections, analysis, donor, spelt(analysis.compare), spelt(analysis.covariates))


def _check_columns(analysis: Analysis, sections: pd.DataFrame, source: str) -> None:
    """Report a misspelt column or value. `sections` has a row for each, and `source` says where they come from."""
    columns = sections.columns.drop("assay", errors="ignore")
    given_donor = [analysis.donor] if analysis.donor and analysis.donor.lower() != "section" else []
    named = {"compare": analysis.compare, "donor": given_donor, "covariates": analysis.covariates}
    problems = [
        f"config/config.yaml: analysis.{key} names '{name}', which is not a descriptive column of {source}. "
        f"{choices(name, columns)}"
        for key, names in named.items()
        for name in names
        if not find_column(name, columns)
    ]
    values = {value for name in columns for value in labels(sections[name]).dropna()}
    problems += [
        f"config/config.yaml: analysis.controls names '{name}', which is not a value in {source}. "
        f"{choices(name, sorted(values))}"
        for name in analysis.controls
        if not find_value(name, values)
    ]
    donor = _donor_column(analysis.donor, columns)
    if analysis.paired and not donor and not problems:
        problems.append(
            "config/config.yaml: analysis.paired is true, but no column is known to name the donor. Set "
            f"analysis.donor to the column of {source} that does."
        )
    if donor and donor in (find_column(name, columns) for name in analysis.covariates):
        problems.append(
            f"config/config.yaml: analysis.covariates names '{donor}', which is the donor. Remove it. To compare "
            "each donor with itself, set analysis.paired to true."
        )
    if problems:
        raise UserError(*problems)


def _donor_column(given: str | None, columns: Iterable[str]) -> str | None:
    return find_column(given, columns) if given and given.lower() != "section" else None
