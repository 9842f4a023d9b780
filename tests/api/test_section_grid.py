import io

import anndata as ad
import numpy as np
import pytest

import spotatlas
from tests.api.study import NAMES, SECTIONS


def panels(figure):
    return [axes for axes in figure.axes if axes.collections]


def test_each_type_has_one_scale_and_each_panel_its_own_spots(results, figures):
    sections, types = ["left/right", "section1"], ["T/NK", "Type 01"]
    grid = np.reshape(panels(spotatlas.plot_sections(results, types, sections)), (2, 2))
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    assert [axes.get_title() for axes in grid[0]] == types
    assert [axes.get_ylabel() for axes in grid[:, 0]] == sections
    for column, key in zip(grid.T, ["T_NK", "Type 01"], strict=True):
        shares = atlas.obsm["proportions"][key]
        top = shares[atlas.obs["section"].isin(sections)].quantile(0.99)
        for axes, name in zip(column, sections, strict=True):
            (spots,) = axes.collections
            np.testing.assert_array_equal(spots.get_array(), shares[atlas.obs["section"] == name])
            np.testing.assert_array_equal(spots.get_offsets(), SECTIONS[name].obsm["spatial"])
            assert spots.get_clim() == pytest.approx((0, top))


def test_the_stain_lies_under_the_spots_the_right_way_up(results, unstained_results, figures):
    (axes,) = panels(spotatlas.plot_sections(results, "Type 01", "section10"))
    stain = SECTIONS["section10"].uns["spatial"]["section"]["images"]["lowres"]
    np.testing.assert_array_equal(axes.images[0].get_array(), stain)
    assert axes.images[0].get_extent() == pytest.approx([0, 600, 600, 0])  # 6 x 6 spots, 100 apart
    assert axes.yaxis_inverted()
    for source, options in ((results, {"stain": False}), (unstained_results, {})):
        bare = panels(spotatlas.plot_sections(source, "Type 01", **options))
        assert [len(axes.images) for axes in bare] == [0] * len(NAMES)


