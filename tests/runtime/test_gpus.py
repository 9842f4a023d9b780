"""No test machine has a card, so NVML's answers are written out here."""

import os
import threading
from types import SimpleNamespace

import pynvml
import pytest
from filelock import FileLock

from spotatlas.core.units import GIB
from spotatlas.plan.budget import Budget
from spotatlas.runtime import gpus
from spotatlas.runtime.memory import find_budget

SIZES = {"GPU-aaaa": 80, "GPU-bbbb": 40, "MIG-cccc": 20, "MIG-dddd": 5}
SLICES = {("GPU-bbbb", 0): "MIG-cccc", ("GPU-bbbb", 2): "MIG-dddd"}


@pytest.fixture
def a_whole_and_a_divided_card(monkeypatch):
    def slice_of(card, place):
        if (card, place) not in SLICES:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return SLICES[card, place]

    answers = {
        "Count": lambda: 2,
        "HandleByIndex": list(SIZES).__getitem__,
        "MaxMigDeviceCount": lambda card: 7,
        "MigDeviceHandleByIndex": slice_of,
        "UUID": str,
        "MemoryInfo": lambda uuid: SimpleNamespace(total=SIZES[uuid] * GIB),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)


@pytest.mark.usefixtures("a_whole_and_a_divided_card")
@pytest.mark.parametrize(
    ("named", "gib", "source"),
    [
        ("0", 80, "detected"),
        ("GPU-aa", 80, "detected"),
        ("MIG-cccc", 20, "detected"),
        ("1", 5, "detected"),
        ("MIG-GPU-bbbb/1/0", 10, "assumed"),
    ],
)
def test_a_card_or_a_mig_slice_is_planned_as_a_gpu_of_its_own_size(monkeypatch, tmp_path, named, gib, source):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert find_budget(None, asked="auto", on_cluster=False, kept=tmp_path / "kept") == Budget("cuda", gib, source)


@pytest.mark.usefixtures("a_whole_and_a_divided_card")
def test_each_slice_can_take_a_job_and_hidden_gpus_are_not_planned_for(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.visible_gpus() == ["GPU-aaaa", "MIG-cccc", "MIG-dddd"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_budget(None, asked="auto", on_cluster=False, kept=tmp_path / "kept").device == "cpu"


def test_a_job_says_that_it_waits_for_gpus_and_takes_the_free_ones(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    said = []
    monkeypatch.setattr(gpus.log, "info", lambda text, *values: said.append(text % values))
    brief = FileLock(tmp_path / "gpu-2.lock", thread_local=False)
    brief.acquire()
    threading.Timer(0.5, brief.release).start()

    with FileLock(tmp_path / "gpu-0.lock"), gpus.lease_gpus(2, tmp_path):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,6"

    assert said[0] == "Waiting for other jobs of this project to free 2 of the GPUs 4, 5, 6."
