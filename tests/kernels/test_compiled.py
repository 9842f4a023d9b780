import subprocess
import sys
from pathlib import Path

import spotatlas

LOOP = """
from spotatlas.core.compiled import compiled
from toy.middle import FACTOR

@compiled(fastmath=True)
def scaled(x):
    return x * FACTOR
"""


def test_a_loop_is_compiled_again_only_when_a_file_that_it_imports_has_changed(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    files = {"__init__": "", "loop": LOOP, "middle": "from toy import far\nFACTOR = far.FACTOR", "far": "FACTOR = 2"}

    def result_and_cache_hits(**changed):
        for name, text in (files | changed).items():
            (package / f"{name}.py").write_text(text)
        code = "from toy.loop import scaled; print(scaled(1), len(scaled.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    assert result_and_cache_hits() == ["2", "0"]
    assert result_and_cache_hits(unrelated="FACTOR = 5") == ["2", "1"]
    assert result_and_cache_hits(far="FACTOR = 3") == ["3", "0"]


def test_no_loop_uses_numbas_own_cache():
    sources = Path(spotatlas.__file__).parent.glob("*/**/*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == []
