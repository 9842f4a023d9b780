"""The ingested sections: one HDF5 file each, and index.json to say which is which.

A file is named after its contents and never changed, so the last atlas keeps its counts until a new one replaces it.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import PIL.Image
from pyarrow import parquet
from scipy import sparse

from spotatlas.core.digests import file_digest
from spotatlas.core.files import read_json
from spotatlas.core.reading import reading_back, require
from spotatlas.core.sparse_rows import compressed_rows, spans
from spotatlas.store.records import Image, Section

_CHUNK_ENTRIES = 2**16


class StoredSection:
    def __init__(self, path: Path) -> None:
        self.path = path

    def genes(self) -> pd.DataFrame:
        """`symbol` and `id` of each stored gene, "" where unknown."""
        with self.open() as file:
            return _gene_table(file["genes"][:].tobytes()).copy()

    def spots(self) -> pd.DataFrame:
        """`barcode`, `x` and `y` of each stored spot, in order of barcode."""
        return self._table("spots")

    def obs(self) -> pd.DataFrame:
        """The section's own other columns, in the same rows as `spots`."""
        return self._table("obs").drop(columns="barcode")

    def excluded(self) -> pd.DataFrame:
        """The `barcode` of each spot that was left out, and the `reason`."""
        return self._table("excluded")

    def counts(self, columns: np.ndarray, rows: np.ndarray | None = None) -> "SectionCounts":
        """Of the genes at `columns`, in the sorted `rows`."""
        if rows is None:
            with self.open() as file:
                rows = np.arange(len(file["indptr"]) - 1)
        return SectionCounts(self, np.asarray(columns), np.asarray(rows))

    def image(self) -> Image | None:
        with self.open() as file:
            return Image(file["image"][:], float(file["image"].attrs["scale"])) if "image" in file else None

    def sharp_image(self) -> Image | None:
        """The same picture at up to `DETAIL_SIDE` pixels a side, if the section came with a larger one."""
        with self.open() as file:
            if "image_detail" not in file:
                return None
            pixels, small = np.asarray(PIL.Image.open(io.BytesIO(file["image_detail"][:]))), file["image"]
            return Image(pixels, float(small.attrs["scale"]) * max(pixels.shape) / max(small.shape))

    def spot_diameter(self) -> float | None:
        """In full-resolution pixels."""
        with self.open() as file:
            return float(file.attrs["spot_diameter"]) if "spot_diameter" in file.attrs else None

    def microns_per_pixel(self) -> float | None:
        """The size of a full-resolution pixel."""
        with self.open() as file:
            return float(file.attrs["microns_per_pixel"]) if "microns_per_pixel" in file.attrs else None

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        # Many jobs read at once and none writes; some cluster file systems cannot lock.
        # Each chunk is read once, so HDF5's cache of them would only add a copy.
        with reading_back(self.path), h5py.File(self.path, "r", locking=False, rdcc_nbytes=0) as file:
            yield file

    def _table(self, key: str) -> pd.DataFrame:
        with self.open() as file:
            return _read_table(file[key][:].tobytes())


@dataclass(frozen=True)
class SectionCounts:
    """Some spots and genes of a stored section. Every stage reads counts through this."""

    section: StoredSection
    columns: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def blocks(self) -> Iterator[sparse.csr_matrix]:
        """As int32, in consecutive blocks of bounded size. Within a row, indices are sorted only if `columns` is."""
        with self.section.open() as file:
            pointers, n_genes = file["indptr"][:], file.attrs["n_genes"]
            require((np.diff(pointers, prepend=0) >= 0).all(), "its index is out of order")
            for start, stop in spans(pointers):
                wanted = self.rows[np.searchsorted(self.rows, start) : np.searchsorted(self.rows, stop)]
                if not len(wanted):
                    continue
                block = _read_rows(file, pointers, wanted, n_genes)
                yield block if np.array_equal(self.columns, np.arange(n_genes)) else block[:, self.columns]


