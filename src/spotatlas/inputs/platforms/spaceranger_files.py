"""Find a section's files by their names, in a Space Ranger run or a folder from GEO."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.reading import reading
from spotatlas.inputs.tables.aggregation import read_libraries

_H5 = re.compile(
    r"(.*?)((?:filtered|raw)[._]?(?:feature|gene)[._](?:bc|cell)[._]matri(?:x|ces)(?:_h5)?)?\.h5(?:\.gz)?", re.I
)
_MTX = re.compile(r"(.*?)(?:matrix)?\.mtx(?:\.gz)?", re.I)
_MTX_FOLDER = re.compile(r"(.*?)(?:filtered|raw)_(?:feature|gene|count)_(?:bc_|cell_)?matri(?:x|ces)", re.I)
_NOT_A_GENE_MATRIX = re.compile(r"molecule_info|feature_slice|probe_bc_matrix", re.I)
_SEGMENTED_CELLS = re.compile(r"feature_cell_matrix", re.I)
_BIN_FOLDER = re.compile(r"square_(\d+)um")
_MATRIX_WORDS = re.compile(r"(?<![a-z])(filtered|raw)([._](feature|gene)[._](bc|cell)([._]matrix)?)?(?![a-z])", re.I)
_COMPANIONS = {
    "barcodes": ("barcodes", "tsv|txt"),
    "features": ("features|genes", "tsv|txt"),
    "positions": ("tissue_positions(?:_list)?", "csv|txt|parquet"),
    "outlines": ("cell_segmentations", "geojson"),
    "aggregation": ("aggregation", "csv"),
    "scale_factors": ("scalefactors(?:_json)?", "json"),
    "lowres_image": ("tissue_lowres_image", "png|jpe?g"),
    "hires_image": ("tissue_hires_image", "png|jpe?g"),
}


@dataclass(frozen=True)
class Layout:
    matrix: Path
    barcodes: Path | None
    features: Path | None
    positions: Path | None
    scale_factors: Path | None
    lowres_image: Path | None
    hires_image: Path | None
    aggregation: Path | None
    """The list of libraries, if `spaceranger aggr` wrote the matrix."""

    @property
    def kind(self) -> str:
        return _kind(self.matrix)

    @property
    def is_segmented(self) -> bool:
        return _is_segmented(self.matrix) or bool(self.positions and ".geojson" in self.positions.name.lower())


def is_mtx(path: Path) -> bool:
    return bool(_MTX.fullmatch(path.name))


def layouts(path: str | Path) -> list[Layout]:
    """All that may be read for one path of the sample sheet, under any settings."""
    path, found = Path(path), []
    with suppress(OSError, ValueError):
        bins = list(_bin_folders(path).values())
        for place in [*(bins or [path]), *_segmented_folders(path)]:
            with suppress(UserError):
                found.append(locate(place, bin_um=None, segmented=not bins or place not in bins))
    return found


def run_files(path: Path) -> list[Path]:
    """The files of all `layouts`, and of the libraries of an aggregated run."""
    found = layouts(path)
    for run in found.copy():
        with suppress(UserError):
            libraries = read_libraries(run.aggregation).index if run.aggregation else []
            found += [of_library(run, name) for name in libraries]
    return [file for layout in found for file in vars(layout).values() if file]


def locate_cells(path: Path) -> Layout:
    """Find the files for a Cell Ranger run, its outs/, an MTX folder or a matrix file."""
    with reading(path, "a Cell Ranger folder"):
        return _beside(_choose_matrix(_outs(path)) if path.is_dir() else path)


def locate(path: Path, *, bin_um: int | None, segmented: bool) -> Layout:
    """Find the files for a run folder, its outs/, an MTX folder or a matrix file."""
    with reading(path, "a Space Ranger folder"):
        bins, cells = _bin_folders(path), _segmented_folders(path)
        if segmented and bins and not cells:
            raise UserError(
                f"{path} has no segmented_outputs, which Space Ranger 4 writes when it is given an H&E image. Unpack "
                "them there, give one bin's folder as the path, or set spots.segmented: false."
            )
        if cells and (segmented or not (bins or _matrices(_outs(path)))):
            path = cells[0]
        elif bins:
            path = _choose_bin(path, bins, bin_um)
        matrix = _choose_matrix(_outs(path), segmented=segmented) if path.is_dir() else path
        layout = _beside(matrix)
        if layout.is_segmented and not segmented:
            raise UserError(
                f"{path} holds segmented cells. To map those, set spots.segmented: true. For bins, give the run's "
                "folder with its binned_outputs."
            )
        return layout


def of_library(run: Layout, name: str) -> Layout:
    """The images and scale factors of one library of an aggregated run: in spatial/<name>, or named after it."""
    assert run.aggregation
    home, found = run.aggregation.parent, {}
    for folder in (home, home / "spatial", home / "spatial" / name / "spatial", home / "spatial" / name):
        for file in _entries(folder, _companion):
            role, owner = _companion(file.name) or ("", "")
            is_own = folder not in (home, home / "spatial")
            if is_own or f"_{owner}".endswith(f"_{_tidy(name)}"):
                found[role] = file
    scales, lowres, hires = map(found.get, ("scale_factors", "lowres_image", "hires_image"))
    return replace(run, scale_factors=scales, lowres_image=lowres, hires_image=hires)


def _names(folder: Path) -> list[str]:
    """What a folder holds, without hidden files such as macOS's `._` copies.

    Strings, not paths, for speed: a folder from GEO can hold thousands, and is listed again for each of its sections.
    """
    return sorted(name for name in os.listdir(folder) if name[0] != ".") if folder.is_dir() else []  # noqa: PTH208


def _entries(folder: Path, wanted: Callable[[str], object] = bool) -> list[Path]:
    return [folder / name for name in _names(folder) if wanted(name)]


def _outs(path: Path) -> Path:
    return path / "outs" if (path / "outs").is_dir() else path


def _bin_folders(path: Path) -> dict[int, Path]:
    entries = _entries(_outs(path) / "binned_outputs") or _entries(path)
    return {int(match[1]): entry for entry in entries if (match := _BIN_FOLDER.fullmatch(entry.name))}


def _segmented_folders(path: Path) -> list[Path]:
    return _entries(_outs(path), lambda name: name.endswith("segmented_outputs"))


def _is_segmented(matrix: Path) -> bool:
    return bool(_SEGMENTED_CELLS.search(f"{matrix.parent.name if is_mtx(matrix) else ''} {matrix.name}"))


def _choose_bin(path: Path, bins: dict[int, Path], bin_um: int | None) -> Path:
    if bin_um is None and len(bins) == 1:
        return next(iter(bins.values()))
    if bin_um is not None and bin_um in bins:
        return bins[bin_um]
    wanted = "" if bin_um is None else f", but not of {bin_um}"
    raise UserError(
        f"{path} is a Visium HD run with bins of {', '.join(map(str, sorted(bins)))} micrometres{wanted}. Set "
        "spots.hd_bin_um to one of them, or give that bin's folder as the path."
    )


def is_matrix(name: str) -> bool:
    return bool(_MTX.fullmatch(name) or _H5.fullmatch(name))


def _matrices(folder: Path) -> list[Path]:
    folders = [folder, *_entries(folder, _MTX_FOLDER.fullmatch)]
    named = [file for place in folders for file in _entries(place, is_matrix)]
    found = [file for file in named if not _NOT_A_GENE_MATRIX.search(file.name)]
    # An .h5 under another name is taken for the matrix only if there is nothing better.
    return [file for file in found if is_mtx(file) or _kind(file)] or found


def _choose_matrix(folder: Path, *, segmented: bool = False) -> Path:
    matrices = _matrices(folder)
    matrices = [matrix for matrix in matrices if _is_segmented(matrix) == segmented] or matrices
    if not matrices:
        raise UserError(_no_matrix(folder))
    if len({_sample(matrix) for matrix in matrices}) > 1:
        raise UserError(
            f"{folder} holds the matrices of several samples ({listing(matrix.name for matrix in matrices)}). Give "
            "one sample's matrix file as the path."
        )
    return min(matrices, key=lambda matrix: (_kind(matrix) != "filtered", is_mtx(matrix)))


def per_probe_message(file: Path) -> str:
    return (
        f"{file} is the per-probe matrix, which has several rows for a gene. Give filtered_feature_bc_matrix.h5 from "
        "the same run instead, or the folder that holds it."
    )


def _no_matrix(folder: Path) -> str:
    entries = _entries(folder)
    if probes := [entry for entry in entries if "probe_bc_matrix" in entry.name]:
        return per_probe_message(probes[0])
    if inner := [
        entry.name for entry in entries if entry.suffix in (".h5ad", ".rds", ".zarr") or _matrices(_outs(entry))
    ]:
        cure = f"Give the path of one sample, such as {folder / inner[0]}."
    elif archives := [entry.name for entry in entries if entry.name.endswith((".tar.gz", ".tar", ".tgz", ".zip"))]:
        cure = f"Unpack {listing(archives)}."
    else:
        cure = "Put it there, or correct the path."
    return f"{folder}: the count matrix is missing (filtered_feature_bc_matrix.h5, or matrix.mtx). {cure}"


def _in_own_folder(matrix: Path) -> re.Match[str] | None:
    return _MTX_FOLDER.fullmatch(matrix.parent.name) if is_mtx(matrix) else None


def _kind(matrix: Path) -> str:
    """`filtered`, `raw`, or "" if the name does not say."""
    words = _MATRIX_WORDS.search(f"{matrix.parent.name} {matrix.name}" if _in_own_folder(matrix) else matrix.name)
    return words[1].lower() if words else ""


def _sample(matrix: Path) -> str:
    """The part of a matrix's name that tells samples apart, as `GSM1_A` in `GSM1_A_matrix.mtx.gz`."""
    name = _MTX.fullmatch(matrix.name) or _H5.fullmatch(matrix.name)
    folder = _in_own_folder(matrix)
    return _tidy(name[1] if name else "") or _tidy(folder[1] if folder else "")


