"""The part of each section's image that lies under its map."""

from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from spotatlas.core.threads import in_threads
from spotatlas.report.frames import Frame
from spotatlas.store.records import Image
from spotatlas.store.sections import SectionStore

_QUALITIES = (75, 50)
_SMALLEST_SIDE = 32
_PIXELS_PER_CHARACTER = 10  # more than a stain ever packs to, so larger sizes are not worth trying

Stain = dict[str, Any]


def pack_stains(store: SectionStore, frames: Mapping[str, Frame], room: float) -> tuple[dict[str, Stain | None], int]:
    """Every section's small image, within `room` characters. What is left buys the large ones, in the sheet's order.

    Also returns how many sections have their large one.
    """

    def small(name: str) -> Stain | None:
        image = store[name].image()
        return _pack(image, frames[name], room / len(frames)) if image else None

    stains = dict(zip(frames, in_threads(small, frames), strict=True))
    spare, n_sharp = room - sum(len(stain["webp"]) for stain in stains.values() if stain), 0
    for name, stain in stains.items():
        if not stain or not (image := store[name].sharp_image()):
            continue
        sharp = _pack(image, frames[name], spare + len(stain["webp"]))
        if not sharp or sharp["width"] <= stain["width"]:
            break
        stains[name], spare = sharp, spare + len(stain["webp"]) - len(sharp["webp"])
        if not sharp["isWhole"]:
            break
        n_sharp += 1
    return stains, n_sharp


def _pack(image: Image, frame: Frame, most_characters: float) -> Stain | None:
    """A WebP in base64, and its left, top, width and height in the frame. None if the image lies elsewhere."""
    size = image.pixels.shape[1::-1]
    start = np.floor(frame.corner * image.scale).clip(0, size).astype(int)
    stop = np.ceil((frame.corner + frame.side) * image.scale).clip(0, size).astype(int)
    if (stop <= start).any():
        return None
    picture = PIL.Image.fromarray(image.pixels[start[1] : stop[1], start[0] : stop[0]])
    webp = _shrink_to(picture, most_characters)
    # The darker half is the tissue, against which the legend shows the spots' colours.
    colours = np.asarray(picture.resize((_SMALLEST_SIDE,) * 2, PIL.Image.Resampling.BOX)).reshape(-1, 3)
    tone = colours[colours.sum(axis=1) <= np.median(colours.sum(axis=1))].mean(axis=0)
    return {
        "webp": webp,
        "box": [*frame.place(start / image.scale), *((stop - start) / image.scale / frame.side)],
        "tone": tone.round().tolist(),
        "width": picture.width,
        "isWhole": bool(picture.width == stop[0] - start[0]),
    }


def _shrink_to(picture: PIL.Image.Image, most_characters: float) -> str:
    """Shrinks the picture in place, as far as needed, and returns its WebP."""
    if is_tight := most_characters * _PIXELS_PER_CHARACTER < picture.width * picture.height:
        picture.thumbnail((max(int((most_characters * _PIXELS_PER_CHARACTER) ** 0.5), _SMALLEST_SIDE),) * 2)
    for quality in _QUALITIES[is_tight:]:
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
