"""A figure of sections by cell types."""

import math
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from spotatlas.api.backdrop import Backdrop
from spotatlas.api.colouring import colouring
from spotatlas.api.sources import Results, as_names, open_results
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing

# In inches. Laying out hundreds of panels by hand is far quicker than matplotlib's solver, and keeps type sizes true.
_GAP, _LINE = 0.06, 0.15
_LETTERS_PER_INCH = 15
_SPOT_ON_STAIN, _SPOT_ON_WHITE = 0.8, 0.95  # of the distance between spots
_BIN = math.sqrt(2)  # circles that leave no gap, however the grid of bins is turned
_STAIN_OPACITY = 0.6  # at full strength, eosin tints the colours beside it
_MOST_COLUMNS = 6  # when one colour's sections are wrapped


def plot_sections(
    results: Results,
    color: str | Iterable[str],
    sections: str | Iterable[str] | None = None,
    *,
    value: str = "proportions",
    stain: bool = True,
    vmax: float | None = None,
    cmap: str = "viridis",
    panel_inches: float = 1.6,
    pitch_um: float | None = None,
) -> Figure:
    """Draw a row for each section and a column for each type, with one colour scale for a whole column.

    Parameters
    ----------
    results
        A run's results folder, its atlas.h5ad, or the atlas as an AnnData.
    color
        Cell types, unknown populations, or columns of `obs`. With a single one, the sections are wrapped into a grid.
    sections
        In the order to draw them. By default, all.
    value
        `proportions` or `cells`.
    stain
        Whether to draw the image behind the spots, where a section has one.
    vmax
        The top of every type's scale. By default, each type's 99th percentile over the spots shown.
    cmap
        The name of a matplotlib colour map.
    panel_inches
        The width of a panel.
    pitch_um
        The micrometres between the centres of neighbouring spots, for the scale bars. Visium, Visium HD and a run with
        `spots.pitch_um` need none.

    Returns
    -------
    The figure, whose `savefig` writes it.

    Examples
    --------
    >>> spotatlas.plot_sections("results", ["T cells", "B cells"]).savefig("figure.pdf", dpi=300)
    """
    import matplotlib.pyplot as plt  # it picks a backend, which other users of the package do without

    for argument, size in (("panel_inches", panel_inches), ("pitch_um", pitch_um)):
        if size is not None and not size > 0:
            raise UserError(f"{argument} is {size}. Give a length above 0.")
    atlas = open_results(results)
    names = list(atlas.sections) if sections is None else as_names(sections, "sections")
    shown = np.r_[tuple(map(atlas.rows, names))]
    colours = [colouring(atlas, name, shown, value=value, vmax=vmax, cmap=cmap) for name in as_names(color, "color")]
    if len(assays := atlas.obs["assay"].iloc[shown].unique()) > 1:
        warnings.warn(f"The assays {listing(assays)} were fitted apart, so do not compare their colours.", stacklevel=2)

    backdrops = {name: Backdrop.of(atlas, name) for name in names}
    um_per_unit = {
        name: pitch_um / backdrop.frame.pitch if pitch_um else backdrop.frame.microns_per_unit
        for name, backdrop in backdrops.items()
    }

    is_wrapped = len(colours) == 1
    n_columns = math.ceil(len(names) / math.ceil(len(names) / _MOST_COLUMNS)) if is_wrapped else len(colours)
    n_rows = math.ceil(len(names) / n_columns) if is_wrapped else len(names)
    letters = max(1, round(panel_inches * _LETTERS_PER_INCH))
    titles = [textwrap.fill(colour.title, letters) for colour in colours]
    labels = [textwrap.fill(name, letters) for name in names]
    left, top = _GAP + _height(labels), _GAP + _height(titles)
    key_inches, across = max(colour.key_inches for colour in colours), panel_inches + (left if is_wrapped else _GAP)
    width = left + (n_columns - 1) * across + panel_inches + _GAP
    down = panel_inches + _GAP + (_LINE if any(um_per_unit.values()) else 0)
    height = top + n_rows * down + key_inches
    figure = plt.figure(figsize=(width, height))

    def place(row: float, column: float, inches: float) -> Axes:
        x, y = left + column * across, height - top - row * down - inches
        return figure.add_axes((x / width, y / height, panel_inches / width, inches / height))

    for number, (name, backdrop) in enumerate(backdrops.items()):
        for column, colour in enumerate(colours):
            axes = place(*(divmod(number, n_columns) if is_wrapped else (number, column)), panel_inches)
            _draw(axes, backdrop, colour.style(atlas.rows(name)), with_stain=stain)
            if column == 0:
                axes.set_ylabel(labels[number], fontsize=8, labelpad=2, parse_math=False)
                if scale := um_per_unit[name]:
                    _add_scale_bar(axes, scale)
            if number == 0 and not is_wrapped:
                axes.set_title(titles[column], fontsize=8, pad=3, parse_math=False)
    if is_wrapped:
        figure.suptitle(colours[0].title, y=1 - _GAP / height / 2, fontsize=8, parse_math=False)
    for column, colour in enumerate(colours):
        colour.draw_key(place(n_rows, (n_columns - 1) / 2 if is_wrapped else column, colour.key_inches))
    return figure


def _height(texts: list[str]) -> float:
    return _LINE * (1 + max(text.count("\n") for text in texts))


def _draw(axes: Axes, backdrop: Backdrop, style: dict[str, Any], *, with_stain: bool) -> None:
    """In the coordinates' own units, with y downwards as in the image."""
    image, places, frame = backdrop.stain if with_stain else None, backdrop.coordinates, backdrop.frame
    if image:
        height, width = np.divide(image.pixels.shape[:2], image.scale)
        axes.imshow(image.pixels, extent=(0, width, height, 0), alpha=_STAIN_OPACITY)
    size = frame.pitch * (_BIN if frame.is_tiled else _SPOT_ON_STAIN if image else _SPOT_ON_WHITE)
    spots = EllipseCollection(size, size, 0, units="xy", offsets=places, offset_transform=axes.transData, **style)
    spots.set(linewidth=0, rasterized=True)  # as vectors, an atlas's spots make a PDF that no editor opens
    axes.add_collection(spots)
    (x, y), side = frame.corner, frame.side
    axes.set(xlim=(x, x + side), ylim=(y + side, y), aspect="equal", xticks=[], yticks=[], frame_on=False)


def _add_scale_bar(axes: Axes, um_per_unit: float) -> None:
    """A round length of at most a quarter of the panel, below it, where it hides no spot."""
    most = np.ptp(axes.get_xlim()) * um_per_unit / 4
    decade = 10 ** math.floor(math.log10(most))
    length = max(digit * decade for digit in (1, 2, 5) if digit * decade <= most)
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    start = axes.get_xlim()[0]
    end, under_the_panel = start + length / um_per_unit, axes.get_xaxis_transform()
    axes.plot([start, end], [0, 0], "k", lw=1.2, solid_capstyle="butt", transform=under_the_panel, clip_on=False)
    axes.annotate(label, (start, 0), (0, -2), xycoords=under_the_panel, textcoords="offset points", size=7, va="top")
