"""What a training job leaves behind: plain arrays, which later steps read without loading a model."""

import json
import resource
import sys
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np

from spotatlas.core.files import atomic
from spotatlas.core.lognormal import LogNormal
from spotatlas.core.reading import reading_back
from spotatlas.model.cell2location import OF_SPOTS, SHARED

# cell2location's sites, by what their first axis is. All others belong to the genes, or to the whole assay.
SPOT_SITES = tuple(OF_SPOTS)
SECTION_SITES = tuple(name for name, site in SHARED.items() if site.axes[0] == "sections")

# Release 0.1.0 saved no versions with a fit, but allowed only these.
_FIRST_VERSIONS = {"spotatlas": "0.1.0", "cell2location": "0.1.5", "pyro-ppl": "1.9.1", "torch": "2.13.0"}


def installed_versions() -> dict[str, str]:
    """Of the packages that decide a fit's answer."""
    return {name: version(name) for name in _FIRST_VERSIONS}


def host_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@dataclass
class TrainingRecord:
    """How a fit went."""

    engine: str
    device: str = ""  # the one really used, such as "cpu (2 threads)" or "cuda (NVIDIA H100)"
    kernel: str = ""
    steps: int = 0
    converged: bool | None = None  # None: the schedule had no stopping rule
    setbacks: int = 0  # times that steps that diverged were undone
    seconds: float = 0.0  # of training, over all attempts
    peak_bytes: int = 0  # on the training device
    loss_steps: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=installed_versions)
    passes: int | None = None  # over all counts. The other steps read samples
    held_background: bool = False  # whether the mean and the shape of the background's prior were fixed


@dataclass
class Fit:
    """The posterior of every site, under cell2location's names. Its spots and sections are in the problem's order."""

    sites: dict[str, LogNormal]
    record: TrainingRecord
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # what a tuned fit has in place of sites

    def shared_sites(self) -> dict[str, LogNormal]:
        return {name: site for name, site in self.sites.items() if name not in SPOT_SITES}

    def save(self, path: str | Path) -> None:
        arrays = {name: np.stack(site) for name, site in self.sites.items()} | self.arrays
        about = json.dumps({"record": asdict(self.record), "arrays": list(self.arrays)})
        with atomic(path) as partial:
            np.savez(partial, about=about, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_back(path), Path(path).open("rb") as stream, np.load(stream) as stored:
            about = json.loads(str(stored["about"]))
            arrays = {name: stored[name] for name in about.get("arrays", ())}
            sites = {name: LogNormal(*stored[name]) for name in stored.files if name not in {"about", *arrays}}
        return cls(sites, TrainingRecord(**{"versions": _FIRST_VERSIONS} | about["record"]), arrays)
