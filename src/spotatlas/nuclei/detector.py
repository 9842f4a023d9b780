"""Find the centres of nuclei in H&E at one micrometre a pixel, with a small convolutional network.

`python -m benchmarks.train_detector` makes its weights, from painted tissue alone. The few numbers below that turn
its scores into nuclei were chosen on real tissue: docs/nuclei.md says on which.
"""

from functools import cache
from importlib import resources

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

DILATIONS = (1, 2, 1, 1)  # of the 3 x 3 layers, which work on every second pixel
FIRST_KERNEL = 6
MARGIN = FIRST_KERNEL // 2 - 1 + 2 * sum(DILATIONS)  # pixels that the network loses on each side
# By the size of the image's pixels: the evidence at which as many nuclei are missed as are made up.
_LEAST_EVIDENCE = {2: 0.65, 3: 0.35, 4: 0.21, 5: 0.1}
_BLOB_WEIGHT = {2: 1.25, 3: 0.0}  # in coarser pixels, neighbouring nuclei are one blob
_BLOB_WIDTH = 2.2
# Haematoxylin's row of the colour deconvolution of Ruifrok and Johnston (2001).
_HAEMATOXYLIN = np.array([1.88, -0.07, -0.6], np.float32)
ABSORBANCE = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)  # the 8 keeps the noise of black pixels small


def stain_levels(pixels: np.ndarray) -> tuple[np.ndarray, float]:
    """The absorbance of the palest pixels, and the haematoxylin of the darkest above that."""
    absorbed = ABSORBANCE[pixels].reshape(-1, 3)
    palest = np.quantile(absorbed, 0.01, axis=0).astype(np.float32)
    return palest, float(np.quantile((absorbed - palest) @ _HAEMATOXYLIN, 0.99))


def network_input(pixels: np.ndarray, palest: np.ndarray, darkest: float) -> np.ndarray:
    """Haematoxylin, and all that absorbs green, on a scale that does not depend on the strength of the stain."""
    absorbed = (ABSORBANCE[pixels] - palest) / np.float32(darkest)
    return np.stack([2 * absorbed @ _HAEMATOXYLIN - 1, np.log1p(2 * absorbed[..., 1].clip(0)) - 1], axis=-1)


def scores(image: np.ndarray) -> np.ndarray:
    """Near 1 at the centre of a nucleus. The sides of `image` are even, and the answer lacks its `MARGIN`."""
    weights = _weights()

    def layer(number: int, windows: np.ndarray) -> np.ndarray:
        kernel = weights[f"{number}.weight"].transpose(2, 3, 1, 0)
        return np.tensordot(windows.transpose(0, 1, 3, 4, 2), kernel, 3) + weights[f"{number}.bias"]

    features = layer(0, sliding_window_view(image, (FIRST_KERNEL,) * 2, (0, 1))[::2, ::2]).clip(0)
    for number, step in enumerate(DILATIONS, start=1):
        windows = sliding_window_view(features, (2 * step + 1,) * 2, (0, 1))[..., ::step, ::step]
        features = features[step:-step, step:-step] + layer(number, windows).clip(0)
    quarters = layer(len(DILATIONS) + 1, features[..., None, None])
    rows, columns, _ = quarters.shape
    return quarters.reshape(rows, columns, 2, 2).swapaxes(1, 2).reshape(2 * rows, 2 * columns)


def evidence(image: np.ndarray, microns_per_pixel: float) -> np.ndarray:
    """The network's scores plus a plain filter for round blobs of haematoxylin. The two err in different places."""
    blobs = -ndimage.gaussian_laplace(image[..., 0], _BLOB_WIDTH)[MARGIN:-MARGIN, MARGIN:-MARGIN] * _BLOB_WIDTH**2
    return ndimage.gaussian_filter(scores(image), 0.8) + _at(microns_per_pixel, _BLOB_WEIGHT) * blobs


def peaks(found: np.ndarray, microns_per_pixel: float) -> np.ndarray:
    """x and y of each nucleus. The first pixel reaches from 0 to 1. `microns_per_pixel` is the original image's."""
    least = _at(microns_per_pixel, _LEAST_EVIDENCE)
    return np.argwhere((found == ndimage.maximum_filter(found, 3)) & (found > least))[:, ::-1] + 0.5


def _at(microns_per_pixel: float, table: dict[int, float]) -> float:
    return float(np.interp(microns_per_pixel, list(table), list(table.values())))


@cache
def _weights() -> dict[str, np.ndarray]:
    with resources.files("spotatlas.nuclei").joinpath("detector.npz").open("rb") as file:
        return dict(np.load(file))
