"""Read every section, check it, and store it. The problems of all sections are raised together."""

import hashlib
import shutil
import tempfile
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.config.sheet import assay_warnings
from spotatlas.core.errors import UserError, collecting
from spotatlas.core.files import write_json, writing
from spotatlas.core.messages import choices, counted, listing
from spotatlas.core.sparse_rows import row_sums
from spotatlas.core.stage import stage
from spotatlas.core.threads import in_threads
from spotatlas.core.units import MIB
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.genes.unmeasured import blank_note
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.tiles import CountSlot, Tile
from spotatlas.inputs.platforms.dataset import Dataset, RawSection
from spotatlas.inputs.platforms.table import open_dataset, platform_of, source_files
from spotatlas.inputs.sections.several_slides import check_one_slide
from spotatlas.inputs.sections.spool import Spool
from spotatlas.inputs.tables.exclusions import Exclusions
from spotatlas.inputs.tables.section_table import check_rows
from spotatlas.store.sections import write_section

Described = tuple[str, list[str]]
"""The path of `section_table`, and the sections that it names."""

_LARGE = 100 * MIB  # the files of some hundred thousand spots, as from Visium HD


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
    """Store the sections beside `index`, and write that, unless any has a problem.

    `samples` is the sheet's rows, each with a `section`, a `path` and an `assay`; or the path of one file, whose column
    `section_key` names the sections. `scales` has the sheet's `microns_per_pixel`.
    """
    staging = index.with_name(".staging")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        intake = _Intake(staging, spots, scales)
        with writing(index):
            if isinstance(samples, str):
                intake.read_combined(samples, section_key, described)
            else:
                intake.read_listed(samples, described)
        if intake.problems:
            raise UserError(*intake.problems)
        for entry in intake.entries:
            (staging / entry["file"]).replace(index.with_name(entry["file"]))
        write_json(index, {"sections": intake.entries, "warnings": intake.warnings})
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_large(path: str) -> bool:
    return platform_of(path).held_whole or sum(Path(file).stat().st_size for file in source_files(path)) > _LARGE


