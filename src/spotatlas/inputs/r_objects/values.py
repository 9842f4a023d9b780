"""The values in an .rds file. rdata parses it, but long vectors stay in the file until they are wanted.

Most of a Seurat object is scaled data and graphs, and rdata alone would hold all of it in memory three times over.
"""

import bz2
import gzip
import io
import lzma
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from rdata.missing import R_INT_NA
from rdata.parser import DEFAULT_ALTREP_MAP, CharFlags, RObject, RObjectType
from rdata.parser._parser import BYTECODE_SPECIAL_SET, deferred_string_constructor, parse_r_object_info
from rdata.parser._xdr import ParserXDR

from spotatlas.core.reading import reading, require

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KIND = "an R object that can be read here"
EXPORT = """In R, export its counts and labels as below, for a Seurat object seu. Then set reference.path to \
the folder exported, and reference.metadata to exported/cells.csv.
    library(Seurat)
    seu <- UpdateSeuratObject(seu)
    if (inherits(seu[["RNA"]], "Assay5")) seu[["RNA"]] <- JoinLayers(seu[["RNA"]])
    counts <- LayerData(seu, assay = "RNA", layer = "counts")  # SingleCellExperiment: counts(seu)
    dir.create("exported")
    write.csv(seu[[]], "exported/cells.csv")  # SingleCellExperiment: colData(seu)
    Matrix::writeMM(as(counts, "dgCMatrix"), "exported/matrix.mtx")
    writeLines(rownames(counts), "exported/features.tsv")
    writeLines(colnames(counts), "exported/barcodes.tsv")"""
LONG_VECTOR = 2**18
_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"(\xb5/\xfd": zstd.open,
}
_OF_BYTECODE = {kind.value for kind in BYTECODE_SPECIAL_SET}
_DEEPEST = 20_000  # rdata follows a pairlist by recursion
_info_of = cache(parse_r_object_info)
_STRING, _WEAK_REFERENCE, _RAW = 9, 23, 24
_STORED_ALIKE = {
    **dict.fromkeys((_WEAK_REFERENCE, _RAW), RObjectType.S4.value),  # attributes alone
    **dict.fromkeys((250, 252), RObjectType.GLOBALENV.value),  # the base namespace and the unbound value: nothing
    **dict.fromkeys((247, 248), RObjectType.NAMESPACE.value),  # a persistent name and a package: strings
}