def _read_rows(file: h5py.File, pointers: np.ndarray, rows: np.ndarray, n_genes: int) -> sparse.csr_matrix:
    """The rows are picked from the file's narrow integers, so that those of other chunks are never widened."""
    starts, stops = pointers[rows] - pointers[rows[0]], pointers[rows + 1] - pointers[rows[0]]
    gaps = np.flatnonzero(starts[1:] != stops[:-1])
    runs = list(map(slice, starts[np.append(0, gaps + 1)].tolist(), stops[np.append(gaps, -1)].tolist()))
    stored = (file[key][pointers[rows[0]] : pointers[rows[-1] + 1]] for key in ("data", "indices"))
    data, indices = (np.concatenate([each[run] for run in runs], dtype=np.int32, casting="unsafe") for each in stored)
    return compressed_rows(data, indices, np.append(0, (stops - starts).cumsum()), n_genes)


@lru_cache(maxsize=1)  # most sections have the genes of the one before
def _gene_table(stored: bytes) -> pd.DataFrame:
    return _read_table(stored)


def _read_table(stored: bytes) -> pd.DataFrame:
    # Not pandas' reader, which first imports and sets up Arrow's data sets.
    return parquet.ParquetFile(io.BytesIO(stored)).read(use_threads=False).to_pandas(use_threads=False)


class SectionStore:
    def __init__(self, index: str | Path) -> None:
        self._folder, contents = Path(index).parent, read_json(index)
        self._entries = {entry["section"]: entry for entry in contents["sections"]}
        self.names: list[str] = list(self._entries)
        self.warnings: list[str] = contents["warnings"]

    def __getitem__(self, name: str) -> StoredSection:
        return StoredSection(self._folder / self._entries[name]["file"])

    def assay(self, name: str) -> str:
        return self._entries[name]["assay"]

    @cached_property
    def excluded(self) -> pd.DataFrame:
        """`section`, `barcode` and `reason` of the spots that were not stored."""
        rows = [
            (name, barcode, reason)
            for name, entry in self._entries.items()
            if entry["n_excluded"]
            for barcode, reason in self[name].excluded().to_numpy()
        ]
        return pd.DataFrame(rows, columns=["section", "barcode", "reason"])

    def remove_unlisted_files(self) -> None:
        """Those of earlier runs."""
        for path in set(self._folder.glob("section-*.h5")) - {self[name].path for name in self.names}:
            path.unlink()


def safe_name(section: str, suffix: str = "") -> str:
    """A name that is safe in any file system and shell, and differs for `S1` and `s1`."""
    readable = re.sub(r"[^A-Za-z0-9]+", "_", section)[:40]
    return f"section-{readable}-{hashlib.sha256(section.encode()).hexdigest()[:12]}{suffix}"


def write_section(
    folder: Path, section: Section, genes: pd.DataFrame, blocks: Iterable[sparse.csr_matrix], *, largest_count: int
) -> Path:
    """Write one section's file."""
    tables = {
        "genes": genes,
        "spots": section.spots,
        "obs": _without_unused_categories(section.obs).assign(barcode=section.spots["barcode"]),
        "excluded": pd.DataFrame(sorted(section.dropped.items()), columns=["barcode", "reason"], dtype=object),
    }
    path = folder / safe_name(section.name, ".h5")
    with h5py.File(path, "w", locking=False) as file:
        for key, table in tables.items():
            file[key] = np.frombuffer(table.to_parquet(index=False), dtype=np.uint8)
        file.attrs["n_genes"] = len(genes)
        sizes = {"spot_diameter": section.spot_diameter, "microns_per_pixel": section.microns_per_pixel}
        file.attrs.update({key: size for key, size in sizes.items() if size})
        if section.image:
            file["image"] = section.image.pixels
            file["image"].attrs["scale"] = section.image.scale
            if section.image.detail:
                file["image_detail"] = np.frombuffer(section.image.detail, np.uint8)

        data, indices = (
            file.create_dataset(key, (0,), np.min_scalar_type(largest), maxshape=(None,), chunks=(_CHUNK_ENTRIES,))
            for key, largest in (("data", largest_count), ("indices", len(genes)))
        )
        lengths, end = [], 0
        for block in blocks:
            start, end = end, end + block.nnz
            for dataset, values in ((data, block.data), (indices, block.indices)):
                dataset.resize((end,))
                dataset[start:] = values.astype(dataset.dtype, copy=False)
            lengths.append(np.diff(block.indptr))
        file["indptr"] = np.append(0, np.concatenate(lengths).cumsum(dtype=np.int64))
    return path.rename(path.with_stem(f"{path.stem}-{file_digest(path)[:12]}"))


def _without_unused_categories(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy()
    for key in table.select_dtypes("category"):
        table[key] = table[key].cat.remove_unused_categories()
    return table
