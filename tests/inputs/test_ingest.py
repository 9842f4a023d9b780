import re

import h5py
import numpy as np
import pytest
from scipy import sparse

from spotatlas.config import Spots
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.tiles import TILE_ENTRIES, DenseMatrix, SparseMatrix
from spotatlas.inputs.sections import ingest as ingesting
from spotatlas.inputs.sections.spool import Spool
from spotatlas.store.sections import SectionStore
from tests.inputs.builders import (
    STORAGES,
    as_anndata,
    assert_holds,
    combine,
    ingest,
    ingest_samples,
    make_slide,
    refusal,
    save,
    write_run,
)

SLIDE = make_slide()


@pytest.mark.parametrize("seed", range(4))
def test_order_and_container_leave_the_counts_the_same(tmp_path, seed):
    rng = np.random.default_rng(seed)
    slide = make_slide(seed, n_spots=rng.integers(1, 40), n_genes=rng.integers(1, 300))
    paths = {
        "h5": write_run(tmp_path / "h5", slide.shuffled(rng)),
        "mtx": write_run(tmp_path / "mtx", slide.shuffled(rng), matrix="mtx", gz=True),
    } | {name: save(as_anndata(slide.shuffled(rng), name), tmp_path / f"{name}.h5ad") for name in STORAGES}
    order = rng.permutation(list(paths)).tolist()
    store = ingest(tmp_path, {name: paths[name] for name in order})
    assert store.names == order
    for name in order:
        assert_holds(store, slide, name)


@pytest.mark.parametrize(("seed", "storage"), list(enumerate(STORAGES)))
def test_the_order_of_a_combined_file_leaves_the_counts_the_same(tmp_path, seed, storage):
    rng = np.random.default_rng(seed)
    slides = {f"S{i}": make_slide(10 * seed + i, n_spots=rng.integers(2, 30)) for i in range(3)}
    adata = combine(slides, storage)
    path = save(adata[rng.permutation(adata.n_obs)][:, rng.permutation(adata.n_vars)].copy(), tmp_path / "all.h5ad")
    ingest_samples(tmp_path, path)
    store = SectionStore(tmp_path / "store/index.json")
    assert store.names == list(slides)
    for name, slide in slides.items():
        assert_holds(store, slide, name, suffix=f"_{name}")


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("seed", range(3))
def test_small_tiles_and_buckets_give_the_rows_asked_for(tmp_path, seed, storage):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.5, (50, 30)) * (rng.random((50, 1)) < 0.7)
    orders = np.split(rng.permutation(50)[:45], [20])
    spool = Spool(
        tmp_path, orders, n_rows=50, n_genes=30, bucket_cells=rng.integers(1, 300), held_entries=(0, 150, 10**6)[seed]
    )
    with h5py.File(path := tmp_path / "matrix.h5", "w") as file:
        if storage == "dense":
            matrix = DenseMatrix(path, file.create_dataset("X", data=counts, chunks=(7, 4)), tile_entries=60)
        else:
            for key in ("data", "indices", "indptr"):
                file[key] = getattr(STORAGES[storage](counts), key)
            matrix = SparseMatrix(path, file, counts.shape, by_column=storage == "csc", tile_entries=60)
        for tile in CountScan(matrix, Spots()).tiles():
            assert tile.values.nnz <= 60
            spool.add(tile)
    for output, order in enumerate(orders):
        np.testing.assert_array_equal(sparse.vstack(list(spool.drain(output))).toarray(), counts[order])


