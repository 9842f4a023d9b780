import numpy as np
import pandas as pd
import pytest
import yaml

from spotatlas.analysis.column_values import labels
from spotatlas.analysis.design import read_design
from spotatlas.analysis.design_text import describe_design, design_warnings, plan_notes, why_untested
from spotatlas.config import Analysis
from spotatlas.core.errors import UserError

GENOTYPES = ["WT"] * 3 + ["KO"] * 3


def design_of(columns, **settings):
    table = pd.DataFrame({"assay": "default"} | columns)
    usual = {"compare": [name for name in ("genotype", "diet", "dose", "time") if name in columns]}
    settings = usual | {"donor": "donor" if "donor" in columns else None} | settings
    return read_design(Analysis(**settings), table.set_axis([f"S{number}" for number in table.index]))


def warned(design):
    return "\n".join(design_warnings(design))


def test_mice_numbered_within_each_genotype_are_not_tested_until_the_pairing_is_declared():
    columns = {"mouse": [1, 2, 3] * 2, "genotype": GENOTYPES}
    undeclared, declared = design_of(columns, donor="mouse"), design_of(columns, donor="mouse", paired=False)
    assert not undeclared.testable
    assert "analysis.paired does not say" in why_untested(undeclared)
    assert (declared.contrasts[0].test, declared.individuals.nunique(), warned(declared)) == ("Welch's t", 6, "")
    assert "genotype, 'KO' against 'WT': 3 against 3 replicates, unpaired, from 6 sections." in describe_design(
        declared
    )


def test_no_column_is_taken_for_the_condition_or_the_donor():
    columns = {"patient": list("aabbccdd"), "state": list("xxxxyyyy")}
    assert not design_of(columns).contrasts
    assert why_untested(design_of(columns)).startswith("Nothing was tested")
    assert not design_of(columns, compare="state").testable
    assert warned(design_of(columns, donor="section", compare="state")) == ""


def test_the_plans_lines_can_be_pasted_once_the_capitals_are_filled_in():
    columns = {"case id": list("aabbccdd"), "state: #1": list("xxxxyyyy"), "batch": list("ppppqqqq")}
    *_, start, compare, donor, paired, offered = plan_notes(design_of(columns, compare="state: #1"))
    lines = "\n".join([start, compare, donor.replace("COLUMN", "case id"), paired.replace("TRUE_OR_FALSE", "false")])
    design = design_of(columns, **yaml.safe_load(lines)["analysis"])
    assert [each.sizes for each in design.testable] == [(2, 2)]
    assert "'case id'" in offered
    assert plan_notes(design) == ["state: #1, 'y' against 'x': the sections are split in the same way by 'batch'."]


@pytest.mark.parametrize("gap", ["NA", "n/a", "#N/A", "NaN", "Unknown", "?", "#VALUE!", "", None, np.nan])
def test_a_gap_is_neither_a_condition_nor_a_donor(gap):
    design = design_of({"donor": list("abcdefgh"), "genotype": [*GENOTYPES, gap, gap]})
    assert [(each.condition, each.sizes) for each in design.contrasts] == [("KO", (3, 3))]
    assert "'genotype' is empty, NA or unknown for 'S6', 'S7'" in warned(design)

    design = design_of({"donor": [*"abcd", gap, gap], "genotype": GENOTYPES})
    assert design.refusals == {"genotype": "Not tested: section 'S4' has no donor. Fill it in."}


def test_letter_case_makes_no_group_no_replicate_and_no_other_header():
    columns = {"DONOR": ["D1", "D2", "D3", "D4", "d4", "D5"], "Condition": ["healthy"] * 2 + ["Healthy"] + ["ill"] * 3}
    design = design_of(columns, donor="donor", compare="condition", controls="HEALTHY")
    assert [(each.condition, each.control, each.sizes) for each in design.contrasts] == [("ill", "healthy", (2, 3))]
    assert "'healthy', 'Healthy' differ only in letter case" in warned(design)
    assert "'D4', 'd4' differ only" in warned(design)


@pytest.mark.parametrize(
    ("names", "n_donors"),
    [(["P4", "P-4", "p04", "P 4", "P.4"], 1), (["JJ", "jj"], 1), (["1.1", "1.01", "1-1", "11", "P40", "P4", "P0"], 7)],
)
def test_a_donor_is_one_replicate_however_its_name_is_typed(names, n_donors):
    design = design_of({"donor": names, "state": "x"}, compare="state")
    assert design.donors.nunique() == n_donors
    assert ("differ only" in warned(design)) == (n_donors == 1)