@cache
def _tidy(affixes: str) -> str:
    return re.sub(r"[._\s-]+", "_", _MATRIX_WORDS.sub("", affixes).replace("spatial", "")).strip("_")


@cache
def _companion(name: str) -> tuple[str, str] | None:
    """The field of `Layout` that a file of this name would fill, and the sample that the name gives."""
    for role, (stem, extension) in _COMPANIONS.items():
        if match := re.fullmatch(rf"(.*?)(?:{stem})(.*?)\.(?:{extension})(?:\.gz)?", name, re.I):
            return role, _tidy(match[1] + match[2])
    return None


def _beside(matrix: Path) -> Layout:
    sample = _sample(matrix)
    home = matrix.parent.parent if _in_own_folder(matrix) else matrix.parent
    folders = [matrix.parent, home, *_entries(home, lambda name: "spatial" in name.lower())]
    if _BIN_FOLDER.fullmatch(home.name):
        # An HD bin's images are links into the run's own spatial/, and links do not survive every copy.
        folders.append(home.parent.parent / "spatial")
    elif home.name.endswith("segmented_outputs"):
        folders.append(home.parent / "spatial")

    candidates: dict[str, dict[str, list[tuple[Path, str]]]] = {role: {} for role in _COMPANIONS}
    for folder in dict.fromkeys(folders):
        folder_owner = _tidy(folder.name) if folder.parent == home and "spatial" in folder.name else ""
        for name in _names(folder):
            if found := _companion(name):
                candidates[found[0]].setdefault(found[1] or folder_owner, []).append((folder, name))

    def find(role: str) -> Path | None:
        owners = candidates[role]
        places = owners.get(sample, [])
        # Names need not carry the same prefix where there is only one sample that they could belong to.
        if not places and len(owners) == 1 and len({_sample(other) for other in _matrices(home)}) <= 1:
            places = next((places for owner, places in owners.items() if owner in sample or sample in owner), [])
        files = [folder / name for folder, name in places if (folder / name).is_file()]
        if role in ("barcodes", "features"):
            files = [file for file in files if is_mtx(matrix) and file.parent == matrix.parent]
        elif not role.endswith("image"):
            files = [file for file in files if file.is_relative_to(home)]
        return min(files, key=lambda file: _kind(file) not in ("", _kind(matrix)), default=None)

    files = {role: find(role) for role in _COMPANIONS}
    outlines = files.pop("outlines")
    if _is_segmented(matrix) or not files["positions"]:
        files["positions"] = outlines
    return Layout(matrix, **files)
