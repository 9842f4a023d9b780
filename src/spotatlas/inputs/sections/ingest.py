"""Read every section, check it, and store it. The problems of all sections are raised together."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.config.sheet import assay_warnings
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_json, writing
from spotatlas.core.messages import counted, listing
from spotatlas.core.stage import stage
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.tiles import Tile
from spotatlas.inputs.sections.h5ad_sections import open_combined, open_single
from spotatlas.inputs.sections.run_files import is_h5ad, locate
from spotatlas.inputs.sections.source import RawSection, Source
from spotatlas.inputs.sections.spaceranger import open_run
from spotatlas.inputs.sections.spool import Spool
from spotatlas.inputs.sections.store import write_section
from spotatlas.inputs.tables.exclusions import Exclusions


@stage
def ingest(*, index: Path, samples: str | list[dict[str, str]], section_key: str, spots: SpotFiles) -> None:
    """`samples` is the sheet's rows, or the path of one .h5ad file."""
    if isinstance(samples, str):
        ingest_combined(samples, section_key=section_key, spots=spots, index=index)
    else:
        ingest_sheet(samples, spots=spots, index=index)


def ingest_sheet(sources: list[dict[str, Any]], *, spots: SpotFiles, index: Path) -> None:
    """Store the sections of a sample sheet. Each source has a `section`, a `path` and an `assay`."""
    with _intake(index, spots) as intake:
        with intake.collecting():
            intake.exclusions.check_sections([entry["section"] for entry in sources])
        first_use: dict[Path, str] = {}
        for entry in sources:
            name = entry["section"]
            with intake.collecting(f"Section '{name}': "):
                file, opening = _opener(Path(entry["path"]), name, entry["assay"], spots)
                with opening as source:
                    if (earlier := first_use.setdefault(file.resolve(), name)) != name:
                        raise UserError(
                            f"{file} is also the path of section '{earlier}'. Correct one of the two paths in the "
                            "sample sheet."
                        )
                    intake.add(source)


def ingest_combined(path: str | Path, *, section_key: str, spots: SpotFiles, index: Path) -> None:
    """Store the sections of one .h5ad file, whose obs column `section_key` names them."""
    with (
        _intake(index, spots) as intake,
        intake.collecting(),
        open_combined(Path(path), section_key=section_key, spots=spots) as source,
    ):
        with intake.collecting():
            intake.exclusions.check_sections([section.name for section in source.sections])
        intake.warnings += assay_warnings(pd.DataFrame({"assay": [section.assay for section in source.sections]}))
        intake.add(source)


def _opener(path: Path, name: str, assay: str, spots: SpotFiles) -> tuple[Path, AbstractContextManager[Source]]:
    if is_h5ad(path):
        return path, open_single(path, name=name, assay=assay, spots=spots)
    layout = locate(path, bin_um=spots.hd_bin_um)
    return layout.matrix, open_run(layout, name=name, assay=assay)


class _Intake:
    """Writes sections to a staging folder, and gathers what is wrong with them."""

    def __init__(self, staging: Path, spots: SpotFiles) -> None:
        self._staging = staging
        self._spots = spots
        self._fingerprints: dict[bytes, str] = {}
        self.entries: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.exclusions = Exclusions(None)
        with self.collecting():
            self.exclusions = Exclusions(spots.exclude)

    @contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems += [prefix + problem for problem in error.problems]

    def add(self, source: Source) -> None:
        self.warnings += source.warnings
        self.problems += source.problems
        sections = []
        for section in source.sections:
            with self.collecting(f"Section '{section.name}': "):
                self._choose_spots(source, section)
                sections.append(section)
        if not sections:
            return

        scratch = self._staging / "spool"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        orders = [section.spots.index.to_numpy() for section in sections]
        n_rows, n_features = source.matrix.shape
        spool = Spool(scratch, orders, n_rows=n_rows, n_genes=len(source.genes))
        scan = CountScan(source.matrix, settings="spots", round_counts=self._spots.round_counts)
        largest = 0
        for first_row, values in scan.tiles():
            largest = max(largest, int(values.data.max(initial=0)))
            spool.add(Tile(first_row, values[:, source.genes.index] if len(source.genes) < n_features else values))

        for output, (section, rows) in enumerate(zip(sections, orders, strict=True)):
            with self.collecting(f"Section '{section.name}': "):
                if fault := scan.fault(rows):
                    raise UserError(f"{source.file}: {source.slot} holds {fault}. {scan.cure(rows)}")
                file, totals = write_section(
                    self._staging, section, source.genes, spool.drain(output), largest_count=largest
                )
                self._accept(source, section, file, totals)
        if rounded := [section.name for section, rows in zip(sections, orders, strict=True) if scan.rounded(rows)]:
            self.warnings.append(f"Section {listing(rounded)}: fractional counts were rounded to whole numbers.")

    def _choose_spots(self, source: Source, section: RawSection) -> None:
        """Leave the section with the spots to store, in order of barcode."""
        barcodes = section.spots["barcode"]
        if barcodes.empty:
            raise UserError(f"{source.positions_file} puts no spot in the tissue. Leave the section out.")
        if len(repeated := barcodes[barcodes.duplicated()].unique()):
            raise UserError(
                f"{source.file} has the same barcode more than once ({listing(repeated, most=3)}), so it may hold "
                "several sections. Set `samples` to such a file, and section_key to the column that tells them apart."
            )
        listed = self.exclusions.listed(section.name, barcodes)
        spots = section.spots[~listed].sort_values("barcode")
        if spots.empty:
            raise UserError(f"{self._spots.exclude} lists all its spots. Leave the section out instead.")
        if len(lost := spots["barcode"][~np.isfinite(spots[["x", "y"]]).all(axis="columns")]):
            raise UserError(
                f"{source.positions_file} has no position for {counted(len(lost), 'barcode')} of {len(spots):,} "
                f"({listing(lost, most=3)}). Use the positions of the same run, or list those spots in spots.exclude."
            )
        section.spots, section.obs, section.excluded = spots, section.obs.loc[spots.index], sorted(barcodes[listed])

    def _accept(self, source: Source, section: RawSection, file: Path, totals: np.ndarray) -> None:
        if not totals.any():
            raise UserError(
                f"{source.file}: all {len(totals):,} spots are empty. Leave the section out, or give its right matrix."
            )
        fingerprint = hashlib.sha256(totals.tobytes() + section.spots[["x", "y"]].to_numpy().tobytes()).digest()
        if (twin := self._fingerprints.setdefault(fingerprint, section.name)) != section.name:
            self.warnings.append(
                f"Sections '{twin}' and '{section.name}' have the same positions and the same total in every spot. "
                "Check that one is not a copy of the other."
            )
        self.entries.append(
            {
                "section": section.name,
                "assay": section.assay,
                "file": file.name,
                "bytes": file.stat().st_size,
                "n_spots": len(totals),
                "n_excluded": len(section.excluded),
            }
        )


@contextmanager
def _intake(index: Path, spots: SpotFiles) -> Iterator[_Intake]:
    """Add the sections to the index's folder, and write the index, only if the block finds no problems."""
    staging = index.with_name(".staging")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        intake = _Intake(staging, spots)
        with writing(index):
            yield intake
        if intake.problems:
            raise UserError(*intake.problems)
        for entry in intake.entries:
            (staging / entry["file"]).replace(index.with_name(entry["file"]))
        write_json(index, {"sections": intake.entries, "warnings": intake.warnings + intake.exclusions.warnings})
    finally:
        shutil.rmtree(staging, ignore_errors=True)
