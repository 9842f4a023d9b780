import shutil
import subprocess
import sys

from tests.project import ROOT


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