@contextmanager
def _stream(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        # GEO compresses once more what R has compressed.
        while unpack := next((each for start, each in _UNPACKERS.items() if stream.peek(8).startswith(start)), None):
            stream = stack.enter_context(io.BufferedReader(unpack(stream), 2**20))
        yield stream


def _numbers(stream: IO[bytes], dtype: np.dtype, length: int) -> np.ndarray:
    content = stream.read(length * dtype.itemsize)
    require(len(content) == length * dtype.itemsize, "it ends too early")
    return np.frombuffer(content, dtype.newbyteorder(">")).astype(dtype)


@dataclass(frozen=True)
class _LongVector:
    path: Path
    offset: int
    dtype: np.dtype
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return iter(*self.pieces([self.length]))

    def pieces(self, lengths: list[int]) -> Iterator[np.ndarray]:
        with _stream(self.path) as stream:
            stream.seek(self.offset)
            for length in lengths:
                yield _numbers(stream, self.dtype, length)


def _numbers_as_text(state: RObject) -> tuple[Any, list[RObject]]:
    """What R's `as.character` made of numbers. rdata would spell NA as the number that R stores for it."""
    info, texts = deferred_string_constructor(state)
    for number, text in zip(state.value[0].value, texts, strict=True):
        if number == R_INT_NA or np.isnan(number):
            text.value = None
    return info, texts


class _Parser(ParserXDR):
    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        constructors = {**DEFAULT_ALTREP_MAP, b"deferred_string": _numbers_as_text}
        super().__init__(memoryview(b""), expand_altrep=True, altrep_constructor_dict=constructors)
        self._flags: int | None = None
        self.path, self.stream, self.file = path, stream, stream  # type: ignore[assignment]

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        """Read past what rdata refuses or misreads, and is of no use here: raw vectors and parts of functions."""
        if info_int in _OF_BYTECODE:
            info_int = RObjectType.ATTRLANG.value if info_int == RObjectType.ATTRLIST.value else info_int
            return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
        flags = self.parse_int()
        if (kind := flags & 0xFF) == _STRING:  # most of a file's values, which rdata is slow to get to
            length = self.parse_int()
            return RObject(_info_of(flags), self.parse_string(length) if length >= 0 else None, None)
        if kind == _RAW:
            self._parse_array(np.uint8)
        elif kind == _WEAK_REFERENCE:
            reference_list.append(None)
        self._flags = flags - kind + _STORED_ALIKE.get(kind, kind)
        return super().parse_R_object(reference_list)

    def parse_int(self) -> int:
        if (flags := self._flags) is not None:
            self._flags = None
            return flags
        content = self.stream.read(4)
        require(len(content) == 4, "it ends too early")
        return int.from_bytes(content, signed=True)

    def _parse_array(self, dtype: npt.DTypeLike) -> Any:
        dtype, length = np.dtype(dtype), self.parse_int()
        if length == -1:  # 2^31 or more
            length = (self.parse_int() << 32) + self.parse_int() % 2**32
        require(length >= 0, "a vector has a negative length")
        if length < LONG_VECTOR:
            return _numbers(self.stream, dtype, length)
        vector = _LongVector(self.path, self.stream.tell(), dtype, length)
        self.stream.seek(length * dtype.itemsize, io.SEEK_CUR)
        return vector

    def parse_nullable_int_array(self, **_: Any) -> Any:
        return self._parse_array(np.int32)

    parse_nullable_bool_array = parse_nullable_int_array


class RValue:
    """An R value. What is absent is NULL, which is false, and so are its attributes and entries."""

    def __init__(self, node: RObject | None) -> None:
        node = _followed(node)
        # R stores an empty slot of an S4 object as a symbol.
        self._node = None if node is None or node.info.type in (RObjectType.NILVALUE, RObjectType.SYM) else node

    @classmethod
    def read(cls, path: Path) -> "RValue":
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST))
        with reading(path, KIND, EXPORT), _stream(path) as stream:
            require(stream.read(2) == b"X\n", "saveRDS did not write it, or not in its usual binary format")
            return cls(_Parser(path, stream).parse_all().object)

    def __bool__(self) -> bool:
        return self._node is not None

    def __getitem__(self, name: str) -> "RValue":
        """An attribute, or a slot of an S4 object."""
        return RValue(self._node and _pairs(self._node.attributes).get(name))

    def __len__(self) -> int:
        return len(self._node.value) if self._node and (self.is_numbers or isinstance(self._node.value, list)) else 0

    @property
    def is_numbers(self) -> bool:
        return self._is(RObjectType.INT, RObjectType.REAL, RObjectType.LGL)

    @property
    def kind(self) -> str:
        """The name of its class."""
        return next(iter(self["class"].texts()), None) or ""

    def items(self) -> list["RValue"]:
        return [RValue(node) for node in self._node.value] if self._node and self._is(RObjectType.VEC) else []

    def entries(self) -> dict[str, "RValue"]:
        """Of a named list, or an environment."""
        if self._node and self._is(RObjectType.ENV):
            frames = [self._node.value.frame, *(self._node.value.hash_table.value or [])]
            return {name: RValue(node) for frame in frames for name, node in _pairs(frame).items()}
        return dict(zip(map(str, self["names"].texts()), self.items(), strict=False))

    def entry(self, name: str) -> "RValue":
        return self.entries().get(name, RValue(None))

    def texts(self) -> list[str | None]:
        """Of a character vector, with None for NA."""
        return list(map(_text, self._node.value)) if self._node and self._is(RObjectType.STR) else []

    def pieces(self, lengths: list[int]) -> Iterator[np.ndarray]:
        """Consecutive parts of a vector of numbers."""
        require(self.is_numbers and sum(lengths) <= len(self), "a vector of numbers is missing or too short")
        values = self._node.value  # type: ignore[union-attr]
        if isinstance(values, _LongVector):
            return values.pieces(lengths)
        return (piece.copy() for piece in np.split(values, np.cumsum(lengths, dtype=int))[:-1])

    def numbers(self) -> np.ndarray:
        return list(self.pieces([len(self)]))[-1] if self.is_numbers else np.zeros(0)

    def array(self) -> np.ndarray:
        """Numbers in the shape that `dim` gives."""
        shape = self["dim"].numbers().astype(int)
        require(len(shape) and (shape >= 0).all() and shape.prod() == len(self), "an array does not fit its shape")
        return self.numbers().reshape(shape, order="F")

    def dimnames(self, axis: int) -> list[str | None]:
        names = (self["Dimnames"] or self["dimnames"]).items()
        return names[axis].texts() if len(names) == 2 else []

    def frame(self) -> pd.DataFrame:
        """A data.frame or Bioconductor's DataFrame, without the columns that are not plain vectors."""
        names = (self["rownames"] or self["row.names"]).texts()
        columns = {name: value.column() for name, value in (self["listData"] or self).entries().items()}
        n_rows = len(names) or max((len(column) for column in columns.values() if column is not None), default=0)
        plain = {name: column for name, column in columns.items() if column is not None and len(column) == n_rows}
        return pd.DataFrame(plain, index=names or None)

    def column(self) -> Any:
        if self.kind == "Rle":
            values = self["values"].column()
            return None if values is None else values.repeat(self["lengths"].numbers())
        if self._is(RObjectType.STR):
            return np.array(self.texts(), dtype=object)
        if not self.is_numbers:
            return None
        values = self.numbers()
        if levels := self["levels"].texts():
            labels = np.array([None, *levels], dtype=object)[
                np.where((values > 0) & (values <= len(levels)), values, 0)
            ]
            return pd.Categorical(labels, pd.Index(levels).dropna().unique())
        if self._is(RObjectType.REAL):
            return values
        missing, values = values == R_INT_NA, values.astype(bool if self._is(RObjectType.LGL) else np.int64)
        return pd.Series(values).convert_dtypes().mask(missing).array if missing.any() else values

    def _is(self, *types: RObjectType) -> bool:
        return self._node is not None and self._node.info.type in types


def _followed(node: RObject | None) -> RObject | None:
    return node.referenced_object if node is not None and node.info.type == RObjectType.REF else node


def _pairs(node: RObject | None) -> dict[str, RObject]:
    pairs = {}
    while node is not None and node.info.type == RObjectType.LIST:
        if tag := _followed(node.tag):
            pairs[str(_text(tag.value))] = node.value[0]
        node = node.value[1]
    return pairs


def _text(node: RObject) -> str | None:
    if not isinstance(node.value, bytes):
        return None
    return node.value.decode("latin-1" if node.info.gp & CharFlags.LATIN1 else "utf-8", errors="replace")
