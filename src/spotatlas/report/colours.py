"""A colour of its own for each cell type, region and niche, however many there are."""

from itertools import product

import numpy as np

# Paul Tol's muted scheme and Okabe and Ito's, which can be told apart with colour blindness.
TYPES = ("#332288", "#88ccee", "#cc6677", "#ddcc77", "#117733", "#882255", "#44aa99", "#999933", "#aa4499")
REGIONS = ("#e69f00", "#0072b2", "#009e73", "#f0e442", "#d55e00", "#56b4e9", "#cc79a7")
MISSING, OTHER = "#dde2e8", "#3a3a3a"
_MOST_CHROMA = 150  # of 255, so that a rare type does not outshine the common ones
_SENSITIVITY = np.array([3, 4, 2])  # of the eye to red, green and blue


def distinct(first: tuple[str, ...], number: int) -> list[str]:
    """After `first`, each is the colour furthest from all before it, and from the page's white and the text's black."""
    levels = np.linspace(20, 240, 9 + int(number ** (1 / 3))).astype(int)
    candidates = np.array([rgb for rgb in product(levels, repeat=3) if max(rgb) - min(rgb) <= _MOST_CHROMA])

    def distances(colour: str) -> np.ndarray:
        return (candidates - list(bytes.fromhex(colour[1:]))) ** 2 @ _SENSITIVITY

    colours = list(first[:number])
    nearest = np.min([distances(colour) for colour in ("#ffffff", "#000000", MISSING, *colours)], axis=0)
    while len(colours) < number:
        colours.append("#{:02x}{:02x}{:02x}".format(*candidates[nearest.argmax()]))
        nearest = np.minimum(nearest, distances(colours[-1]))
    return colours
