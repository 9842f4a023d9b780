"""Learn the shared parameters, and solve a chunk's spots. On a CPU, neither loads PyTorch."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import pynvml
from scipy import sparse

from spotatlas.core.threads import allowed_threads, in_threads, limited_threads
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.engine.fit import Fit, TrainingRecord, host_peak_bytes
from spotatlas.engine.interface import CountSource, Hardware, InMemory
from spotatlas.model.tuned.calibration import self_test_spots
from spotatlas.model.tuned.learning import Sample, learn
from spotatlas.model.tuned.likelihood import ROUNDS, Hold
from spotatlas.model.tuned.parameters import SpotModel

log = logging.getLogger(__name__)
_SETTLED = 0.005  # the relative change of the misfit in the last step


@dataclass(frozen=True)
class Devices:
    holds: list[Hold]  # one for each GPU, or one for all the CPU's threads
    name: str
    kernel: str
    peak_bytes: Callable[[], int]
    guard: Callable[[], AbstractContextManager[None]] = nullcontext

    @classmethod
    def claim(cls, hardware: Hardware) -> Self:
        if hardware.device == "cuda" or hardware.was_given_gpu or (hardware.device == "auto" and _has_driver()):
            from spotatlas.engine import devices
            from spotatlas.engine.direct.gpu import TorchSpots
            from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES

            cards = [devices.claim_device(hardware, rank) for rank in range(hardware.ranks)]
            if cards[0].type not in NUMBA_DEVICES:
                holds: list[Hold] = [partial(TorchSpots, card) for card in cards]
                name = devices.describe_device(cards[0]) + (f" x {len(cards)}" if len(cards) > 1 else "")
                guard = devices.explaining_out_of_memory
                return cls(holds, name, "torch", lambda: sum(map(devices.peak_bytes, cards)), guard)
        name, before = f"cpu ({allowed_threads()} thread{'s' * (allowed_threads() > 1)})", host_peak_bytes()
        log.info("Device: %s", name)
        return cls([CpuSpots], name, "numba", lambda: host_peak_bytes() - max(0, before - 2**29))

    def record(self, began: float, **fields: object) -> TrainingRecord:
        seconds = time.perf_counter() - began
        return TrainingRecord("direct", self.name, self.kernel, seconds=seconds, peak_bytes=self.peak_bytes(), **fields)  # type: ignore[arg-type]


def _has_driver() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


@contextmanager
def working_on(hardware: Hardware) -> Iterator[Devices]:
    with limited_threads(hardware.threads):
        devices = Devices.claim(hardware)
        with devices.guard():
            yield devices


def fit_shared(sample: Sample, devices: Devices) -> Fit:
    """Its arrays are a `TunedModel`'s, and the self-test's spots."""
    began = time.perf_counter()
    learnt = learn(sample, devices.holds[0])
    misfits = learnt.misfits
    record = devices.record(
        began,
        steps=len(misfits),
        converged=len(misfits) > 1 and bool(abs(misfits[-1] - misfits[-2]) < _SETTLED * abs(misfits[-1]) + 1),
        loss_steps=list(range(1, len(misfits) + 1)),
        losses=[float(each) for each in misfits],
    )
    tested = self_test_spots(learnt.simulator, learnt.depth, sample.cells_per_spot, sample.seed)
    record.seconds = time.perf_counter() - began
    return Fit({}, record, learnt.model.to_arrays() | tested)


def solve_spots(
    model: SpotModel, sections: Sequence[CountSource], devices: Devices
) -> tuple[np.ndarray, TrainingRecord]:
    """Each spot's counts by type and unknown population. `sections` have the model's genes, and are read once."""
    began, n_spots, done = time.perf_counter(), sum(map(len, sections)), 0
    counts = np.empty((n_spots, model.owners.shape[1]), np.float32)

    def solve(block: sparse.csr_matrix, hold: Hold = devices.holds[0]) -> np.ndarray:
        return hold(block).solve(model.likelihood) @ model.owners

    def on_each_card(blocks: Iterator[sparse.csr_matrix]) -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(len(devices.holds)) as pool:
            while batch := list(islice(blocks, len(devices.holds))):
                yield from pool.map(solve, batch, devices.holds)

    blocks = (block for section in sections for block in section.blocks())
    for solved in in_threads(solve, blocks) if devices.kernel == "numba" else on_each_card(blocks):
        counts[done : done + len(solved)] = solved
        if 20 * (done + len(solved)) // n_spots > 20 * done // n_spots:
            log.info("Step %d of %d spots", done + len(solved), n_spots)
        done += len(solved)
    return counts, devices.record(began, steps=ROUNDS, converged=True, passes=1)


def fit_proportions(sample: Sample, devices: Devices) -> np.ndarray:
    """A whole fit of the sample's own spots, without the merge's correction for stray RNA."""
    model = learn(sample, devices.holds[0]).model
    counts, _ = solve_spots(model.spot_model, [InMemory(sample.counts[:, model.spot_model.genes])], devices)
    return model.read_out(model.spot_model.fitted_spots(counts))[0]
