"""Train the detector of nuclei on painted tissue, and write src/spotatlas/nuclei/detector.npz.

It takes a few minutes on one core. `python -m benchmarks.nuclei` then measures it on real tissue.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

from benchmarks.painted_tissue import paint, photograph
from spotatlas.nuclei import detector

SIDE, CROP, BATCH, WIDTH = 160, 72, 8, 24
PEAK_WIDTH = 1.6  # micrometres: the standard deviation of the bump that marks a centre


class Network(nn.ModuleList):
    """`detector.scores` is the same in NumPy."""

    def __init__(self) -> None:
        first = nn.Conv2d(2, WIDTH, detector.FIRST_KERNEL, stride=2)
        middle = [nn.Conv2d(WIDTH, WIDTH, 3, dilation=step) for step in detector.DILATIONS]
        super().__init__([first, *middle, nn.Conv2d(WIDTH, 4, 1)])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        first, *middle, last = self
        features = first(images).relu()
        for layer, step in zip(middle, detector.DILATIONS, strict=True):
            features = features[..., step:-step, step:-step] + layer(features).relu()
        return nn.functional.pixel_shuffle(last(features), 2)[:, 0]


def examples(n_paintings: int, rng: np.random.Generator) -> np.ndarray:
    """The network's two inputs and its target, for two photographs of each painting."""
    made, pixels = [], np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0) + 0.5
    for _ in range(n_paintings):
        stains, centres = paint(SIDE, rng)
        target = np.exp(-0.5 * (KDTree(centres).query(pixels, distance_upper_bound=6)[0] / PEAK_WIDTH) ** 2)
        for _ in range(2):
            photo = photograph(stains, rng)
            palest, darkest = detector.stain_levels(photo)
            # A section's darkest nuclei may lie far from this patch.
            image = detector.network_input(photo, palest, darkest * rng.lognormal(0.05, 0.2))
            made.append(np.dstack([image, target]).astype(np.float32))
    return np.array(made)


def train(data: np.ndarray, steps: int, rng: np.random.Generator) -> Network:
    network, inner = Network().to(memory_format=torch.channels_last), slice(detector.MARGIN, -detector.MARGIN)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        corners = zip(rng.integers(len(data), size=BATCH), *rng.integers(SIDE - CROP, size=(2, BATCH)), strict=True)
        crops = [np.rot90(data[i, y : y + CROP, x : x + CROP], rng.integers(4)) for i, y, x in corners]
        batch = torch.from_numpy(np.array(crops)).permute(0, 3, 1, 2)
        optimiser.zero_grad()
        nn.functional.mse_loss(network(batch[:, :2]), batch[:, 2, inner, inner]).backward()
        optimiser.step()
        schedule.step()
    return network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paintings", type=int, default=400)
    parser.add_argument("--steps", type=int, default=5000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    weights = train(examples(arguments.paintings, rng), arguments.steps, rng).state_dict()
    np.savez(Path(detector.__file__).with_suffix(".npz"), **{name: each.numpy() for name, each in weights.items()})