@pytest.mark.parametrize("paired", [False, True])
def test_mice_numbered_anew_in_each_of_four_groups_are_not_pooled_silently(paired):
    columns = {"mouse": [1, 2, 3] * 4, "genotype": GENOTYPES * 2, "diet": ["lean"] * 6 + ["fat"] * 6}
    message = "To compare 'genotype', sections with the same mouse are averaged although they differ in 'diet'"
    assert message in warned(design_of(columns, donor="mouse", paired=paired))
    assert warned(design_of(columns | {"mouse": range(12)}, donor="mouse", paired=False)) == ""


def test_a_paired_study_without_pairs_says_who_was_left_out():
    design = design_of({"donor": list("abcade"), "genotype": GENOTYPES}, paired=True)
    assert "there are 1 and 1. Left out: 4 replicates on one side only." in warned(design)


def test_a_dose_in_single_precision_reads_as_it_was_typed():
    design = design_of({"dose": np.float32([0.3, 0.3, 0.1, 0.1])}, donor="section", controls=["0.1"])
    assert [(each.condition, each.control) for each in design.contrasts] == [("0.3", "0.1")]


@pytest.mark.parametrize(
    ("values", "n_groups"),
    [
        (["wild type", "Wild_Type", "wild-type", "wildtype"], 1),
        (["AA", "Aa", "aa"], 3),
        (["day -1", "day 1", "HER2+", "HER2-", "1_1", "11", "none", "-"], 8),
    ],
)
def test_only_what_cannot_mean_anything_else_is_merged(values, n_groups):
    assert labels(pd.Series(values)).nunique() == n_groups


def test_ages_are_a_trend_and_doses_are_also_groups():
    columns = {"donor": list("abcdef"), "age": [31, 45, 52, 52, 60, 77], "dose": ["0", "0", "0,5", "0,5", "2", "2"]}
    design = design_of(columns, compare=["age", "dose"])
    assert [each.condition for each in design.contrasts] == ["trend to 77", "trend to 2", "0,5", "2"]
    assert "age, a trend from 31 to 77: 6 replicates, unpaired, from 6 sections." in describe_design(design)


@pytest.mark.parametrize(
    ("other", "settings", "message", "n_testable"),
    [
        ({"batch": list("aaabbb")}, {"covariates": "batch"}, "'genotype' is confounded with 'batch'", 0),
        ({"batch": list("aaabbb")}, {}, "confounded with a column that plan.txt names, which splits the", 1),
        ({"age": [20, 25, 31, 60, 66, 58]}, {"covariates": "age"}, "partly confounded with 'age'", 1),
        ({"assay": ["FFPE"] * 3 + ["HD"] * 3}, {}, "'genotype' is confounded with the assay", 0),
        ({"age": [20, 25, 31, 60, 66, ">90"]}, {"covariates": "age"}, "not as a quantity, because it holds '>90'", 0),
    ],
)
def test_confounding_is_named(other, settings, message, n_testable):
    design = design_of({"donor": list("abcdef"), "genotype": GENOTYPES} | other, compare="genotype", **settings)
    assert message in warned(design)
    assert len(design.testable) == n_testable


def test_a_covariate_that_pairing_accounts_for_costs_nothing():
    columns = {"donor": list("abcabc"), "time": list("xxxyyy"), "sex": list("mfmmfm")}
    (contrast,) = design_of(columns, paired=True, covariates="sex").contrasts
    assert (contrast.test, contrast.refusal) == ("paired t", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare": "conditon"}, "analysis.compare names 'conditon'.*Did you mean 'condition'"),
        ({"donor": "mouse"}, "analysis.donor names 'mouse'"),
        ({"controls": "helthy"}, "analysis.controls names 'helthy'.*Did you mean 'healthy'"),
        ({"covariates": "sex"}, "analysis.covariates names 'sex'"),
        ({"paired": True}, "analysis.paired is true, but no column"),
        ({"donor": "pig", "covariates": "PIG"}, "which is the donor"),
    ],
)
def test_a_design_that_cannot_be_read_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        design_of({"condition": ["healthy", "ill"], "pig": ["a", "b"]}, **settings)
