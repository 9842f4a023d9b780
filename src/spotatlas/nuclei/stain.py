"""Tell H&E from the other images that come with a section."""

import numpy as np

from spotatlas.nuclei.detector import ABSORBANCE, stain_levels

_DARK = 50  # of 255. Half of a fluorescence image is darker, and half of the darkest H&E is far lighter
_STAINED = 0.2  # the absorbance that tells tissue from glass


def unlike_h_and_e(pixels: np.ndarray) -> str | None:
    """Why these RGB pixels are no H&E, as the end of a sentence about their image."""
    if np.median(pixels.mean(axis=-1)) < _DARK:
        return "is mostly dark, like a fluorescence image"
    absorbed = ABSORBANCE[pixels].reshape(-1, 3) - stain_levels(pixels)[0]
    red, green, blue = absorbed[absorbed.max(axis=1) > _STAINED].T
    if len(red) < 0.01 * len(absorbed):
        return "is blank under the spots"
    # Haematoxylin and eosin both absorb green, and let blue through.
    if np.mean((green > 1.05 * blue) & (green > 0.75 * red)) < 0.7:
        return "is not in the pink and purple of H&E"
    return None
