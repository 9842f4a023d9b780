"""The trial of a GPU kernel, with kernels that fail on the CPU as one might on a card."""

import os
import signal
import time

import pytest
import torch

from spotatlas.engine import fused, trial
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.likelihood import portable_kernel, triton_kernel
from spotatlas.engine.kernels.tiled import TiledKernel
from tests.engine.problems import simulated

pytestmark = pytest.mark.slow


class Crashing(TiledKernel):
    def add_part(self, *_):
        os.kill(os.getpid(), signal.SIGKILL)


class OffOnTheSecondCard(TiledKernel):
    def add_part(self, out, factors, *rest):
        factor = 1.01 if len(factors.detection) == 4 else 1  # of 9 spots, that rank has 4
        super().add_part(out, factors._replace(detection=factor * factors.detection), *rest)


class Slow(TiledKernel):
    def add_part(self, *arguments):
        time.sleep(0.25)
        super().add_part(*arguments)


def quick(counts, signatures):
    """Quick only because it slows down the PyTorch kernel of its process."""
    add_part = TiledKernel.add_part
    TiledKernel.add_part = lambda *arguments: time.sleep(0.25) or add_part(*arguments)
    return portable_kernel(counts, signatures)


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # not in the trial's own process
    return lambda kernel, ranks=1: trial.choose_kernel(simulated((9,))[0], Hardware("auto", ranks=ranks), kernel)


def test_a_fit_outlives_a_kernel_that_takes_its_process_down(choose, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(fused, "choose_kernel", lambda *_: choose(Crashing))

    record = fused.fit(simulated(max_steps=3)[0], Hardware("cpu"), tmp_path / "fit.pt").record

    assert record.steps == 3
    assert "the slower PyTorch kernel takes over: it does not run (it ended with code -9)" in caplog.text


def test_a_kernel_that_is_wrong_on_one_card_is_used_on_none(choose, caplog):
    assert choose(OffOnTheSecondCard, ranks=2) is portable_kernel
    assert "on GPU 1" in caplog.text


@pytest.mark.parametrize(("kernel", "chosen"), [(Slow, portable_kernel), (quick, quick)])
def test_a_sound_kernel_is_used_if_it_is_the_faster(choose, caplog, kernel, chosen):
    assert choose(kernel) is chosen
    assert "fails its trial" not in caplog.text


def test_triton_passes_its_trial():
    pytest.importorskip("triton")
    assert trial.try_kernel(triton_kernel, simulated((9,), n_genes=60)[0], Hardware("auto")) > 0
