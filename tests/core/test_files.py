import os
import subprocess

import anndata as ad
import numpy as np
import pytest

from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic

WRITERS = {
    "text": lambda path: path.write_text("x" * 2**21),
    "array": lambda path: np.save(path, np.zeros(2**18)),
    "anndata": lambda path: ad.AnnData(np.zeros((512, 512))).write_h5ad(path),
}


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_fails_for_lack_of_space_says_so_and_keeps_the_old_file(small_disk, writer):
    (small_disk / "a.npy").write_text("old")
    with (
        pytest.raises(UserError, match=r"a\.npy could not be written: there is no space"),
        atomic(small_disk / "a.npy") as partial,
    ):
        WRITERS[writer](partial)
    assert [path.read_text() for path in small_disk.iterdir()] == ["old"]


def test_a_write_removes_only_its_own_files_leftovers(tmp_path):
    for name in (".partial-1-a.txt", ".partial-1-b-a.txt"):
        (tmp_path / name).touch()
    with atomic(tmp_path / "a.txt") as partial:
        partial.touch()
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", ".partial-1-b-a.txt"}
