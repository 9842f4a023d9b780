"""An image of any size, read in tiles of one micrometre a pixel. libvips streams it, so it is never held whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyvips

from spotatlas.core.errors import UserError
from spotatlas.core.files import writing
from spotatlas.core.reading import reading

_FORMATS = "a TIFF, BigTIFF, JPEG or PNG image"
_CURE = "Copy it again, or export it from the scanner's software as an RGB TIFF with LZW, JPEG or no compression."


def tile(slide: pyvips.Image, left: int, top: int, side: int) -> np.ndarray:
    """As RGB. What lies beyond the image's edge has the colour of the nearest pixel."""
    x, y = max(left, 0), max(top, 0)
    right, bottom = min(left + side, slide.width), min(top + side, slide.height)
    pixels = np.frombuffer(slide.crop(x, y, right - x, bottom - y).write_to_memory(), np.uint8)
    beyond = (y - top, top + side - bottom), (x - left, left + side - right), (0, 0)
    return np.pad(pixels.reshape(bottom - y, right - x, 3), beyond, "edge")


def open_image(source: Path | np.ndarray) -> pyvips.Image:
    """Only a file's header is read. Its pixels can then be read once, from top to bottom."""
    if isinstance(source, np.ndarray):
        return pyvips.Image.new_from_array(source, interpretation="srgb")
    with _reading(source):
        source.open("rb").close()  # Python's errors tell a missing file from a forbidden one
        stream = pyvips.Source.new_from_file(str(source))
        return pyvips.Image.new_from_source(stream, "", access="sequential", fail_on="truncated")


@contextmanager
def open_slide(
    source: Path | np.ndarray, box: tuple[int, int, int, int], microns_per_pixel: float, *, scratch: Path
) -> Iterator[pyvips.Image]:
    """`box` has the left, top, width and height of the part that is needed, in the source's pixels."""
    pyvips.cache_set_max(0)  # or it would keep files open, and serve one that has been replaced
    pyvips.concurrency_set(1)  # the job's threads go to its sections
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        reduced = Path(folder) / "slide.v"
        with _reading(source), writing(reduced):
            image = open_image(source).crop(*box).colourspace("srgb").cast("uchar")
            image = image.flatten(background=255) if image.bands == 4 else image[:3]
            image.resize(min(1, microns_per_pixel)).vipssave(str(reduced))
        yield pyvips.Image.vipsload(str(reduced)).resize(max(1, microns_per_pixel))


@contextmanager
def _reading(source: Path | np.ndarray) -> Iterator[None]:
    name = source if isinstance(source, Path) else "The stored image"
    with reading(name, _FORMATS, _CURE):
        try:
            yield
        except pyvips.Error as error:
            detail = (error.detail.strip() or error.message).splitlines()[0][:200]
            raise UserError(f"{name} is truncated, damaged or not {_FORMATS} ({detail}). {_CURE}") from None
