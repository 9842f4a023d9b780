"""No test machine has a card, so NVML's answers are written out here."""

import os
import re
import shutil
import threading
from types import SimpleNamespace

import pynvml
import pytest
from filelock import FileLock

from benchmarks import runs
from spotatlas.cli.simulate import make_section, make_tissue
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
    ("named", "seen_by_cuda", "gib"),
    [
        ("1", [80], 80),  # CUDA counts the fastest first, and NVML by the slots
        ("0", [20], 20),
        ("GPU-aa", [80], 80),
        ("MIG-cccc", [20], 20),
        ("MIG-GPU-bbbb/1/0", [5], 5),
        ("MIG-cccc,MIG-dddd", [20], 5),  # a process sees one slice, and a job may be given the other
        (None, [20], 5),
    ],
)
def test_the_plan_is_for_the_smallest_card_or_slice_that_a_job_may_get(monkeypatch, tmp_path, named, seen_by_cuda, gib):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if named:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    monkeypatch.setattr(gpus, "_ask_pytorch", lambda _: (None, [*seen_by_cuda]))
    assert find_budget(None, asked="auto", on_cluster=False, kept=tmp_path / "kept") == Budget("cuda", gib, "detected")


@pytest.mark.slow
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine without a GPU")
@pytest.mark.usefixtures("a_whole_and_a_divided_card")
def test_the_plan_and_the_console_say_that_pytorch_cannot_use_the_gpu(monkeypatch, tmp_path, caplog):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tissue = make_tissue(100, 3)
    sheet = runs.write_sheet(tmp_path, [("A", make_section(tissue, 20))])

    runs.plan(tmp_path, sheet, tissue.signatures, mapping={"device": "auto"})

    said = r"Warning: This machine has a GPU, but PyTorch .*\. So the fits run on the CPU\."
    assert re.search(f"on the CPU with (?s:.*){said}", (tmp_path / "results/plan.txt").read_text())
    assert re.search(said, caplog.text)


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
