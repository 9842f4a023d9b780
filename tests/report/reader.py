"""Use a report as a reader does, and see the pixels that they see."""

from base64 import b64decode
from io import BytesIO
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import PIL.Image
import pytest
from matplotlib import colormaps

from spotatlas.report.frames import frame_of

FIRST, SECOND = "#first-map canvas", "#second-map canvas"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
_SETTLED = """async () => {
  do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy=true], .tile.due"));
}"""


def written(share):
    return f"{100 * share:.{1 if share < 0.1 else 0}f}".replace("10.0", "10")


def as_pixels(file):
    return np.asarray(PIL.Image.open(file).convert("RGB")).astype(int)


def on_scale(colours, name="viridis"):
    """Where each colour lies on matplotlib's scale of that name, from 0 to 1."""
    scale = 255 * colormaps[name](np.arange(256))[:, :3]
    return ((np.asarray(colours)[:, None] - scale) ** 2).sum(axis=2).argmin(axis=1) / 255


def at(pixels, places):
    """`places` go from 0 to 1 across the picture."""
    x, y = (np.asarray(places) * len(pixels)).astype(int).T
    return pixels[y, x]


def rgb(css):
    return [int(channel) for channel in css.removeprefix("rgb(").rstrip(")").split(",")]


class Reader:
    def __init__(self, page, atlas):
        self.page, self._atlas = page, atlas

    def settle(self):
        self.page.evaluate(_SETTLED)

    def visit(self, **view):
        """As if a link were pasted into the same tab."""
        self.page.evaluate("(hash) => { location.hash = hash; }", urlencode({"at": "maps", "opacity": 1} | view))
        self.settle()
        return self

    def choose(self, **menus):
        for name, value in menus.items():
            self.page.select_option(f"#{name}", value)
        self.settle()

    def click(self, target):
        (self.page.locator(target) if isinstance(target, str) else target).click()
        self.settle()

    def view(self):
        """What the address holds, once it has caught up."""
        self.page.wait_for_timeout(250)
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def rows(self, selector):
        cells = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))"
        return self.page.locator(f"{selector} tbody tr").evaluate_all(cells)

    def facts(self):
        """What the readout says of a spot as a whole."""
        return dict(zip(self.texts("#readout dt"), self.texts("#readout dd"), strict=True))

    def pixels(self, canvas=FIRST):
        address = self.page.locator(canvas).evaluate("(canvas) => canvas.toDataURL()")
        return as_pixels(BytesIO(b64decode(address.partition(",")[2])))

    def places(self, section):
        """Of the spots on the whole map."""
        coordinates = self._atlas.coordinates[self._atlas.rows(section)].astype(float)
        return frame_of(coordinates).place(coordinates)

    def colours(self, section, canvas=FIRST):
        return at(self.pixels(canvas), self.places(section))

    def assert_drawn(self, section, values, figure="#first-map", scale="viridis"):
        expected = (np.asarray(values) / self.legend_top(figure)).clip(0, 1)
        assert on_scale(self.colours(section, f"{figure} canvas"), scale) == pytest.approx(expected, abs=0.04)

    def legend_top(self, figure="#first-map"):
        text = self.text(f"{figure} .scale > :last-child").removesuffix(" or more").replace(",", "")
        return float(text.rstrip("%")) / (100 if "%" in text else 1)

    def legend_colours(self, figure):
        pairs = "(chips) => chips.map((chip) => [chip.parentElement.textContent, chip.style.backgroundColor])"
        return {name: rgb(colour) for name, colour in self.page.locator(f"{figure} .legend .chip").evaluate_all(pairs)}

    def on_screen(self, places, canvas=FIRST):
        box = self.page.locator(canvas).bounding_box()
        return (np.asarray(places) * box["width"] + [box["x"], box["y"]]).tolist()
