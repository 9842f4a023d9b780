import tempfile
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import spotatlas
from benchmarks.runs import CPU
from spotatlas.api.arguments import as_config
from spotatlas.cli.simulate import make_reference
from spotatlas.config import parse_settings
from spotatlas.core.logs import log
from spotatlas.runtime.in_process import InProcessRun
from tests.api.study import SECTIONS, TISSUE

QUICK = {"cells_per_spot": 8, "max_steps": 3, "device": "cpu", "threads": 1}


@pytest.fixture
def spatial():
    """Two sections that share their barcodes, with one empty spot."""
    parts = {"S10": SECTIONS["section10"], "S2": SECTIONS["section1"]}
    with warnings.catch_warnings(action="ignore"):  # of those barcodes
        joined = ad.concat(parts, label="slide")
    joined.X.data[: joined.X.indptr[1]] = 0
    joined.uns["spatial"] = {name: dict(part.uns["spatial"]["section"]) for name, part in parts.items()}
    del joined.obsm["truth"], joined.uns["spatial"]["S2"]["images"]
    return joined


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("notebook")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert [path for path in folder.iterdir() if not path.name.startswith("torchinductor")] == []


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
def test_the_call_gives_what_the_stages_make_of_the_saved_files(spatial, tmp_path, capsys):
    cells = make_reference(TISSUE, 10)[:-7].copy()  # which leaves 3 of the last type
    cells.write_h5ad(tmp_path / "cells.h5ad")
    spatial.write_h5ad(tmp_path / "spots.h5ad")
    config = {
        "samples": str(tmp_path / "spots.h5ad"),
        "section_key": "slide",
        "reference": {"path": str(tmp_path / "cells.h5ad"), "method": "means"},
        "mapping": {"cells_per_spot": 8, "max_steps": 3, "device": "cpu", "detection_alpha": 200},
        "seed": 3,
    }
    InProcessRun(parse_settings(config), tmp_path / "results").up_to_merge(CPU)
    expected = ad.read_h5ad(tmp_path / "results/atlas.h5ad")
    settings = {"method": "means", "mapping": {"detection_alpha": 200}, "seed": 3}

    with pytest.warns(UserWarning, match=".") as caught:
        atlas = spotatlas.deconvolve(spatial, cells, label="cell_type", section_key="slide", **QUICK, **settings)

    pd.testing.assert_frame_equal(
        atlas.obs, expected.obs.join([expected.obsm["proportions"], expected.obsm["unknown"]])
    )
    assert set(atlas.obsm) == set(expected.obsm)
    for key, values in expected.obsm.items():
        np.testing.assert_array_equal(atlas.obsm[key], values)
    assert set(atlas.uns) > set(expected.uns)
    said = "\n".join(str(warning.message) for warning in caught)
    assert "'T/NK' is left out: 3 cells, and reference.min_cells is 5" in said
    assert "leaves out 1 spot" in said
    assert "Convergence (warn)" in said
    assert {warning.filename for warning in caught} == {__file__}
    assert atlas.uns["dropped_spots"][["section", "barcode"]].to_numpy().tolist() == [["S10", "spot000000"]]
    assert atlas.uns["plan"].startswith("71 spots in 2 sections, and 3 cell types from `reference`.")
    assert "analysis." not in atlas.uns["plan"]
    assert "100%" in capsys.readouterr().err
    assert atlas.uns["spatial"]["S2"]["images"]["hires"].min() == 255
    atlas.write_h5ad(tmp_path / "saved.h5ad")
    assert spotatlas.expression_by_type(tmp_path / "saved.h5ad", "S2", "GENE7").shape == (36, 1)


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
@pytest.mark.filterwarnings(r"ignore:.* \((warn|fail)\):UserWarning")
def test_a_view_of_a_notebooks_untidy_object_is_taken_and_left_unchanged(capsys):
    section = SECTIONS["section1"].copy()
    section.layers["counts"], section.X = section.X, section.X.log1p()
    section.obs = section.obs.assign(
        note=["a", 1, None] * 12,
        day=pd.Timestamp(2024, 1, 1),
        depth=pd.cut(np.arange(36), 3),
        site=pd.array(["x", "y"] * 18, "string"),
        score=pd.array([0.5, None] * 18, "Float64"),
        area=pd.array(range(36), "int64[pyarrow]"),
        flag=pd.arrays.SparseArray([True, False] * 18),
        dose=pd.arrays.SparseArray([2, 0] * 18),
        **{"CD4/CD8": 1.5},
    )
    section.obsm["spatial"] = pd.DataFrame(section.obsm["spatial"], section.obs_names)
    section.uns["spatial"] = {**section.uns["spatial"], "is_single": True}
    section.uns["model"] = object()
    view, before = section[:5:-1], section.obs.copy()

    atlas = spotatlas.deconvolve(view, TISSUE.signatures, label=None, progress=False, **QUICK)

    assert view.is_view
    pd.testing.assert_frame_equal(section.obs, before)
    assert atlas.uns["spotatlas"]["cell_types"].tolist() == TISSUE.signatures.columns.tolist()
    assert atlas.obs["site"].tolist() == ["x", "y"] * 15
    assert atlas.obs[["score", "area", "flag", "dose"]].iloc[0].tolist() == [0.5, 6, True, 2]
    np.testing.assert_array_equal(atlas.obsm["spatial"], section.obsm["spatial"][6:])
    assert atlas.uns["spatial"]["section"]["images"]["lowres"].shape == (300, 300, 3)
    np.testing.assert_array_equal(atlas.X.toarray(), section[6:, atlas.var_names].layers["counts"].toarray())
    assert capsys.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_are_written_into_the_callers_object_in_its_order(spatial):
    call = {"reference": TISSUE.signatures, "label": None, "section_key": "slide", "progress": False} | QUICK
    spatial = spatial[np.random.default_rng(0).permutation(len(spatial))].copy()
    before, atlas = spatial.copy(), spotatlas.deconvolve(spatial, **call)
    spatial.obs["Type 01"] = "mine"
    with pytest.raises(spotatlas.UserError, match="has the obs column 'Type 01', which inplace=True would replace"):
        spotatlas.deconvolve(spatial, inplace=True, **call)
    del spatial.obs["Type 01"]

    for _ in range(2):  # the second call replaces the first one's columns
        assert spotatlas.deconvolve(spatial, inplace=True, **call) is None

    spots = pd.MultiIndex.from_arrays([spatial.obs["slide"], spatial.obs_names])
    for key in atlas.obsm.keys() - {"spatial"}:
        expected = atlas.obsm[key].set_axis(pd.MultiIndex.from_frame(atlas.obs[["section", "barcode"]])).reindex(spots)
        pd.testing.assert_frame_equal(spatial.obsm[key], expected.set_axis(spatial.obs_names), check_dtype=False)
    assert spots[spatial.obs["Type 01"].isna()].tolist() == [("S10", "spot000000")]
    np.testing.assert_array_equal(spatial.obs["Type 02"], spatial.obsm["proportions"]["Type 02"])
    np.testing.assert_array_equal(spatial.obsm["spatial"], before.obsm["spatial"])
    assert spatial.obs.columns.is_unique
    assert (spatial.X != before.X).nnz == 0
    spatial.write_h5ad("saved.h5ad")
    Path("saved.h5ad").unlink()


