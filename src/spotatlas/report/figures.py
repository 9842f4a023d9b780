"""Numbers turned into the positions and words that the template draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_CURVE_POINTS = 200


def loss_curve(fit: Mapping[str, Any]) -> dict[str, Any]:
    """In a box of 100 x 100. The height is the logarithm of the loss above its lowest, so that the end can be seen."""
    steps, losses = np.array(fit["loss_steps"], float), np.array(fit["losses"], float)
    if not len(losses):
        return {"points": "", "top": 0}
    excess = (losses - losses.min()) / abs(losses.min())
    top = max(0, int(np.ceil(np.log10(excess.max() + 1e-4))))
    heights = (np.log10(excess + 1e-4) + 4) / (top + 4)
    shown = np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).astype(int))
    points = zip(100 * steps[shown] / steps[-1], 100 - 100 * heights[shown], strict=True)
    return {"points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points), "top": top}


def number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)
