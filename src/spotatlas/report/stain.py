"""The part of a section's image that lies under its map."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from spotatlas.report.frames import Frame
from spotatlas.store.records import Image

_QUALITIES = (85, 50)
_SMALLEST_SIDE = 32
_PIXELS_PER_CHARACTER = 10  # more than a stain ever packs to, so larger sizes are not worth trying


def pack_stain(image: Image, frame: Frame, most_characters: float) -> dict[str, Any] | None:
    """A WebP in base64, and its left, top, width and height in the frame. None if the image lies elsewhere."""
    size = image.pixels.shape[1::-1]
    start = np.floor(frame.corner * image.scale).clip(0, size).astype(int)
    stop = np.ceil((frame.corner + frame.side) * image.scale).clip(0, size).astype(int)
    if (stop <= start).any():
        return None
    picture = PIL.Image.fromarray(image.pixels[start[1] : stop[1], start[0] : stop[0]])
    box = [*frame.place(start / image.scale), *((stop - start) / image.scale / frame.side)]
    return {"webp": _within(picture, most_characters), "box": box}


def _within(picture: PIL.Image.Image, most_characters: float) -> str:
    if most_characters * _PIXELS_PER_CHARACTER < picture.width * picture.height:
        picture.thumbnail((max(int((most_characters * _PIXELS_PER_CHARACTER) ** 0.5), _SMALLEST_SIDE),) * 2)
    for quality in _QUALITIES:
        if len(text := _webp(picture, quality)) <= most_characters:
            return text
    while len(text) > most_characters and max(picture.size) > _SMALLEST_SIDE:
        side = int(max(picture.size) * 0.95 * (most_characters / len(text)) ** 0.5)
        picture.thumbnail((max(side, _SMALLEST_SIDE),) * 2)
        text = _webp(picture, _QUALITIES[-1])
    return text


def _webp(picture: PIL.Image.Image, quality: int) -> str:
    stream = BytesIO()
    picture.save(stream, "WEBP", quality=quality, method=0)
    return b64encode(stream.getvalue()).decode()
