"""Painted H&E tissue with known nuclei, at one micrometre a pixel. The detector of nuclei learns from nothing else."""

from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy import ndimage

# What each stain absorbs of red, green and blue: haematoxylin, eosin, and the eosin of red blood cells.
_STAINS = np.array([[0.65, 0.72, 0.32], [0.12, 0.95, 0.35], [0.08, 0.85, 0.6]])


class Painting(NamedTuple):
    stains: np.ndarray  # rows x columns x the amount of each of the three
    centres: np.ndarray  # x and y of each nucleus; the first pixel reaches from 0 to 1


def paint(side: int, rng: np.random.Generator) -> Painting:
    """Cytoplasm, fibres and gaps, with patches of nuclei of three kinds, and some red blood cells."""

    def noise(*grain: float) -> np.ndarray:
        step = max(1, int(min(grain) / 2))
        coarse = rng.normal(size=(side // step + 2,) * 2)
        field = ndimage.gaussian_filter(coarse, np.broadcast_to(grain, 2) / step, mode="wrap")
        return (ndimage.zoom(field, step, order=1) if step > 1 else field)[:side, :side] / field.std()

    def above(field: np.ndarray, level: float, sharpness: float = 4) -> np.ndarray:
        return np.clip((field - level) * sharpness + 0.5, 0, 1)

    uniform = rng.uniform
    is_stroma = above(noise(20), uniform(-0.5, 1.5))
    bent = np.indices((side, side)) + uniform(1, 5) * np.array([noise(12), noise(12)])
    fibres = ndimage.map_coordinates(noise(uniform(0.6, 1.6), uniform(3, 12)), bent, order=1, mode="reflect")
    grain = 1 + uniform(0.05, 0.3) * noise(uniform(0.5, 1.2)) + uniform(0.05, 0.35) * noise(uniform(1.2, 4))
    cytoplasm = (grain * np.exp(0.25 * noise(12))).clip(0) * (1 - is_stroma)
    stroma = (1 + uniform(0.2, 0.6) * fibres).clip(0) * is_stroma
    haematoxylin = cytoplasm * uniform(0.03, 0.5) + stroma * uniform(0, 0.35)
    haematoxylin += uniform(0, 0.6) * above(fibres, uniform(1, 2.5), 1.5) * above(noise(10), uniform(-0.5, 1.5))
    eosin = cytoplasm * uniform(0.02, 0.6) + stroma * uniform(0.1, 1.1)
    gaps = np.maximum(
        above(noise(uniform(1, 3)), uniform(0, 2.5), uniform(1, 4)), above(noise(uniform(6, 18)), uniform(0.6, 3), 12)
    )
    cracks = above(-abs(noise(uniform(2, 6))), -uniform(0.05, 0.3), 5) * above(noise(6), uniform(-1, 3))
    kept = 1 - np.maximum(gaps, cracks)
    stains = np.stack([haematoxylin * kept, eosin * kept, np.zeros_like(kept)], axis=-1)

    kinds = [_kind(rng, *radii) for radii in ((2, 3), (2.6, 4.2), (3.2, 6))]
    kind_at = np.argmax([noise(18) + uniform(-1, 1) for _ in kinds], axis=0)
    crowding = above(noise(14), uniform(-2, 1), 1) * (1 - 0.93 * is_stroma) * (1 - 0.8 * gaps) + 0.01
    bleeding, chromatin = above(noise(8), uniform(1, 4)), noise(uniform(0.4, 1))
    pinkness, own_pink, rim = uniform(0.5, 1.1), uniform(0, 0.4), uniform(0, 3)
    taken, centres = np.zeros((side, side), bool), []
    for y, x in uniform(0, side, (int(side**2 * uniform(0.005, 0.08)), 2)):
        at = int(y), int(x)
        is_blood = rng.random() < bleeding[at]
        if taken[at] or not (is_blood or rng.random() < crowding[at]):
            continue
        radius, stretch, darkness, hollowness = kinds[0 if is_blood else kind_at[at]]
        radius, stretch, angle = radius * rng.lognormal(0, 0.17), 1 + stretch * rng.exponential(), uniform(0, np.pi)
        if is_stroma[at] > 0.5 and rng.random() < 0.6:  # a spindle along the fibres
            radius, stretch, angle = uniform(2, 3.3), uniform(1.8, 4.5), rng.normal(0, 0.3)
        reach = int(radius * stretch**0.5 + 6)
        window = tuple(slice(max(0, middle - reach), min(side, middle + reach + 1)) for middle in at)
        rows, columns = np.ogrid[window]
        offset = (columns + 0.5 - x + 1j * (rows + 0.5 - y)) * np.exp(-1j * angle)
        distance = np.hypot(offset.real / stretch**0.5, offset.imag * stretch**0.5) / radius
        distance = distance * (1 + uniform(0, 0.12) * np.cos(3 * np.angle(offset) + uniform(0, 6)))
        body = np.clip((1 - distance) * radius * uniform(0.5, 1.2) + 0.5, 0, 1)
        if (body * taken[window]).sum() > 0.12 * body.sum():
            continue
        # The cell's own cytoplasm reaches into the gaps around it.
        halo = np.clip((1 - distance) * radius + rim * uniform(0, 1.5), 0, 1) * (1 - kept[window]) * ~taken[window]
        whole = np.stack([haematoxylin[window], eosin[window]], axis=-1)
        stains[window][..., :2] += halo[..., None] * (whole - stains[window][..., :2])
        taken[window] |= body > 0.5
        if is_blood:
            amounts = np.array([0.03, 0.2, uniform(0.6, 1.5)])
        else:
            texture = 1 + (0.08 + 0.35 * hollowness) * chromatin[window] - hollowness * (1 - distance.clip(0, 1) ** 3)
            inside = darkness * rng.lognormal(0, 0.2) * texture.clip(0.1) + 0.7 * haematoxylin[window].mean()
            amounts = np.stack([inside, pinkness * eosin[window] + own_pink * inside, 0 * inside], axis=-1)
            centres.append((x, y))
        stains[window] += body[..., None] * (amounts - stains[window])
    return Painting(stains.astype(np.float32), np.reshape(centres, (-1, 2)))


def _kind(rng: np.random.Generator, smallest: float, largest: float) -> tuple[float, float, float, float]:
    """Radius, stretch, darkness and hollowness. Large nuclei are paler, and their chromatin lies at the rim."""
    radius = rng.uniform(smallest, largest)
    return radius, rng.uniform(0.1, 0.5), rng.uniform(0.5, 1.1) * (2.6 / radius) ** 0.6, rng.uniform(0, radius / 8)


def photograph(stains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As RGB, with a laboratory's own staining and a scanner's own focus and noise."""
    colours = (
        (_STAINS + rng.normal(0, 0.06, (3, 3))).clip(0) * rng.lognormal(0.3, 0.35) * rng.lognormal(0, 0.35, (3, 1))
    )
    light = np.exp(-stains @ colours.astype(np.float32)) * rng.uniform(205, 250) + rng.uniform(0, 12)
    blur = 0.3 + rng.exponential(0.25)
    light = ndimage.gaussian_filter(light, (blur, blur, 0)) + rng.normal(0, rng.uniform(0.5, 3), light.shape)
    picture = PIL.Image.fromarray(light.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.15:  # as coarse as Space Ranger's hires image
        picture = picture.resize((int(picture.width / rng.uniform(1.5, 5)),) * 2).resize(picture.size)
    return np.asarray(picture)
