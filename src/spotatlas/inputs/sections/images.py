"""Histology images, reduced to what a report needs."""

import math
import threading
import warnings
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from spotatlas.config.limits import MAX_IMAGE_PIXELS
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading, require, unpacked
from spotatlas.store.records import DETAIL_SIDE, LONGEST_SIDE, Image

_CURE = "Use Space Ranger's tissue_lowres_image.png, or remove the image: a section needs none."
_ONE_AT_A_TIME = threading.Lock()  # all threads share the filters of warnings, and a full image is large


def scale_factor(factors: Mapping[str, Any], key: str) -> float | None:
    """One of Space Ranger's scale factors, if it is there and is a positive number."""
    try:
        value = float(np.asarray(factors[key]).item())
    except (KeyError, TypeError, ValueError):
        return None
    return value if 0 < value < math.inf else None


def image_from_file(path: Path) -> Image:
    with (
        _ONE_AT_A_TIME,
        reading(path, "an image", _CURE),
        unpacked(path) as stream,
        warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning),
    ):
        try:
            picture = PIL.Image.open(stream)
        except PIL.Image.DecompressionBombError:
            raise _too_large(path) from None
        if picture.width * picture.height > MAX_IMAGE_PIXELS:
            raise _too_large(path)
        if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            return _reduced(_from_array(np.asarray(picture)), 1)
        return _reduced(picture, 1)


def image_from_pixels(where: str | Path, dataset: Any) -> Image:
    """From an array of HDF5, Zarr or NumPy."""
    if math.prod(dataset.shape[:2]) > MAX_IMAGE_PIXELS:
        raise _too_large(where)
    with reading(where, "an image", _CURE):
        require(dataset.ndim in (2, 3) and dataset.size and dataset.dtype.kind in "biuf", "it holds no pixels")
        # Skipping pixels keeps a large image of floats out of memory.
        step = math.ceil(max(dataset.shape[:2]) / DETAIL_SIDE)
        return _reduced(_from_array(dataset[::step][:, ::step]), 1 / step)


def _too_large(where: str | Path) -> UserError:
    return UserError(f"{where} is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels for an image. {_CURE}")


def _from_array(pixels: np.ndarray) -> PIL.Image.Image:
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32))
        white = 1 if pixels.max() <= 1.5 else max(255, pixels.max())
        pixels = np.rint(np.clip(pixels / white, 0, 1) * 255).astype(np.uint8)
    return PIL.Image.fromarray(pixels)


def _reduced(picture: PIL.Image.Image, scale: float) -> Image:
    picture, detail = picture.convert("RGB"), BytesIO()
    if (longest := max(picture.size)) > LONGEST_SIDE:
        picture.thumbnail((DETAIL_SIDE, DETAIL_SIDE))
        picture.save(detail, "JPEG", quality=90)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return Image(np.asarray(picture), scale * max(picture.size) / longest, detail.getvalue() or None)
