"""What an engine is given. Importing this file loads no torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy import sparse

from spotatlas.core.digests import digest, file_digest
from spotatlas.core.lognormal import LogNormal
from spotatlas.core.threads import in_threads
from spotatlas.engine.fit import Fit, installed_versions

_BLOCK_SPOTS = 37  # so that even a small section has several


class CountSource(Protocol):
    """One section's part of a problem."""

    def __len__(self) -> int: ...

    def blocks(self) -> Iterator[sparse.csr_matrix]:
        """Its counts, a few spots at a time."""


@dataclass(frozen=True)
class InMemory:
    """A `CountSource` for a small fit."""

    counts: sparse.csr_matrix

    def __len__(self) -> int:
        return self.counts.shape[0]

    def blocks(self) -> Iterator[sparse.csr_matrix]:
        return (self.counts[start : start + _BLOCK_SPOTS] for start in range(0, len(self), _BLOCK_SPOTS))


@dataclass(frozen=True)
class Problem:
    """Everything that decides the answer of a fit with cell2location's priors."""

    sections: Sequence[CountSource]
    signatures: np.ndarray  # genes x types
    cells_per_spot: float
    detection_mean: float
    detection_alpha: np.ndarray  # for each section
    seed: int = 0
    max_steps: int | None = None
    frozen: dict[str, LogNormal] = field(default_factory=dict)  # sites that are drawn from, and not trained
    nuclei: np.ndarray | None = None  # for each spot; NaN if not counted
    nuclei_error: float | None = None
    spot_weight: float = 1  # the shared sites are fitted as if each spot were there this many times
    large_background: bool = False  # start every section with one, and hold its prior. Decided for a whole assay

    def fingerprint(self) -> str:
        """Differs if any field differs, down to a single count."""
        counts = in_threads(lambda each: [digest(b.indptr, b.indices, b.data) for b in each.blocks()], self.sections)
        return digest(vars(self) | {"sections": list(counts)})


@cache
def engine_fingerprint() -> str:
    """Differs if the model or the engine differs, so that no checkpoint outlives the code that made it."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("engine/**/*.py"), *package.glob("model/**/*.py")])
    return digest(installed_versions(), [file_digest(path) for path in sources])


@dataclass(frozen=True)
class Hardware:
    """Where a fit runs, which changes its speed and not its answer."""

    device: str = "auto"
    threads: int = 1
    ranks: int = 1
    was_given_gpu: bool = False


def load_engine(name: str) -> Callable[[Problem, Hardware, Path], Fit]:
    """It fits the problem. It goes on from the checkpoint at the path if that exists, and keeps it up to date."""
    return import_module({"fused": "spotatlas.engine.fused", "cell2location": "spotatlas.engine.stock"}[name]).fit


def detection_mean(signatures: np.ndarray, *, mean_counts: float, cells_per_spot: float) -> float:
    """cell2location's prior for detection efficiency: a cell's counts in a spot over its counts in the reference."""
    return mean_counts / cells_per_spot / float(signatures.sum(axis=0, dtype=np.float64).mean())