class _Intake:
    """Writes sections to a staging folder, and gathers what is wrong with them."""

    def __init__(self, staging: Path, spots: SpotFiles, scales: dict[str, float]) -> None:
        self._staging, self._spots, self._scales = staging, spots, scales
        self._origins: dict[str, tuple[Path, str]] = {}
        self._fingerprints: dict[str, bytes] = {}
        self.entries: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self._exclusions = Exclusions(None)
        with self._collecting():
            self._exclusions = Exclusions(spots.exclude)

    def read_combined(self, path: str, section_key: str, described: Described | None) -> None:
        with self._collecting(), open_dataset(path, self._spots) as dataset:
            counts = dataset.counts()
            sections = dataset.labelled_sections(section_key, self._spots.exclude_sections)
            self._check_names([*(section.name for section in sections), *dataset.unread], described)
            self.warnings += assay_warnings(pd.DataFrame({"assay": [section.assay for section in sections]}))
            self._add(dataset, counts, sections)
            self._sort_and_notice_copies([section.name for section in sections])

    def read_listed(self, rows: list[dict[str, str]], described: Described | None) -> None:
        names = [row["section"] for row in rows]
        self._check_names(names, described)
        assays: dict[str, dict[str, str]] = {}
        for row in rows:
            if row["section"] not in self._spots.exclude_sections:
                assays.setdefault(row["path"], {})[row["section"]] = row["assay"]

        def read(path: str) -> "_Intake":
            """With findings of its own, which are joined in the sheet's order, so that no message depends on timing."""
            own = copy(self)
            own.entries, own.problems, own.warnings = [], [], []
            with own._collecting(*assays[path]), open_dataset(path, self._spots) as dataset:
                counts, sections = dataset.counts(), dataset.listed_sections(assays[path])
                self._origins |= {section.name: (dataset.path.resolve(), section.suffix) for section in sections}
                if unlisted := [name for name in dataset.unread if name not in names]:
                    own.warnings.append(
                        f"{path}: the library {listing(unlisted)} has no row in the sample sheet, and is left out."
                    )
                own._add(dataset, counts, sections)
            return own

        # A section's tables are held whole, and the job's memory allows for one large section or R object.
        each = map if len(assays) > 1 and any(map(_is_large, assays)) else in_threads
        for own in list(each(read, assays)):
            self.entries += own.entries
            self.problems += own.problems
            self.warnings += own.warnings
        for name, first in _repeats({name: self._origins[name] for name in names if name in self._origins}):
            self.problems.append(
                f"Section '{name}': {self._origins[name][0]} is also the path of section '{first}'. Correct one of "
                "the two paths in the sample sheet."
            )
        self._sort_and_notice_copies(names)

    def _sort_and_notice_copies(self, names: list[str]) -> None:
        self.entries.sort(key=lambda entry: names.index(entry["section"]))
        self.warnings += [
            f"Sections '{first}' and '{name}' have the same positions and the same total in every spot. Check that one "
            "is not a copy of the other."
            for name, first in _repeats({each["section"]: self._fingerprints[each["section"]] for each in self.entries})
        ]

    def _collecting(self, *sections: str) -> AbstractContextManager[None]:
        return collecting(self.problems, f"Section {listing(sections)}: " if sections else "")

    def _check_names(self, names: list[str], described: Described | None) -> None:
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
        with self._collecting():
            self.warnings += self._exclusions.check_sections(names)
        with self._collecting():
            self.warnings += check_rows(*described, sections=names, left_out=left_out) if described else []

    def _add(self, dataset: Dataset, counts: CountSlot, found: list[RawSection]) -> None:
        sections = []
        for section in found:
            with self._collecting(section.name):
                dataset.place(section)
                section.microns_per_pixel = self._scales.get(section.name, section.microns_per_pixel)
                self._choose_spots(dataset, section)
                dataset.warnings += check_one_slide(section, dataset.path)
                sections.append(section)
        self.warnings += dataset.warnings
        if not sections:
            return

        orders = [section.spots.index.to_numpy() for section in sections]
        features, (n_rows, n_features) = counts.genes.index.to_numpy(), counts.matrix.shape
        spool = Spool(Path(tempfile.mkdtemp(dir=self._staging)), orders, n_rows=n_rows, n_genes=len(features))
        scan, largest, row_totals = CountScan(counts.matrix, self._spots), 0, np.zeros(n_rows)
        ends = [
            1 + max(rows.max(), max(section.outside.index, default=0))
            for section, rows in zip(sections, orders, strict=True)
        ]
        waiting = deque(np.argsort(ends))

        def store(output: int) -> None:
            section, rows = sections[output], orders[output]
            with self._collecting(section.name):
                if fault := scan.fault(rows):
                    raise UserError(f"{dataset.path}: {counts.slot} holds {fault}")
                self._account_for_outside(dataset, section, row_totals)
                listed = [layer.genes[features] for layer in counts.layers if layer.rows[rows].any()]
                own = np.all([~scan.blank_genes()[features], *listed], axis=0)
                blocks = spool.drain(output) if own.all() else (block[:, own] for block in spool.drain(output))
                file = write_section(self._staging, section, counts.genes[own], blocks, largest_count=largest)
                self._accept(dataset, section, file, row_totals[rows])

        for tile in scan.tiles():
            values = tile.values[:, features] if len(features) < n_features else tile.values
            largest = max(largest, int(tile.values.data.max(initial=0)))
            row_totals[tile.rows] += row_sums(values)
            spool.add(Tile(tile.first_row, values))
            # A section that is whole makes room for the next. What NaN stands for shows only at the end.
            while waiting and ends[waiting[0]] <= tile.rows_done and not scan.has_blanks:
                store(waiting.popleft())
        for output in waiting:
            store(output)
        if (blank := scan.blank_genes()[features]).any():
            self.warnings.append(f"{dataset.path}: {blank_note(shown_names(counts.genes)[blank])}")
        if rounded := [section.name for section, rows in zip(sections, orders, strict=True) if scan.rounded(rows)]:
            self.warnings.append(f"Section {listing(rounded)}: fractional counts were rounded to whole numbers.")

    def _choose_spots(self, dataset: Dataset, section: RawSection) -> None:
        """Leave the section with the spots to store, in order of barcode."""
        barcodes = section.spots["barcode"]
        if barcodes.empty:
            raise UserError(f"{dataset.positions_file} puts no spot in the tissue. Leave the section out.")
        if len(repeated := barcodes[barcodes.duplicated()].unique()):
            raise UserError(
                f"{dataset.path} has the same barcode more than once ({listing(repeated, most=3)}), so it may hold "
                "several sections. Set section_key to the column that tells them apart, with the file as `samples`."
            )
        listed, notes = self._exclusions.listed(section.name, barcodes, suffix=section.suffix)
        dataset.warnings += notes
        spots = section.spots[~listed].sort_values("barcode")
        if spots.empty:
            raise UserError(f"{self._spots.exclude} lists all its spots. Leave the section out instead.")
        if len(lost := spots["barcode"][~np.isfinite(spots[["x", "y"]]).all(axis="columns")]):
            raise UserError(
                f"{dataset.positions_file} has no position for {counted(len(lost), 'barcode')} of {len(spots):,} "
                f"({listing(lost, most=3)}). Use the positions of the same run, or list those spots in spots.exclude."
            )
        section.spots, section.obs = spots, section.obs.loc[spots.index]
        section.dropped |= dict.fromkeys(barcodes[listed], "listed in spots.exclude")

    def _account_for_outside(self, dataset: Dataset, section: RawSection, row_totals: np.ndarray) -> None:
        """Bare glass has few counts. If the spots outside the tissue have many, the tissue is another section's."""
        outside, usual = row_totals[section.outside.index.to_numpy(int)], np.median(row_totals[section.spots.index])
        n_rich = int((outside > usual).sum())
        is_suspect = n_rich >= max(10, min(len(outside), len(section.spots)) / 5)
        # Or it has few spots outside, but they are about as rich as the rest.
        is_suspect |= n_rich >= 2 and len(outside) < len(section.spots) and np.median(outside) > 0.75 * usual
        if is_suspect:
            self.warnings.append(
                f"Section '{section.name}': {dataset.positions_file} puts {counted(len(outside), 'spot')} outside the "
                f"tissue, although {n_rich:,} of them have more counts than half of those inside. They are dropped, "
                f"and listed. Check that the positions and the counts of {dataset.path.name} come from the same run."
            )
        if is_suspect or not section.has_glass:
            section.dropped |= dict.fromkeys(section.outside, "outside the tissue (in_tissue is 0)")

    def _accept(self, dataset: Dataset, section: RawSection, file: Path, totals: np.ndarray) -> None:
        if not totals.any():
            raise UserError(
                f"{dataset.path}: all {len(totals):,} spots are empty. Leave the section out, or give its right matrix."
            )
        places = section.spots[["x", "y"]].to_numpy()
        self._fingerprints[section.name] = hashlib.sha256(totals.tobytes() + places.tobytes()).digest()
        self.entries.append(
            {
                "section": section.name,
                "assay": section.assay,
                "file": file.name,
                "bytes": file.stat().st_size,
                "n_excluded": len(section.dropped),
            }
        )


def _repeats(values: Mapping[str, Hashable]) -> Iterator[tuple[str, str]]:
    """Each section whose value an earlier one has, and that one."""
    first: dict[Hashable, str] = {}
    return ((name, first[value]) for name, value in values.items() if first.setdefault(value, name) != name)
