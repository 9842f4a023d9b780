"""Put a section's spots on its image, and notice where the two do not belong together."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from spotatlas.core.errors import UserError
from spotatlas.inputs.sections.images import scale_factor
from spotatlas.store.records import Image, Section

_LOWRES_SIDE = 600  # in every Space Ranger; the hires image has 2,000 to 6,000
_THUMBNAIL_SIDE = 100  # too small to tell anything by
_CORNER = 0.3  # the lowres scale on a hires image leaves every spot within this share of its sides


def add_image(
    section: Section, images: Mapping[str, tuple[str, Callable[[], Image]]], factors: Mapping[str, Any]
) -> list[str]:
    """Give the section its image and its sizes. Return warnings.

    `images` has, for `lowres` and `hires`, what to call the image in a message, and how to read it, at the scale 1.
    `factors` are as in scalefactors_json.json.
    """
    section.spot_diameter = scale_factor(factors, "spot_diameter_fullres")
    section.microns_per_pixel = scale_factor(factors, "microns_per_pixel")
    scales = {size: scale_factor(factors, f"tissue_{size}_scalef") for size in ("lowres", "hires")}
    size = next((size for size in scales if scales[size] and size in images), None)
    if size is None:
        unscaled = [name for name, _ in images.values()][:1]
        return [f"Section '{section.name}': {name} is not shown, since no scale factor is given." for name in unscaled]

    (name, read), other = images[size], "hires" if size == "lowres" else "lowres"
    unscaled_image = read()
    placed = {
        key: replace(unscaled_image, scale=unscaled_image.scale * scale) for key, scale in scales.items() if scale
    }
    section.image = placed[size]
    if size == "lowres" and (hires_scale := scales["hires"]) and "hires" in images:
        with suppress(UserError):  # the small image will do
            section.image = _with_detail(placed[size], images["hires"][1](), hires_scale)
    xy, side = section.spots[["x", "y"]].dropna().to_numpy(), max(section.image.pixels.shape) / unscaled_image.scale
    if side < _THUMBNAIL_SIDE or not len(xy):
        return []
    fault = _fault(section.image, xy)
    # Any spots fit on an image at a smaller scale, so its size must speak for the other name as well.
    if other in placed and (side > 1.2 * _LOWRES_SIDE) == (other == "hires") and not _fault(placed[other], xy):
        sides = {key: _LOWRES_SIDE * image.scale / placed["lowres"].scale for key, image in placed.items()}
        if fault or abs(side / sides[other] - 1) < 0.02 < abs(side / sides[size] - 1):
            section.image = placed[other]
            return [
                f"Section '{section.name}': {name} has {side:,.0f} pixels a side, which suits Space Ranger's {other} "
                f"image and not its {size} one. It is shown at the {other} scale."
            ]
    return [
        f"Section '{section.name}': {fault} {name}. The estimates are not affected, but check that the image, the "
        "scale factors and the positions come from the same run."
    ] * bool(fault)


def _with_detail(small: Image, large: Image, scale: float) -> Image:
    """The large image is laid over the small one, so both must cover the same part of the slide."""
    extents = np.divide(small.pixels.shape[:2], small.scale), np.divide(large.pixels.shape[:2], large.scale * scale)
    return replace(small, detail=large.detail) if np.allclose(*extents, rtol=0.01) else small


def _fault(image: Image, xy: np.ndarray) -> str:
    """What is wrong with these positions, to be followed by the image's name."""
    at, sides = xy * image.scale, np.array(image.pixels.shape[1::-1])
    inside = ((at >= 0) & (at < sides)).all(axis=1)
    if inside.mean() < 0.75:
        return f"{1 - inside.mean():.0%} of its spots lie outside"
    if (at < _CORNER * sides).all():
        return "all its spots lie in one corner of"
    grey = image.pixels.mean(axis=2)
    glass = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    stained, under = np.abs(grey - glass) > 25, tuple(at[inside, ::-1].astype(int).T)
    is_blank = np.subtract(*np.percentile(grey[under], [75, 25])) < 6
    if is_blank and stained.mean() > 0.02 and stained[under].mean() < min(0.25, stained.mean()):
        return "its spots lie beside the tissue of"
    return ""
