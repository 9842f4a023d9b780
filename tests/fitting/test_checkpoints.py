import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.fitting import checkpoints, signatures
from tests.project import ROOT

VALUES = np.arange(600.0).reshape(3, 200)
DAMAGE = {
    "empty": lambda whole: b"",
    "truncated": lambda whole: whole[: len(whole) // 2],
    "overwritten": lambda whole: b"something else",
    "one number changed": lambda whole: whole.replace(VALUES[1, 0].tobytes(), bytes(8)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["regression", "mapping"])
def test_a_damaged_checkpoint_is_trained_again_and_then_reused(tmp_path, monkeypatch, kind, damage):
    fit = Fit({}, TrainingRecord("fused", "cpu", "numba", steps=1, converged=True), {"values": VALUES})
    engine = Mock(return_value=fit if kind == "mapping" else VALUES)
    monkeypatch.setattr(checkpoints, "load_engine", lambda name: engine)

    def run():
        if kind == "mapping":
            return checkpoints.train(Mock(fingerprint=lambda: "counts"), "fused", Mock(), tmp_path).arrays["values"]
        return signatures._kept(checkpoints.checkpoint_file(tmp_path, "cells"), engine)

    run()
    (done,) = tmp_path.iterdir()
    done.write_bytes(DAMAGE[damage](done.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(run(), VALUES)
        assert engine.call_count == 2


def test_a_change_to_the_engines_code_renames_every_checkpoint_and_a_change_to_other_code_does_not(tmp_path):
    package = tmp_path / "spotatlas"
    shutil.copytree(ROOT / "src/spotatlas", package, ignore=shutil.ignore_patterns("__pycache__", "workflow"))
    code = """
from pathlib import Path
from spotatlas.engine.interface import engine_fingerprint
from spotatlas.fitting.checkpoints import checkpoint_file
for changed in ("core/units.py", "report/page.py", "engine/kernels/cpu.py", "model/cell2location.py"):
    with open(f"spotatlas/{changed}", "a") as file:
        file.write("CHANGED = True")
    engine_fingerprint.cache_clear()
    print(checkpoint_file(Path(), "a problem"))
"""
    first, second, *others = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert first == second
    assert len({second, *others}) == 3