def test_a_label_has_one_colour_in_all_sections_and_stays_text(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["$^$"] = ["$a^$"] * 36 + ["_b", "$a^$", None] * 36
    figure = spotatlas.plot_sections(atlas, ["$^$", "Type 01"], NAMES[:2], value="cells", vmax=3)
    figure.savefig(io.BytesIO(), format="svg")  # which fails if `$^$` is taken for a formula
    first, cells, second, _ = (axes.collections[0] for axes in panels(figure))
    np.testing.assert_array_equal(first.get_facecolor()[0], second.get_facecolor()[1])
    assert len(np.unique(second.get_facecolor(), axis=0)) == 3
    (legend,) = filter(None, (axes.get_legend() for axes in figure.axes))
    assert [text.get_text() for text in legend.get_texts()] == ["$a^$", "_b", "no value"]
    assert cells.get_clim() == (0, 3)
    np.testing.assert_array_equal(cells.get_array(), atlas.obsm["cells"]["Type 01"][:36])


@pytest.mark.parametrize("name", ["niche", "region", "spotatlas_region", "T_NK", "Type 02 (cell type)"])
def test_a_folder_has_the_columns_that_read_atlas_gives(results, tmp_path, figures, name):
    (tmp_path / "tables").symlink_to(results / "tables")
    edited = ad.read_h5ad(results / "atlas.h5ad")
    edited.obs["region"], edited.obs["Type 02"] = "cortex", 7
    edited.write_h5ad(tmp_path / "atlas.h5ad")
    atlas = spotatlas.read_atlas(tmp_path)
    atlas.obs["expected"] = atlas.obs[name]
    drawn, expected = (
        panels(spotatlas.plot_sections(source, color, "section10"))[0].collections[0]
        for source, color in ((tmp_path, name), (atlas, "expected"))
    )
    np.testing.assert_array_equal(drawn.get_array(), expected.get_array())
    np.testing.assert_array_equal(drawn.get_facecolor(), expected.get_facecolor())


def test_a_types_column_is_drawn_as_the_type(results, figures):
    atlas = spotatlas.read_atlas(results)
    (spots,) = panels(spotatlas.plot_sections(atlas, "T_NK", "section1", value="cells", vmax=3))[0].collections
    np.testing.assert_array_equal(spots.get_array(), atlas.obsm["cells"]["T_NK"][:36])
    assert spots.get_clim() == (0, 3)


def test_a_label_keeps_its_colour_between_figures_and_its_key_fits_the_panel(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["label"] = np.repeat(["fat", "invasive cancer, with a dense immune infiltrate"], 72)
    whole, part = (spotatlas.plot_sections(atlas, "label", names) for names in (NAMES, NAMES[-1]))
    np.testing.assert_array_equal(*(panels(figure)[-1].collections[0].get_facecolor() for figure in (whole, part)))
    legend = part.axes[-1].get_legend()
    assert len(legend.get_texts()) == 1
    assert all(part.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_a_type_is_found_by_name_in_a_table_that_the_user_has_changed(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    shares = atlas.obsm["proportions"]
    both = shares["Type 01"] + shares["Type 02"]
    atlas.obsm["proportions"] = shares.iloc[:, ::-1].drop(columns="Type 02").assign(both=both)
    drawn = panels(spotatlas.plot_sections(atlas, ["Type 01", "T/NK", "both"], "section1"))
    for axes, expected in zip(drawn, [shares["Type 01"], shares["T_NK"], both], strict=True):
        np.testing.assert_array_equal(axes.collections[0].get_array(), expected[:36])
    with pytest.raises(spotatlas.UserError, match="no cell type or obs column 'Type 02'"):
        spotatlas.plot_sections(atlas, "Type 02")


@pytest.mark.parametrize("options", [{}, {"pitch_um": 8}])
def test_scattered_hd_bins_get_a_true_scale_bar(results, figures, options):
    """The nearest bin that was kept is further off than a bin is wide."""
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["barcode"] = [f"s_008um_00000_{number:05d}-1" for number in range(len(atlas))]
    atlas.uns["spatial"]["section1"]["scalefactors"]["spot_diameter_fullres"] = 50
    (axes,) = panels(spotatlas.plot_sections(atlas, "Type 01", "section1", **options))
    assert (axes.texts[0].get_text(), np.ptp(axes.lines[0].get_xdata())) == ("20 µm", pytest.approx(125))


def test_a_guessed_size_of_spots_gives_no_scale_bar(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    row, column = np.divmod(np.arange(len(atlas)) % 36, 6)
    atlas.obsm["spatial"] = 100 * np.column_stack([column + row % 2 / 2, row * 0.75**0.5])  # as Visium's lie
    assert panels(spotatlas.plot_sections(atlas, "Type 01", "section1"))[0].texts[0].get_text() == "100 µm"
    del atlas.uns["spatial"]["section1"]["scalefactors"]["spot_diameter_fullres"]
    with pytest.warns(UserWarning, match="no counts"):
        section = spotatlas.read_section(atlas, "section1")
    assert not panels(spotatlas.plot_sections(section, "Type 01"))[0].texts


def test_a_scale_bar_is_as_long_as_it_says(results, figures):
    (axes,) = panels(spotatlas.plot_sections(results, "Type 01", "section1", pitch_um=200))
    (bar,), (label,) = axes.lines, axes.texts
    assert label.get_text() == "200 µm"
    assert np.ptp(bar.get_xdata()) == pytest.approx(100)  # the distance between spots


def test_the_runs_own_pitch_gives_a_scale_bar(unstained_results, figures):
    atlas = ad.read_h5ad(unstained_results / "atlas.h5ad")
    atlas.uns["spotatlas"]["config"]["spots"]["pitch_um"] = 200
    (axes,) = panels(spotatlas.plot_sections(atlas, "Type 01", "section1"))
    assert (axes.texts[0].get_text(), np.ptp(axes.lines[0].get_xdata())) == ("200 µm", pytest.approx(100))


def test_an_unknown_population_is_drawn_by_its_name_and_is_a_column_for_scanpy(results, figures):
    atlas, shares = ad.read_h5ad(results / "atlas.h5ad"), np.linspace(0.2, 0.5, 144)
    atlas.obsm["unknown"]["unknown_1"] = shares
    (spots,) = panels(spotatlas.plot_sections(atlas, "unknown_1", "section10"))[0].collections
    np.testing.assert_array_equal(spots.get_array(), shares[36:72])
    assert spots.get_clim()[0] == 0
    twice = spotatlas.read_atlas(spotatlas.read_atlas(atlas))
    np.testing.assert_array_equal(twice.obs.filter(like="unknown_1"), shares[:, None])


def test_a_value_that_few_spots_have_still_spans_the_scale(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["rare"] = [0.02] + [0] * 143
    assert panels(spotatlas.plot_sections(atlas, "rare"))[0].collections[0].get_clim() == (0, 0.02)


def test_assays_on_one_scale_get_a_warning(results, figures):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["assay"] = np.repeat(["FFPE", "HD"], 72)
    with pytest.warns(UserWarning, match="'FFPE', 'HD' were fitted apart"):
        spotatlas.plot_sections(atlas, "Type 01", NAMES[1:3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"color": "type 01"}, "no cell type or obs column 'type 01'. Did you mean 'Type 01'"),
        ({"color": []}, "`color` is empty"),
        ({"color": "barcode"}, "36 values in these sections"),
        ({"sections": ["section2"]}, "no section 'section2'"),
        ({"vmax": 0}, "vmax is 0"),
        ({"pitch_um": -1}, "pitch_um is -1"),
        ({"value": "abundance"}, "'proportions' or 'cells'"),
    ],
)
def test_a_wrong_argument_gets_a_message_and_no_empty_figure(results, figures, arguments, message):
    with pytest.raises(spotatlas.UserError, match=message):
        spotatlas.plot_sections(results, **{"color": "Type 01"} | arguments)
    assert figures.get_fignums() == []
