"""Checks on atlases that hold the simulation's truth, and on that truth with one fault put in."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks import runs, scenarios
from benchmarks.measures import correlation
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.qc.cell_types import find_markers
from spotatlas.qc.checks.background import check_background
from spotatlas.qc.checks.convergence import check_convergence
from spotatlas.qc.checks.flat_types import check_flat
from spotatlas.qc.checks.inputs import check_inputs
from spotatlas.qc.checks.new_sections import check_new_sections
from spotatlas.qc.checks.outlying_sections import check_outliers, compare_sections
from spotatlas.qc.checks.resources import check_resources
from spotatlas.qc.training import Training
from spotatlas.qc.wording import ReferenceEdits, pair_listing

GIB = 2**30


@pytest.fixture
def true_atlas(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    return scenarios.untrained(tmp_path, tissue, sections)


def alter(folder, site, change, chunk="1"):
    file = folder / f"results/work/fits/{chunk}.npz"
    fit = Fit.load(file)
    fit.sites[site] = LogNormal(change(fit.sites[site].loc.copy()), fit.sites[site].scale)
    fit.save(file)
    return runs.judge(runs.merge(folder))


def training(steps, half_life, **record):
    at = np.linspace(1, steps, min(steps, 500)).astype(int)
    losses = 1e5 * (1 + 0.5 ** (at / half_life) + np.random.default_rng(0).normal(0, 0.002, len(at)))
    return Training(
        "chunk 1", TrainingRecord("any", steps=steps, loss_steps=list(at), losses=list(losses), **record), GIB, 1
    )


@pytest.mark.parametrize(
    ("fit", "status"),
    [
        (training(30_000, 1500), "pass"),
        (training(10_000, 1200), "warn"),
        (training(1000, 1500), "fail"),
        (training(30, 1e6), "fail"),
        (training(1, 1), "fail"),
        (training(750, 50, converged=True), "pass"),
        (training(750, 50, converged=True, setbacks=2), "warn"),
        (training(400, 20, converged=False), "warn"),
        (training(2400, 100, converged=False), "warn"),
        (training(2400, 400, converged=False), "warn"),
        (training(30_000, -100_000), "fail"),
    ],
)
def test_convergence_is_judged_by_the_stopping_rule_or_else_the_noisy_curve(fit, status):
    assert check_convergence([training(750, 50, converged=True), fit]).status == status


@pytest.mark.parametrize(
    ("steps", "converged", "status", "advice"),
    [(24, True, "pass", "Nothing"), (24, False, "warn", "loss curve"), (10, True, "warn", "Delete mapping.max_steps")],
)
def test_the_tuned_priors_need_all_their_steps_whatever_the_chunks_say(steps, converged, status, advice):
    shared = training(steps, 1, converged=converged)
    shared.record.engine = "direct"
    solved = Training("chunk 2", TrainingRecord("direct", steps=30, converged=True), GIB, 1)
    check = check_convergence([shared, solved])
    assert check.status == status
    assert advice in check.advice
    assert f"{steps} steps" in check.reason


@pytest.mark.parametrize(("converged", "steps"), [(False, 2400), (None, 30_000)])
def test_a_short_fit_is_told_the_steps_that_its_engine_needs(converged, steps):
    assert f"max_steps to {steps} or more" in check_convergence([training(30, 1e6, converged=converged)]).advice


@pytest.mark.parametrize(
    ("planned", "record", "words"),
    [
        ("cuda", TrainingRecord("fused", "cpu (2 threads)"), "planned for a GPU, but ran on cpu"),
        ("cpu", TrainingRecord("fused", "cpu", peak_bytes=8 * GIB), "2.0 times the estimated memory"),
        ("cpu", TrainingRecord("fused", "cpu", seconds=3600), "60 minutes, not 10"),
    ],
)
def test_a_fit_that_strays_from_the_plan_is_reported(true_atlas, planned, record, words):
    plan = runs.load(true_atlas).plan.model_copy(update={"device": planned})
    check = check_resources([Training("chunk 1", record, 4 * GIB, 10)], plan)
    assert check.status == "warn"
    assert words in check.reason
    assert ("mapping.device" in check.advice, "memory_gb" in check.advice) == ("GPU" in words, "memory" in words)


def test_the_truth_passes_every_check(true_atlas):
    assert {check["status"] for check in runs.judge(true_atlas)["checks"].values()} == {"pass"}


def test_streamed_measures_equal_the_dense_formulas(true_atlas):
    section = runs.judge(true_atlas)["sections"][1]
    tissue, sections, _ = scenarios.simulation()
    atlas = AtlasFile(true_atlas / "results/atlas.h5ad")
    counts, abundance = sections["S2"].X.toarray(), atlas.values("means_cell_abundance_w_sf", atlas.rows("S2"))
    parts = abundance[:, :, None] * (tissue.signatures.to_numpy().T * tissue.platform)
    rates = parts.sum(axis=1) + 0.01
    expected = rates * atlas.obs["detection"].to_numpy()[atlas.rows("S2"), None]
    assert section["reconstruction_r"] == pytest.approx(correlation(np.log1p(counts), np.log1p(expected)), abs=1e-3)
    assert section["background"] == pytest.approx((counts * 0.01 / rates).sum() / counts.sum(), abs=1e-5)

    pseudobulk = ad.read_h5ad(true_atlas / "results/pseudobulk.h5ad")
    own = pseudobulk[pseudobulk.obs["section"] == "S2"]
    assert list(own.obs["cell_type"]) == atlas.cell_types
    np.testing.assert_allclose(own.X, np.einsum("sfg,sg->fg", parts, counts / rates), rtol=1e-3)


def test_seams_give_each_chunks_scale(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    folder = scenarios.untrained(tmp_path, tissue, sections, chunking={"max_spots": 100})
    seams = runs.judge(folder)["checks"]["seams"]
    assert (seams["status"], seams["value"]) == ("pass", pytest.approx(0, abs=1e-6))

    qc = alter(folder, "w_sf", lambda loc: loc + np.log(1.3), chunk="2")
    first, second, third = (chunk["scale"] for chunk in qc["chunks"])
    assert (second / first, third / first) == pytest.approx((1.3, 1), rel=1e-4)
    assert qc["checks"]["seams"]["status"] == "warn"
    assert alter(folder, "w_sf", lambda loc: loc[:, ::-1], chunk="2")["checks"]["seams"]["status"] == "fail"


def test_chunks_that_agree_only_through_their_shared_parameters_do_not_pass(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    folder = scenarios.untrained(tmp_path, tissue, sections, chunking={"max_spots": 100})
    for file in folder.glob("results/work/globals/*.npz"):
        fit = Fit.load(file)
        fit.sites["w_sf"].loc[:, 0] = np.random.default_rng(0).permutation(fit.sites["w_sf"].loc[:, 0])
        fit.save(file)
    qc = runs.judge(folder)
    assert min(chunk["proportions_r"] for chunk in qc["chunks"]) == pytest.approx(1)
    assert qc["checks"]["seams"]["status"] in ("warn", "fail")
    assert "Type 01" in qc["checks"]["seams"]["cell_types"]


def test_a_map_in_the_wrong_places_disagrees_with_its_markers(true_atlas):
    def shuffle_first_type(loc):
        others = np.log(np.exp(loc[:, 1:]).sum(axis=1))
        loc[:, 0] = others + np.random.default_rng(0).permutation(loc[:, 0] - others)
        return loc

    check = alter(true_atlas, "w_sf", shuffle_first_type)["checks"]["markers"]
    assert check["status"] == "warn"
    assert check["reason"].endswith("genes: 'Type 01'.")


def test_a_type_that_is_the_same_everywhere_is_flat(true_atlas):
    def level_first_type(loc):
        loc[:, 0] = np.log(0.01 * np.exp(loc[:, 1:]).sum(axis=1))
        return loc

    check = alter(true_atlas, "w_sf", level_first_type)["checks"]["flat_types"]
    assert check["status"] == "warn"
    assert check["reason"].endswith(": 'Type 01'.")


def test_a_rare_type_with_a_pattern_is_not_flat(true_atlas):
    file = true_atlas / "results/work/fits/1.npz"
    fit = Fit.load(file)
    loc, scale = fit.sites["w_sf"]
    loc[:, 0], scale[:, 0] = loc[:, 0] - 4, 1.5
    fit.save(file)
    qc = runs.judge(runs.merge(true_atlas))
    assert qc["cell_types"][0]["contrast"] < 1
    assert (qc["checks"]["flat_types"]["status"], qc["checks"]["flat_types"]["cell_types"]) == ("pass", [])


def test_the_long_tails_of_a_few_spots_do_not_lower_a_maps_contrast(true_atlas):
    before = runs.judge(true_atlas)["cell_types"][0]["contrast"]
    file = true_atlas / "results/work/fits/1.npz"
    fit = Fit.load(file)
    loc, scale = fit.sites["w_sf"]
    lowest = loc[:, 0].argmin()
    loc[lowest, 0], scale[lowest, 0] = np.log(0.01) - 5**2 / 2, 5
    fit.save(file)
    assert runs.judge(runs.merge(true_atlas))["cell_types"][0]["contrast"] > before / 2


@pytest.mark.parametrize(("marker_r", "status"), [(0.07, "warn"), (0.8, "pass")])
def test_markers_that_a_map_does_not_follow_do_not_bear_it_out(marker_r, status):
    types = pd.DataFrame({"cell_type": ["B"], "contrast": 0.5, "marker_r": marker_r, "neighbour_r": 0.18})
    assert check_flat(types, ReferenceEdits()).status == status


def test_a_gene_that_the_fit_scaled_up_does_not_become_a_marker():
    signatures = np.array([[*[10] * 20, 0.01, 100], [*[0] * 21, 100]])
    platform = np.array([*[1] * 20, 10_000, 1])
    assert set(find_markers(signatures * platform, signatures)[0]) == set(range(20))


def test_advice_names_the_edit_that_this_reference_allows(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    tissue.signatures["Type 02"] = tissue.signatures["Type 01"]
    checks = runs.judge(scenarios.untrained(tmp_path, tissue, sections))["checks"]
    for name in ("similar_types", "self_test"):
        assert (checks[name]["status"], set(checks[name]["cell_types"])) == ("warn", {"Type 01", "Type 02"})
        assert checks[name]["advice"].endswith("give them one column in the signatures.")


def test_pairs_that_are_not_listed_are_counted():
    pairs = [("A", name) for name in "BCDEFGHIJK"] + [("B", "A")]
    assert pair_listing(pairs).endswith("'A' and 'I'; and 2 more")


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"warnings": ["Few genes."]}, "warn", "Few genes."),
        ({"left_out_types": {"Doublet": "listed in reference.exclude_types"}}, "pass", "as you asked: 'Doublet'."),
    ],
)
def test_the_plans_warnings_reach_the_verdict(true_atlas, changes, status, words):
    check = check_inputs(runs.load(true_atlas).plan.model_copy(update=changes))
    assert check.status == status
    assert words in check.reason


def test_a_type_that_was_left_out_unasked_is_a_warning(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    cells = make_reference(tissue, 20)
    is_last = cells.obs["cell_type"] == "Type 06"
    cells[~is_last | (is_last.cumsum() <= 2)].write_h5ad(tmp_path / "cells.h5ad")
    config = {"samples": str(runs.write_sheet(tmp_path, sections.items())), "mapping": {"cells_per_spot": 8}}
    config["reference"] = {"path": str(tmp_path / "cells.h5ad"), "method": "means"}
    check = check_inputs(runs.plan_config(tmp_path, config).plan)
    assert check.status == "warn"
    assert "too few cells in the reference: 'Type 06'." in check.reason


def test_what_could_not_be_measured_does_not_pass(tmp_path):
    tissue = make_tissue(600, 6)
    checks = runs.judge(scenarios.untrained(tmp_path, tissue, {"only": make_section(tissue, 1)}))["checks"]
    unmeasured = {name for name, check in checks.items() if check["status"] == "not_measured"}
    assert unmeasured >= {"outlying_sections", "markers", "flat_types", "reference_fit"}
    assert "It takes 50 spots" in checks["reference_fit"]["reason"]
    assert unmeasured == {name for name, check in checks.items() if check["value"] is None}


def test_spots_that_trade_detection_for_cells_are_found(true_atlas):
    shift = np.log(np.where(np.arange(300) < 2, 50, 1))[:, None]
    assert alter(true_atlas, "w_sf", lambda loc: loc + shift)["checks"]["spot_totals"]["status"] == "pass"
    check = alter(true_atlas, "detection_y_s", lambda loc: loc - shift)["checks"]["spot_totals"]
    assert check["status"] == "warn"
    assert "2 spots whose counts do not warrant them, in 'S1'." in check["reason"]


def test_dropped_spots_count_unless_the_user_excluded_them(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    sections["S2"].X = sparse.csr_matrix(sections["S2"].X.multiply((np.arange(100) >= 30)[:, None]))
    pd.DataFrame({"section": "S1", "barcode": sections["S1"].obs_names[:50]}).to_csv(tmp_path / "out.csv", index=False)
    qc = runs.judge(scenarios.untrained(tmp_path, tissue, sections, spots={"exclude": str(tmp_path / "out.csv")}))
    assert [section["n_too_few_counts"] for section in qc["sections"]] == [0, 30, 0]
    assert (qc["checks"]["dropped"]["status"], qc["checks"]["dropped"]["value"]) == ("warn", 0.3)


def section_table(**changes):
    usual = {"section": ["a", "b", "c"], "assay": "x", "n_spots": 100, "median_counts": 5000, "reconstruction_r": 0.8}
    usual |= {"background": 0.02, "explained": 0.2, "surplus": 0.02, "is_new": [False, False, True]}
    return compare_sections(pd.DataFrame(usual | changes))


def test_sections_stand_out_only_within_their_assay():
    shallow = [5000, 5000, 200]
    assert list(section_table(median_counts=shallow)["outlier"]) == ["", "", "far fewer counts"]
    assert list(section_table(median_counts=shallow, assay=["x", "x", "HD"])["outlier"]) == ["", "", ""]


@pytest.mark.parametrize(
    ("changes", "outliers"),
    [
        ({"background": [0.02, 0.02, 0.7]}, ["c"]),
        ({"background": [0.02, 0.7, 0.7]}, ["b", "c"]),
        ({"background": [0.6, 0.7, 0.7]}, []),
        ({"background": [0.02, 0.3, 0.7], "assay": ["x", "x", "HD"]}, ["b"]),
    ],
)
def test_sections_that_differ_in_background_are_not_consistent(changes, outliers):
    assert list(section_table(**changes).query("outlier != ''")["section"]) == outliers


@pytest.mark.parametrize(("background", "status"), [(0.02, "pass"), ([0, 0, 0.4], "warn"), (0.6, "fail")])
def test_much_background_is_a_finding_of_its_own(background, status):
    assert check_background(section_table(background=background), is_tuned=False).status == status


@pytest.mark.parametrize(("surplus", "status"), [(0.1, "pass"), ([0, 0, 0.4], "warn"), (0.6, "fail")])
def test_priors_that_forbid_a_background_do_not_earn_its_pass(surplus, status):
    assert check_background(section_table(background=0, surplus=surplus), is_tuned=True).status == status


@pytest.mark.parametrize("cause", ["background", "surplus"])
def test_leak_and_unexplained_genes_get_their_own_cures(cause):
    advice = check_background(section_table(**{cause: [0, 0, 0.4]}), is_tuned=True).advice
    assert ("spread between spots" in advice, "assay of their own" in advice) == (
        cause == "background",
        cause == "surplus",
    )


def test_a_fit_that_puts_one_section_down_to_background_trips_both_checks(true_atlas):
    checks = alter(true_atlas, "s_g_gene_add", lambda loc: loc + np.array([[0], [8], [0]], np.float32))["checks"]
    for name in ("background", "outlying_sections"):
        assert (checks[name]["status"], checks[name]["sections"]) == ("warn", ["S2"])


@pytest.mark.parametrize(
    ("changes", "is_failed"), [({"background": [0, 0, 0.7]}, False), ({"explained": [1, 1, 0]}, True)]
)
def test_more_background_alone_is_no_reason_to_remove_a_section(changes, is_failed):
    assert ("exclude_sections" in check_outliers(section_table(**changes), is_tuned=False).advice) == is_failed


@pytest.mark.parametrize(("surplus", "status"), [(0.03, "pass"), (0.12, "warn"), (0.5, "fail")])
def test_new_sections_are_held_to_the_old_ones(surplus, status):
    assert check_new_sections(section_table(surplus=[0.02, 0.02, surplus])).status == status


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("sizes", "config"), [([1], {}), ([9, 9], {}), ([1, 40], {"chunking": {"max_spots": 5}})])
def test_tiny_runs_without_images_reach_the_report(tmp_path, sizes, config):
    tissue = make_tissue(60, 2)
    sections = {f"S{i}": make_section(tissue, size, seed=i) for i, size in enumerate(sizes)}
    for section in sections.values():
        del section.uns["spatial"]
    results = runs.finish(scenarios.untrained(tmp_path, tissue, sections, **config))
    assert len(pd.read_csv(results / "tables/regions.csv")) == sum(sizes)
    assert "Use this atlas with care" in (results / "report.html").read_text()  # 60 genes are few


def test_a_gene_that_an_assay_lacks_is_missing_from_the_pseudobulk_and_not_zero(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    sections["S2"] = sections["S2"][:, 50:].copy()
    folder = scenarios.untrained(tmp_path, tissue, sections, columns={"assay": ["frozen", "FFPE", "frozen"]})
    pseudobulk = ad.read_h5ad(runs.finish(folder) / "pseudobulk.h5ad")
    is_missing = np.outer(pseudobulk.obs["section"] == "S2", ~pseudobulk.var_names.isin(sections["S2"].var_names))
    np.testing.assert_array_equal(np.isnan(pseudobulk.X), is_missing)
    assert np.nansum(pseudobulk.X) == pytest.approx(sum(each.X.sum() for each in sections.values()), rel=0.01)
