"""Read every section, check it, and store it. The problems of all sections are raised together."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.config.sheet import assay_warnings
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_json, writing
from spotatlas.core.messages import choices, counted, listing
from spotatlas.core.sparse_rows import row_sums
from spotatlas.core.stage import stage
from spotatlas.core.threads import in_threads
from spotatlas.core.units import MIB
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.genes.unmeasured import blank_note
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.tiles import Tile
from spotatlas.inputs.sections.labelled_files import open_combined, open_single
from spotatlas.inputs.sections.run_files import Layout, is_h5ad, is_rds, locate
from spotatlas.inputs.sections.several_slides import check_one_slide
from spotatlas.inputs.sections.source import RawSection, Source
from spotatlas.inputs.sections.spaceranger import open_run
from spotatlas.inputs.sections.spool import Spool
from spotatlas.inputs.tables.exclusions import Exclusions
from spotatlas.inputs.tables.section_table import check_rows
from spotatlas.store.sections import write_section

Described = tuple[str, list[str]]
"""The path of `section_table`, and the sections that it names."""

_LARGE_POSITIONS, _LARGE_H5AD = 2 * MIB, 200 * MIB  # files of some hundred thousand spots, as from Visium HD


@stage
def ingest(
    *,
    index: Path,
    samples: str | list[dict[str, str]],
    section_key: str,
    spots: SpotFiles,
    described: Described | None,
    scales: dict[str, float],
) -> None:
    """`samples` is the sheet's rows, or the path of one file. `scales` has the sheet's `microns_per_pixel`."""
    if isinstance(samples, str):
        ingest_combined(samples, section_key=section_key, spots=spots, index=index, described=described, scales=scales)
    else:
        ingest_sheet(samples, spots=spots, index=index, described=described, scales=scales)


def ingest_sheet(
    sources: list[dict[str, Any]],
    *,
    spots: SpotFiles,
    index: Path,
    described: Described | None = None,
    scales: dict[str, float] | None = None,
) -> None:
    """Store the sections of a sample sheet. Each source has a `section`, a `path` and an `assay`."""
    names = [entry["section"] for entry in sources]
    with _intake(index, spots, scales or {}) as intake:
        intake.check_names(names, described)
        first_use: dict[Path, str] = {}
        aggregated: dict[Path, tuple[Layout, dict[str, str]]] = {}
        tasks = []
        for entry in (entry for entry in sources if entry["section"] not in spots.exclude_sections):
            name, assay, path = entry["section"], entry["assay"], Path(entry["path"])
            task = _Task(intake.branch(), name, path)
            tasks.append(task)
            with task.intake.collecting(f"Section '{name}': "):
                if is_h5ad(path) or is_rds(path):
                    task.opening = open_single(path, name=name, assay=assay, spots=spots)
                    task.is_large = is_rds(path) or _exceeds(path, _LARGE_H5AD)
                else:
                    layout = locate(path, bin_um=spots.hd_bin_um, segmented=spots.segmented)
                    if layout.aggregation:
                        aggregated.setdefault(layout.aggregation.resolve(), (layout, {}))[1][name] = assay
                        continue
                    task.path, task.opening = layout.matrix, open_run(layout, {name: assay})
                    task.is_large = _exceeds(layout.positions, _LARGE_POSITIONS)
                task.first_user = first_use.setdefault(task.path.resolve(), name)
        # A section's tables are held whole, and the job's memory allows for one large section or R object.
        each = map if any(task.is_large for task in tasks) else in_threads
        for branch in list(each(_Task.run, tasks)):
            intake.join(branch)
        for layout, assays in aggregated.values():
            with intake.collecting(), open_run(layout, assays) as source:
                if unlisted := [name for name in source.unread if name not in names]:
                    source.warnings.append(
                        f"{layout.aggregation}: the library {listing(unlisted)} has no row in the sample sheet, and is "
                        "left out."
                    )
                intake.add(source)
        place = {name: row for row, name in enumerate(names)}
        intake.entries.sort(key=lambda entry: place[entry["section"]])


def ingest_combined(
    path: str | Path,
    *,
    section_key: str,
    spots: SpotFiles,
    index: Path,
    described: Described | None = None,
    scales: dict[str, float] | None = None,
) -> None:
    """Store the sections of one .h5ad or .rds file, whose column `section_key` names them."""
    with (
        _intake(index, spots, scales or {}) as intake,
        intake.collecting(),
        open_combined(Path(path), section_key=section_key, spots=spots) as source,
    ):
        intake.check_names([*(section.name for section in source.sections), *source.unread], described)
        intake.warnings += assay_warnings(pd.DataFrame({"assay": [section.assay for section in source.sections]}))
        intake.add(source)


def _exceeds(path: Path | None, n_bytes: int) -> bool:
    with suppress(OSError):  # its reader has the message
        return path is not None and path.stat().st_size > n_bytes
    return False


@dataclass
class _Task:
    """One row of the sample sheet."""

    intake: "_Intake"
    name: str
    path: Path
    opening: AbstractContextManager[Source] | None = None  # None if it was not found, or is read with other rows
    first_user: str = ""  # of its path
    is_large: bool = False

    def run(self) -> "_Intake":
        if self.opening:
            with self.intake.collecting(f"Section '{self.name}': "), self.opening as source:
                if self.first_user != self.name:
                    raise UserError(
                        f"{self.path} is also the path of section '{self.first_user}'. Correct one of the two paths "
                        "in the sample sheet."
                    )
                self.intake.add(source)
        return self.intake


class _Intake:
    """Writes sections to a staging folder, and gathers what is wrong with them."""

    def __init__(self, staging: Path, spots: SpotFiles, scales: dict[str, float]) -> None:
        self._staging = staging
        self._spots = spots
        self._scales = scales
        self._fingerprints: dict[str, bytes] = {}
        self.entries: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.exclusions = Exclusions(None)
        with self.collecting():
            self.exclusions = Exclusions(spots.exclude)

    def branch(self) -> Self:
        """For one thread. `join` takes its findings in the sheet's order, so that no message depends on timing."""
        branch = copy(self)
        branch.entries, branch.problems, branch.warnings = [], [], []
        branch.exclusions = copy(self.exclusions)
        branch.exclusions.warnings = []
        return branch

    def join(self, branch: "_Intake") -> None:
        self.entries += branch.entries
        self.problems += branch.problems
        self.warnings += branch.warnings
        self.exclusions.warnings += branch.exclusions.warnings

    def twin_warnings(self) -> Iterator[str]:
        first: dict[bytes, str] = {}
        for name in (entry["section"] for entry in self.entries):
            if (twin := first.setdefault(self._fingerprints[name], name)) != name:
                yield (
                    f"Sections '{twin}' and '{name}' have the same positions and the same total in every spot. "
                    "Check that one is not a copy of the other."
                )

    @contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems += [prefix + problem for problem in error.problems]

    def check_names(self, names: list[str], described: Described | None) -> None:
        """Of all that refers to sections by name."""
        left_out = self._spots.exclude_sections
        self.problems += [
            f"config/config.yaml: spots.exclude_sections names '{name}', which is no section. "
            + choices(name, names).replace("It has", "The sections are")
            for name in left_out
            if name not in names
        ]
        if set(names) <= set(left_out):
            self.problems.append("config/config.yaml: spots.exclude_sections lists every section. Keep at least one.")
        with self.collecting():
            self.exclusions.check_sections(names)
        with self.collecting():
            self.warnings += check_rows(*described, sections=names, left_out=left_out) if described else []

    def add(self, source: Source) -> None:
        self.warnings += source.warnings
        self.problems += source.problems
        sections = []
        for section in source.sections:
            with self.collecting(f"Section '{section.name}': "):
                section.microns_per_pixel = self._scales.get(section.name, section.microns_per_pixel)
                self._choose_spots(source, section)
                self.warnings += check_one_slide(section, source.file)
                sections.append(section)
        if not sections:
            return

        scratch = Path(tempfile.mkdtemp(dir=self._staging))
        orders = [section.spots.index.to_numpy() for section in sections]
        counts, (n_rows, n_features) = source.counts, source.counts.matrix.shape
        features = counts.genes.index.to_numpy()
        spool = Spool(scratch, orders, n_rows=n_rows, n_genes=len(features))
        scan = CountScan(counts.matrix, settings="spots", round_counts=self._spots.round_counts)
        largest, row_totals = 0, np.zeros(n_rows)
        for tile in scan.tiles():
            values = tile.values[:, features] if len(features) < n_features else tile.values
            largest = max(largest, int(tile.values.data.max(initial=0)))
            row_totals[tile.rows] += row_sums(values)
            spool.add(Tile(tile.first_row, values))
        if (blank := scan.blank_genes()[features]).any():
            self.warnings.append(f"{source.file}: {blank_note(shown_names(counts.genes)[blank])}")

        for output, (section, rows) in enumerate(zip(sections, orders, strict=True)):
            with self.collecting(f"Section '{section.name}': "):
                if fault := scan.fault(rows):
                    raise UserError(f"{source.file}: {counts.slot} holds {fault}. {scan.cure(rows)}")
                self._account_for_outside(source, section, row_totals)
                listed = [layer.genes[features] for layer in counts.layers if layer.rows[rows].any()]
                own = np.all([~blank, *listed], axis=0)
                blocks = spool.drain(output) if own.all() else (block[:, own] for block in spool.drain(output))
                file, totals = write_section(self._staging, section, counts.genes[own], blocks, largest_count=largest)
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
        listed = self.exclusions.listed(section.name, barcodes, suffix=section.suffix)
        spots = section.spots[~listed].sort_values("barcode")
        if spots.empty:
            raise UserError(f"{self._spots.exclude} lists all its spots. Leave the section out instead.")
        if len(lost := spots["barcode"][~np.isfinite(spots[["x", "y"]]).all(axis="columns")]):
            raise UserError(
                f"{source.positions_file} has no position for {counted(len(lost), 'barcode')} of {len(spots):,} "
                f"({listing(lost, most=3)}). Use the positions of the same run, or list those spots in spots.exclude."
            )
        section.spots, section.obs = spots, section.obs.loc[spots.index]
        section.dropped = dict.fromkeys(barcodes[listed], "listed in spots.exclude")

    def _account_for_outside(self, source: Source, section: RawSection, row_totals: np.ndarray) -> None:
        """Bare glass has few counts. If the spots outside the tissue have many, the tissue is another section's."""
        outside, usual = row_totals[section.outside.index.to_numpy(int)], np.median(row_totals[section.spots.index])
        n_rich = int((outside > usual).sum())
        is_suspect = n_rich >= max(10, min(len(outside), len(section.spots)) / 5)
        # Or it has few spots outside, but they are about as rich as the rest.
        is_suspect |= n_rich >= 2 and len(outside) < len(section.spots) and np.median(outside) > 0.75 * usual
        if is_suspect:
            self.warnings.append(
                f"Section '{section.name}': {source.positions_file} puts {counted(len(outside), 'spot')} outside the "
                f"tissue, although {n_rich:,} of them have more counts than half of those inside. They are dropped, "
                f"and listed. Check that the positions and the counts of {source.file.name} come from the same run."
            )
        if is_suspect or not section.has_glass:
            section.dropped |= dict.fromkeys(section.outside, "outside the tissue (in_tissue is 0)")

    def _accept(self, source: Source, section: RawSection, file: Path, totals: np.ndarray) -> None:
        if not totals.any():
            raise UserError(
                f"{source.file}: all {len(totals):,} spots are empty. Leave the section out, or give its right matrix."
            )
        places = section.spots[["x", "y"]].to_numpy()
        self._fingerprints[section.name] = hashlib.sha256(totals.tobytes() + places.tobytes()).digest()
        self.entries.append(
            {
                "section": section.name,
                "assay": section.assay,
                "file": file.name,
                "bytes": file.stat().st_size,
                "n_spots": len(totals),
                "n_excluded": len(section.dropped),
            }
        )


@contextmanager
def _intake(index: Path, spots: SpotFiles, scales: dict[str, float]) -> Iterator[_Intake]:
    """Add the sections to the index's folder, and write the index, only if the block finds no problems."""
    staging = index.with_name(".staging")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        intake = _Intake(staging, spots, scales)
        with writing(index):
            yield intake
        if intake.problems:
            raise UserError(*intake.problems)
        for entry in intake.entries:
            (staging / entry["file"]).replace(index.with_name(entry["file"]))
        warnings = [*intake.warnings, *intake.twin_warnings(), *intake.exclusions.warnings]
        write_json(index, {"sections": intake.entries, "warnings": warnings})
    finally:
        shutil.rmtree(staging, ignore_errors=True)
