"""Keep this importable with only pytest, so that tests/kernels runs where only torch, Triton and numba are."""

import os
import shutil
import subprocess

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers fill the cores, and its idle threads would spin
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


@pytest.fixture
def small_disk(request, tmp_path):
    """Of 1 MiB, unless the test gives a size as the fixture's parameter."""
    size = getattr(request, "param", "1m")
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)
