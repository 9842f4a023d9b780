import os
import subprocess
import sys

import anndata as ad
import numpy as np
import pytest

from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic, write_text

WRITERS = {
    "text": lambda path: path.write_text("x" * 2**21),
    "array": lambda path: np.save(path, np.zeros(2**18)),
    "anndata": lambda path: ad.AnnData(np.zeros((512, 512))).write_h5ad(path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_fails_for_lack_of_space_says_so_and_keeps_the_old_file(small_disk, writer):
    (small_disk / "a.npy").write_text("old")
    with (
        pytest.raises(UserError, match=r"a\.npy could not be written: there is no space"),
        atomic(small_disk / "a.npy") as partial,
    ):
        WRITERS[writer](partial)
    assert [path.read_text() for path in small_disk.iterdir()] == ["old"]


def leave_partial(path):
    """As a writer does that is killed."""
    code = "import os, sys, spotatlas.core.files as f\nwith f.atomic(sys.argv[1]) as new: new.touch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_a_write_removes_only_what_killed_writers_of_its_own_file_left(tmp_path):
    for name in ("a.txt", "b-a.txt"):
        leave_partial(tmp_path / name)
    elsewhere, long_ago = (tmp_path / f".partial-otherhost.{2**22 + 1}.{token}-a.txt" for token in "xy")
    elsewhere.touch(), long_ago.touch(), os.utime(long_ago, (1e9, 1e9))

    write_text(tmp_path / "a.txt", "new")

    assert set(tmp_path.iterdir()) == {tmp_path / "a.txt", elsewhere, next(tmp_path.glob(".partial-*-b-a.txt"))}


def test_writers_of_one_file_leave_each_other_alone(tmp_path):
    with atomic(tmp_path / "a.txt") as partial:
        partial.write_text("slow")
        write_text(tmp_path / "a.txt", "quick")
        leave_partial(tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "slow"


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write_folder(*texts):
        with atomic(tmp_path / "tables") as partial:
            for text in texts:
                write_text(partial / text, text.encode("ascii").decode())

    write_folder("a", "b")
    with pytest.raises(UnicodeError):
        write_folder("c", "\N{DEGREE SIGN}")
    assert {path.name for path in tmp_path.rglob("*")} == {"tables", "a", "b"}
    write_folder("c")
    assert {path.name for path in tmp_path.rglob("*")} == {"tables", "c"}