def negative(table):
    return table.mask(table == table.iloc[3, 0], -1)


def normalised(section):
    return ad.AnnData(section.X.log1p(), var=section.var, obsm={"spatial": section.obsm["spatial"]})


def stacked(section):
    return ad.concat([section, section], index_unique="-")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "celltype"}, "^`reference` has no column 'celltype'. Did you mean 'cell_type'.* is label"),
        ({"section_key": "Slide"}, "^`spatial` has no column 'Slide'"),
        ({"section_key": None}, "images of several sections .* Set section_key"),
        ({"region_resolution": 1}, "setting of the workflow alone"),
        ({"spots_layer": "counts"}, "one of 'X'.* spots.layer is spots_layer"),
        ({"layer": "counts"}, "reference_layer or spots_layer"),
        ({"max_step": 3}, "no setting 'max_step'. Did you mean 'max_steps'"),
        ({"cells_per_spot": 0}, "cells_per_spot is 0.* is cells_per_spot"),
        ({"mapping": {"cells_per_spot": 3}}, "cells_per_spot is given twice"),
        ({"label": None}, "Set label to its obs column"),
        ({"reference": TISSUE.signatures}, "Set label=None"),
        ({"reference": negative(TISSUE.signatures), "label": None}, "^`reference`, line 5: the value of gene 'GENE3'"),
        ({"spatial": "spots.h5ad"}, "`spatial` is a str"),
        ({"label": pd.Series(["a", "b"])}, "^label is a Series. Give the name of an obs column.$"),
        ({"threads": -1}, "threads is -1"),
        ({"spatial": normalised(SECTIONS["section1"]), "section_key": None}, "^`spatial`: no slot holds counts"),
        ({"spatial": stacked(SECTIONS["section1"]), "section_key": None}, "its own. Set section_key to the column"),
    ],
)
def test_a_message_names_the_arguments_of_the_call(spatial, arguments, message):
    usual = {"spatial": spatial, "reference": make_reference(TISSUE, 6), "label": "cell_type", "section_key": "slide"}
    with pytest.raises(spotatlas.UserError, match=message) as raised:
        spotatlas.deconvolve(**usual | QUICK | arguments)
    assert not [word for word in ("config.yaml", ".h5ad:", "spotatlas-") if word in str(raised.value)]


def test_sections_without_images_are_not_taken_for_one(spatial):
    del spatial.uns["spatial"]
    with pytest.raises(spotatlas.UserError, match=r"has 'S10', 'S2'\. Set section_key to 'slide'"):
        spotatlas.deconvolve(spatial, TISSUE.signatures, label=None, **QUICK)


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
def test_an_interrupted_call_leaves_nothing_behind(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.auto.tqdm.update", interrupt)
    level = log.level
    with pytest.raises(KeyboardInterrupt):
        spotatlas.deconvolve(SECTIONS["section1"], TISSUE.signatures, label=None, **QUICK)
    assert log.level == level


def test_a_setting_has_three_spellings():
    assert as_config({"max_steps": 9})["mapping"] == {"max_steps": 9}
    assert (
        as_config({"max_steps": 9}) == as_config({"mapping_max_steps": 9}) == as_config({"mapping": {"max_steps": 9}})
    )