def test_repeated_entries_are_added_and_stored_zeros_dropped(tmp_path):
    adata = as_anndata(make_slide(n_spots=2, n_genes=3))
    adata.X = sparse.csr_matrix((np.uint8([200, 0, 100, 1]), [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    (block,) = ingest(tmp_path, save(adata, tmp_path / "section.h5ad"))["S"].counts(np.arange(3)).blocks()
    assert (block.toarray().tolist(), block.nnz, block.dtype) == ([[0, 0, 300], [0, 1, 0]], 2, np.int32)


def test_blocks_are_bounded_and_hold_the_rows_and_genes_asked_for(tmp_path):
    rng = np.random.default_rng(0)
    slide = make_slide(n_spots=1, n_genes=2100).take(np.zeros(2100, dtype=int))
    slide = slide.but(counts=rng.integers(1, 9, (2100, 2100)), barcodes=np.array([f"{i:04}" for i in range(2100)]))
    store = ingest(tmp_path, save(as_anndata(slide, "dense", np.uint8), tmp_path / "section.h5ad"))
    assert [block.nnz <= TILE_ENTRIES for block in store["S"].counts(np.arange(2100)).blocks()] == [True, True]
    columns = rng.permutation(2100)[:50]
    for rows in (np.flatnonzero(rng.random(2100) < 0.3), np.array([2099])):
        found = sparse.vstack(list(store["S"].counts(columns, rows).blocks())).toarray()
        np.testing.assert_array_equal(found, slide.counts[rows][:, columns])


def test_any_section_name_is_kept_and_never_becomes_a_path(tmp_path):
    names = ["007", "7", "../up", "a b; $(c)", "S1", "s1", "肝臓", "x" * 300]
    slides = {name: make_slide(seed) for seed, name in enumerate(names)}
    store = ingest(tmp_path, {name: write_run(tmp_path / f"run{i}", slides[name]) for i, name in enumerate(names)})
    for name in names:
        assert_holds(store, slides[name], name)
    files = {file.name.lower() for file in (tmp_path / "store").iterdir()} - {"index.json"}
    assert len(files) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_.-]{1,80}", file) for file in files)


def test_empty_spots_are_kept_for_the_plan_to_list(tmp_path):
    slide = SLIDE.but(counts=SLIDE.counts * (np.arange(12) % 3 == 1)[:, None])
    assert_holds(ingest(tmp_path, write_run(tmp_path / "run", slide)), slide)


def test_the_problems_of_all_sections_come_together(tmp_path):
    good = write_run(tmp_path / "good/outs", SLIDE)
    paths = {
        "good": good,
        "absent": tmp_path / "absent",
        "windows": "C:\\data\\run",
        "empty": write_run(tmp_path / "empty", SLIDE.but(counts=0 * SLIDE.counts), matrix="mtx"),
        "no tissue": write_run(tmp_path / "glass", SLIDE.but(in_tissue=np.zeros(12, dtype=int)), kind="raw"),
        "no positions": write_run(tmp_path / "cells", SLIDE, positions=None),
        "parent": tmp_path / "good/outs/spatial",
        "picture": good / "spatial/tissue_lowres_image.png",
        "twice": good.parent,
    }
    causes = [
        "does not exist",
        "with / between folders",
        "all 12 spots are empty",
        "puts no spot in the tissue",
        "has no positions",
        "the count matrix is missing",
        "not a kind of file that counts are read from",
        "is also the path of section 'good'",
    ]
    _, *problems = refusal(ingest, tmp_path, paths).splitlines()
    for name, cause, problem in zip(list(paths)[1:], causes, problems, strict=True):
        assert problem.startswith(f"  - Section '{name}': ")
        assert cause in problem
    assert list((tmp_path / "store").iterdir()) == []


@pytest.mark.parametrize("limit", ["_LARGE", None])
def test_large_sections_are_read_one_at_a_time(tmp_path, monkeypatch, limit):
    shared = []
    monkeypatch.setattr(ingesting, "in_threads", lambda read, tasks: shared.extend(tasks) or map(read, tasks))
    if limit:
        monkeypatch.setattr(ingesting, limit, 10)
    paths = {"a": write_run(tmp_path / "a", SLIDE), "b": save(as_anndata(make_slide(1)), tmp_path / "b.h5ad")}
    assert ingest(tmp_path, paths).names == ["a", "b"]
    assert len(shared) == (0 if limit else 2)


def test_the_sections_of_one_file_are_stored_as_soon_as_they_are_whole(tmp_path, monkeypatch):
    slides = {name: make_slide(seed) for seed, name in enumerate(["S9", "S10", "S1"])}
    adata, held, add = combine(slides), [], Spool.add
    adata.obs["section"] = adata.obs["section"].astype(str)
    monkeypatch.setattr("spotatlas.inputs.matrices.tiles._CACHED_ENTRIES", 100)
    monkeypatch.setattr(Spool, "add", lambda spool, tile: (add(spool, tile), held.append(sum(map(bool, spool._held)))))
    store = ingest_samples(tmp_path, save(adata, tmp_path / "all.h5ad"))
    assert store.names == sorted(slides, key=lambda name: int(name[1:]))
    assert max(held) < len(slides)
    for name, slide in slides.items():
        assert_holds(store, slide, name, suffix=f"_{name}")


def test_a_copied_section_gets_a_warning(tmp_path):
    store = ingest(tmp_path, {name: write_run(tmp_path / name, SLIDE) for name in "ab"})
    assert "Sections 'a' and 'b' have the same positions" in store.warnings[0]


def test_the_files_of_an_earlier_ingest_stay_until_they_are_cleared(tmp_path):
    ingest(tmp_path, {"old": write_run(tmp_path / "run", SLIDE)})
    store = ingest(tmp_path, {"new": tmp_path / "run"})
    assert len(list((tmp_path / "store").glob("*.h5"))) == 2
    store.remove_unlisted_files()
    assert [file.name[:11] for file in (tmp_path / "store").glob("*.h5")] == ["section-new"]


def excluding(tmp_path, rows):
    (tmp_path / "exclude.csv").write_text(f"Barcode;Section\n{rows}")
    paths = {"007": write_run(tmp_path / "a", SLIDE), "B": write_run(tmp_path / "b", make_slide(1))}
    return ingest(tmp_path, paths, exclude=str(tmp_path / "exclude.csv"))


def test_excluded_spots_leave_their_own_section_only_and_are_listed(tmp_path):
    first = SLIDE.barcodes[0]
    store = excluding(tmp_path, f"{first};007\n{first};007\nTTTTTTTT-1;007\n{first};not in this run")
    assert_holds(store, SLIDE.take(slice(1, None)), "007")
    assert_holds(store, make_slide(1), "B")
    assert store.excluded.to_numpy().tolist() == [["007", first, "listed in spots.exclude"]]
    assert "'not in this run'" in store.warnings[0]
    assert "1 barcode that section '007' does not have" in store.warnings[1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("AAAAAAGT-1;B\nAAAAAAGT-1;7", "names the section '7', but the sections are '007', 'B'"),
        ("AAAAAAGT;B", "Write them as the section does: 'AAAAAAGT-1'"),
        ("AAAAAAGT-1;", "line 2: the section or the barcode is empty"),
        ("".join(f"{barcode};B\n" for barcode in SLIDE.barcodes), "lists all its spots"),
    ],
    ids=["misspelt section", "other barcodes", "no section", "every spot"],
)
def test_an_exclude_list_that_cannot_be_meant_is_refused(tmp_path, rows, message):
    assert message in refusal(excluding, tmp_path, rows)
