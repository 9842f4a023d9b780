"""A damaged file is named, and a mistake of ours is not blamed on a file."""

import errno
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from spotatlas.config import Genes, Reference
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json
from spotatlas.core.reading import reading
from spotatlas.inputs.platforms import anndata_tree, tenx_matrices
from spotatlas.inputs.platforms.table import open_dataset
from spotatlas.inputs.reference.summary import ReferenceSummary, summarise_reference
from spotatlas.inputs.tables.signature_table import read_signatures
from spotatlas.store import sections as store
from tests.inputs.builders import (
    as_anndata,
    ingest,
    make_reference,
    make_slide,
    refusal,
    save,
    stored_counts,
    write_run,
)

SLIDE = make_slide()
CORRUPTIONS = 4


def in_run(name, **layout):
    def make(folder):
        run = write_run(folder / "run", SLIDE, **layout)
        return next(run.rglob(name)), lambda: ingest(folder, run)

    return make


def h5ad_section(folder):
    path = save(as_anndata(SLIDE), folder / "section.h5ad")
    return path, lambda: ingest(folder, path)


def h5ad_reference(folder):
    path = save(make_reference(), folder / "cells.h5ad")
    return path, lambda: summarise_reference(Reference(path=str(path), batch="batch"), Genes())


def workbook(folder):
    pd.DataFrame(SLIDE.counts.T, SLIDE.symbols).to_excel(path := folder / "signatures.xlsx")
    return path, lambda: read_signatures(path)


def summary(folder):
    h5ad_reference(folder)[1]().save(path := folder / "summary.npz")
    return path, lambda: ReferenceSummary.load(path)


def stored_section(folder):
    sections = ingest(folder, write_run(folder / "run", SLIDE))
    return sections["S"].path, lambda: (stored_counts(sections), sections["S"].obs(), sections["S"].image())


def index(folder):
    stored_section(folder)
    return folder / "store/index.json", lambda: read_json(folder / "store/index.json")


FORMATS = {
    "h5": in_run("*.h5"),
    "h5.gz": in_run("*.h5.gz", gz=True),
    "mtx": in_run("*.mtx", matrix="mtx"),
    "mtx.gz": in_run("*.mtx.gz", matrix="mtx", gz=True),
    "features": in_run("features.tsv", matrix="mtx"),
    "positions": in_run("*.csv"),
    "parquet": in_run("*.parquet", positions="parquet"),
    "scale factors": in_run("*.json"),
    "image": in_run("*.png"),
    **{make.__name__: make for make in (h5ad_section, h5ad_reference, workbook, summary, stored_section, index)},
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_corrupted_or_foreign_file_is_named(tmp_path, name):
    path, read = FORMATS[name](tmp_path)
    rng, whole = np.random.default_rng(0), path.read_bytes()
    for content in (b"", whole[: rng.integers(1, len(whole) // 2)], rng.bytes(500), b"<html>Not found</html>\n"):
        path.write_bytes(content)
        assert path.name in refusal(read)
    for start in rng.integers(0, min(len(whole), 12_000), CORRUPTIONS):
        path.write_bytes(whole[:start] + rng.bytes(8) + whole[start + 8 :])
        try:
            read()  # most formats have no checksum, and some bytes are never read
        except UserError as error:
            assert re.search(re.escape(path.name), str(error))  # noqa: PT017


@pytest.mark.parametrize("make", [h5ad_section, in_run("*.h5")], ids=["h5ad", "h5"])
def test_any_part_of_an_hdf5_file_may_be_missing_or_of_another_kind(tmp_path, make):
    path, read = make(tmp_path)
    whole, keys, refused = path.read_bytes(), [], 0
    with h5py.File(path) as file:
        file.visit(keys.append)
    for key in keys:
        for other in (None, "text", {}):
            path.write_bytes(whole)
            with h5py.File(path, "r+") as file:
                del file[key]
                if other is not None:
                    file.create_dataset(key, data=other) if other else file.create_group(key)
            try:
                read()
            except UserError as error:
                refused += 1
                assert path.name in str(error)  # noqa: PT017
    assert refused > len(keys)


@pytest.mark.parametrize(
    ("bug", "error"),
    [
        (lambda *_: None.name, AttributeError),
        (lambda *_: len(3), TypeError),
        (lambda *_: {}["key"], KeyError),
        (lambda *_: pd.DataFrame()["column"], KeyError),
        (lambda *_: np.ones(2) + np.ones(3), ValueError),
    ],
)
@pytest.mark.parametrize(
    ("module", "function", "name"),
    [(anndata_tree, "as_text", "h5ad_section"), (tenx_matrices, "decoded", "h5"), (store, "spans", "stored_section")],
)
def test_a_bug_inside_a_reader_keeps_its_traceback(tmp_path, monkeypatch, module, function, name, bug, error):
    _, read = FORMATS[name](tmp_path)
    monkeypatch.setattr(module, function, bug)
    with pytest.raises(error):
        read()


def test_a_full_disk_is_not_damage(tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def write_while_reading():
        with reading("sound.h5ad", "an .h5ad file"), open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
            full.write(b"x")

    _, read = FORMATS["h5.gz"](tmp_path)
    monkeypatch.setattr(shutil, "copyfileobj", fill)
    for message in (refusal(read), refusal(write_while_reading)):
        assert "no space left" in message
        assert "damaged" not in message


def test_columns_that_anndata_refuses_are_still_read(tmp_path):
    cells = make_reference()
    cells.obs["age"] = pd.array([None, *range(119)], dtype="Int32")
    cells.obs["cluster"] = np.arange(120, dtype=np.int32)
    with h5py.File(path := save(cells, tmp_path / "cells.h5ad"), "r+") as file:
        file["obs/batch"].attrs["encoding-type"] = [b"categorical"]  # as R writes attributes
        file["obs/cluster"][0] = -(2**31)  # and NA
        file["obs/cell_type/codes"][0] = -128
    cells.obs.iloc[0, 0], cells.obs["cluster"] = None, pd.array([None, *range(1, 120)], dtype="Int32")
    with open_dataset(path, Reference(path=str(path))) as opened:
        pd.testing.assert_frame_equal(opened.obs, cells.obs)
