"""`make test-spatialdata` runs these, as they need that extra."""

import shutil

import numpy as np
import pytest
import spatialdata
import spatialdata_plot  # noqa: F401  it adds `.pl`

import spotatlas
from tests.api.study import NAMES, SECTIONS, examined
from tests.manual import examples

# SpatialData and zarr warn of their own plans; one of ours is still an error.
pytestmark = pytest.mark.filterwarnings("ignore", "error:::spotatlas", "error:::tests")


@pytest.fixture(scope="module")
def read_back(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spatialdata")
    sections = dict(
        zip(["left_right", "S1", "s1", "left/right"], (SECTIONS[name].copy() for name in NAMES), strict=True)
    )
    # Cut on one side only, and with spots left out, so that a flip or a swap of the axes shows.
    library = sections["S1"].uns["spatial"]["section"]
    library["images"]["lowres"] = np.full((200, 300, 3), 255, np.uint8)
    library["images"]["lowres"][:100, 100:] = (0, 255, 0)
    x, y = sections["S1"].obsm["spatial"].T
    sections["S1"] = sections["S1"][(x > 250) & (y < 200)].copy()
    del sections["s1"].uns["spatial"]
    sections["s1"].obs = sections["s1"].obs.assign(pathologist=["stroma", "tumour"] * 18, is_fold=True)
    results = examined(folder, sections, region=["north", "south"] * 2)
    spotatlas.to_spatialdata(results).write(folder / "atlas.zarr")
    return results, spatialdata.read_zarr(folder / "atlas.zarr")


def test_the_elements_have_spatialdata_ios_names_and_the_table_describes_their_spots(read_back):
    results, data = read_back
    elements = {"left_right": "left_right", "S1": "S1", "s1": "s1-", "left/right": "left_right-"}
    assert set(data.shapes) == set(elements.values())
    assert set(data.images) == {f"{name}_lowres_image" for name in elements.values() if name != "s1-"}
    assert {"S1", "S1_downscaled_lowres"} <= set(data.coordinate_systems)
    assert set(data["table"].obs["original_region"]) == {"north", "south"}
    assert data["table"].obs["pathologist"].value_counts().to_dict() == {"stroma": 18, "tumour": 18}
    for name, element in elements.items():
        section, rows = spotatlas.read_section(results, name), spatialdata.match_table_to_element(data, element)
        np.testing.assert_array_equal(data[element].get_coordinates(), section.obsm["spatial"])
        np.testing.assert_array_equal(rows.obs["Type_01"], section.obs["Type 01"])
        np.testing.assert_array_equal(rows.X.toarray(), section.X.toarray())
        assert data[element]["radius"].to_numpy() == pytest.approx(27.5)


@pytest.mark.parametrize("system", ["S1", "S1_downscaled_lowres"])
def test_the_spots_are_drawn_on_their_stain(read_back, figures, system):
    def picture(plot):
        figure, axes = figures.subplots()
        plot.pl.show(system, ax=axes)
        figure.canvas.draw()
        return np.asarray(figure.canvas.buffer_rgba())[..., :3]

    _, data = read_back
    stain = picture(data.pl.render_images("S1_lowres_image"))
    both = picture(data.pl.render_images("S1_lowres_image").pl.render_shapes("S1", color="red", fill_alpha=1))
    is_spot, is_tissue = (both == (255, 0, 0)).all(axis=2), (stain == (0, 255, 0)).all(axis=2)
    assert 0.15 < is_spot.sum() / is_tissue.sum() < 0.3  # 7 spots of radius 27.5 on 400 x 200
    assert is_tissue[is_spot].mean() > 0.99


def test_an_atlas_alone_gives_the_estimates(results, tmp_path):
    shutil.copy(results / "atlas.h5ad", tmp_path)
    with pytest.warns(UserWarning, match="holds only estimates"):
        data = spotatlas.to_spatialdata(tmp_path, ["section10", "section1"])
    data.write(tmp_path / "atlas.zarr")
    assert spatialdata.read_zarr(tmp_path / "atlas.zarr")["table"].obsm["proportions"].shape == (72, 4)


def test_the_manuals_example_runs_with_and_without_an_image(project_folder, figures):
    (example,) = (text for text in examples("python") if "spatialdata" in text)
    exec(example, {"spotatlas": spotatlas})
    assert len(figures.gcf().axes[0].collections[0].get_paths()) == 36
