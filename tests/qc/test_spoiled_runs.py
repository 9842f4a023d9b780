"""Real fits: a sound one passes everything, and each spoiled one trips its own check."""

import anndata as ad
import pytest

from benchmarks import runs, scenarios
from benchmarks.measures import correlation
from spotatlas.atlas.reader import AtlasFile
from tests.model.tissues import true_shares

pytestmark = pytest.mark.slow


def tripped(qc):
    return {name for name, check in qc["checks"].items() if check["status"] in ("warn", "fail")}


def spoiled(folder, spoil):
    return runs.judge(runs.fit(scenarios.simulated(folder, spoil)))


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return runs.fit(scenarios.simulated(tmp_path_factory.mktemp("sound"), "sound"))


def test_a_sound_run_has_no_warning(sound):
    qc = runs.judge(sound)
    assert {check["status"] for check in qc["checks"].values()} == {"pass"}
    assert qc["status"] == "pass"


def test_thirty_steps_fail_convergence(tmp_path):
    qc = spoiled(tmp_path, "30 steps")
    name, worst = next(iter(qc["checks"].items()))
    assert (name, worst["status"], qc["status"]) == ("convergence", "fail", "fail")
    assert "mapping.max_steps" in worst["advice"]


def test_a_missing_type_is_named_by_its_genes_and_mapped(tmp_path):
    qc = spoiled(tmp_path, "missing type")
    assert tripped(qc) == {"reference_fit"}
    tissue, sections, missing = scenarios.simulation()
    genes = qc["unknown_types"][0]["genes"].split(", ")[:6]
    assert genes[0] in qc["checks"]["reference_fit"]["reason"]
    assert (tissue.signatures.loc[genes].idxmax(axis=1) == missing).mean() > 0.8
    atlas = AtlasFile(tmp_path / "results/atlas.h5ad")
    assert correlation(atlas.obs["unknown_share"], true_shares(atlas, sections)[missing]) >= 0.75


def test_a_duplicated_type_is_named(tmp_path):
    qc = spoiled(tmp_path, "duplicated type")
    assert tripped(qc) - {"markers", "flat_types"} == {"similar_types", "self_test"}
    # Either twin may hold all of their sum, so their own maps, and no others, may be as uncertain as they vary.
    assert set(qc["checks"]["flat_types"]["cell_types"]) <= {"Twin", scenarios.simulation()[2]}
    assert f"'Twin' and '{scenarios.simulation()[2]}'" in qc["checks"]["similar_types"]["reason"]


def test_a_section_of_noise_is_named(tmp_path):
    qc = spoiled(tmp_path, "noise section")
    assert tripped(qc) == {"outlying_sections"}
    assert [section["section"] for section in qc["sections"] if section["outlier"]] == ["S3"]


def test_a_new_section_with_other_gene_sensitivities_fits_worse(sound, tmp_path):
    qc = runs.judge(runs.fit(scenarios.extended(tmp_path, sound, is_shifted=True)))
    assert "new_sections" in tripped(qc)
    assert "'new'" in qc["checks"]["new_sections"]["reason"]


def test_an_extension_without_new_sections_keeps_the_measures(sound, tmp_path):
    before = runs.load(sound)
    mapping = {"extend": str(sound / "results/atlas.h5ad")}
    assert runs.plan(tmp_path, sound / "samples.tsv", before.signatures, mapping=mapping).plan.chunks == []
    results = runs.finish(runs.merge(tmp_path))
    old, new = runs.judge(sound), runs.judge(tmp_path)
    assert [each["background"] for each in new["sections"]] == [each["background"] for each in old["sections"]]
    assert new["checks"]["new_sections"]["status"] == "not_measured"
    assert len(AtlasFile(results / "atlas.h5ad").obs) == before.plan.n_spots


@pytest.mark.skipif(not scenarios.DATA.is_dir(), reason="needs the seqfish_cortex data")
def test_real_cortex_without_choroid_plexus_points_to_its_markers(tmp_path):
    folder = scenarios.real(tmp_path, "seqfish_cortex", without=["Choroid plexus"], most_genes=2000)
    qc = runs.judge(runs.fit(folder))
    assert "reference_fit" in tripped(qc)
    whole = scenarios.cluster_means(ad.read_h5ad(scenarios.DATA / "seqfish_cortex/reference.h5ad"))
    genes = qc["unknown_types"][0]["genes"].split(", ")[:6]
    assert (whole.loc[genes].idxmax(axis=1) == "Choroid plexus").mean() > 0.8
