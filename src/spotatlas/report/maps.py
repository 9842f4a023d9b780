"""Pack every section's spots and stain for the page, in as much detail as a file that can be sent has room for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.threads import in_threads
from spotatlas.report.frames import Frame, frame_of
from spotatlas.report.marker_counts import MarkerCounts
from spotatlas.report.packing import pack, pack_json, pack_steps
from spotatlas.report.shares import TENTHS_BELOW, Shares, encode
from spotatlas.report.stain import pack_stain
from spotatlas.store.sections import SectionStore

# In characters. The stains take what the spots leave, but never less than their own room.
ROOM, ROOM_OF_STAINS = 26e6, 1.5e6
MOST_VALUES = 100e6  # spots x types. Beyond it a browser could not open the page, so it gets a sample of the spots.
_TOP = 0.995  # the quantile at which a colour scale ends
_COMMON = 0.1  # whole percents still make a map of a type whose scale reaches this
_COUNTS_PER = 10_000


@dataclass
class Layers:
    """Some of the maps: what the page needs to know about them, and each section's packed columns."""

    about: Any
    columns: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Its `about` is a list of theirs."""
        whole = cls([])
        for part in parts:
            whole.about.append(part.about)
            for name, columns in part.columns.items():
                whole.columns.setdefault(name, {}).update(columns)
        return whole

    def size(self) -> int:
        texts = (len(name) + len(text) + 8 for own in self.columns.values() for name, text in own.items())
        return len(str(self.about)) + sum(texts)


class Maps:
    """`about` is read when the page opens, and a section's entry in `packed` when it is first drawn."""

    def __init__(
        self,
        atlas: AtlasFile,
        store: SectionStore,
        markers: MarkerCounts,
        partitions: Mapping[str, np.ndarray],
        excess: np.ndarray,
    ) -> None:
        """`partitions` number each spot's region and niche from 1. `excess` has a row for each group of genes."""
        self._atlas, self._markers, self._shares = atlas, markers, Shares.read(atlas)
        self.shown = min(1.0, MOST_VALUES / self._shares.estimate.size)
        self._rows = {name: _sample(rows, self.shown) for name, rows in atlas.sections.items()}
        self._totals = atlas.values("cells").sum(axis=1, dtype=np.float64)
        frames = dict(zip(atlas.sections, in_threads(partial(self._frame, store=store), atlas.sections), strict=True))

        parts = {"spots": self._spots(frames), "others": self._others(partitions, excess)}
        parts["types"] = self._types(is_coarse=False)
        self.sums_markers = _size(parts) > ROOM - ROOM_OF_STAINS
        if not self.sums_markers:
            parts["markers"] = self._marker_maps(is_summed=False)
            self.sums_markers = _size(parts) > ROOM - ROOM_OF_STAINS
        if self.sums_markers:
            parts["markers"] = self._marker_maps(is_summed=True)
        self.is_coarse = _size(parts) > ROOM - ROOM_OF_STAINS
        if self.is_coarse:
            parts["types"] = self._types(is_coarse=True, earlier=parts["types"])

        room = max(ROOM - _size(parts), ROOM_OF_STAINS) / len(frames)

        def packed(name: str) -> dict[str, Any]:
            columns = {key: text for part in parts.values() for key, text in part.columns.get(name, {}).items()}
            image = store[name].image()
            return {"columns": columns, "stain": pack_stain(image, frames[name], room) if image else None}

        self.packed = list(in_threads(packed, frames))
        self.has_stain = [bool(section["stain"]) for section in self.packed]
        self.is_calibrated = self._shares.is_calibrated
        self.about = {name: part.about for name, part in parts.items()} | {
            "hasPresence": self._shares.presence is not None,
            "countsPer": _COUNTS_PER,
        }

    def _frame(self, name: str, store: SectionStore) -> Frame:
        rows, stored = self._atlas.sections[name], store[name]
        barcode = self._atlas.obs["barcode"].iloc[rows.start]
        return frame_of(
            self._atlas.coordinates[rows].astype(float), barcode, stored.spot_diameter(), stored.microns_per_pixel()
        )

    def _spots(self, frames: Mapping[str, Frame]) -> Layers:
        # Slides of one kind share their barcodes, so each is stored once.
        codes, barcodes = pd.factorize(self._atlas.obs["barcode"].iloc[np.hstack([*self._rows.values()])], sort=True)
        ends = np.cumsum([len(rows) for rows in self._rows.values()])
        layers = Layers({"barcodes": pack_json(list(barcodes)), "frames": []})
        for (name, rows), own in zip(self._rows.items(), np.split(codes, ends[:-1]), strict=True):
            frame = frames[name]
            x, y = np.rint(frame.place(self._atlas.coordinates[rows]) * frame.steps).T
            layers.columns[name] = {"x": pack_steps(x), "y": pack_steps(y), "barcode": pack_steps(own)}
            layers.about["frames"].append(
                {
                    "count": len(rows),
                    "steps": frame.steps,
                    "pitch": frame.pitch / frame.side / self.shown**0.5,
                    "isTiled": frame.is_tiled,
                    "microns": frame.microns_per_unit and frame.microns_per_unit * frame.side,
                }
            )
        return layers

    def _others(self, partitions: Mapping[str, np.ndarray], excess: np.ndarray) -> Layers:
        decimals = int(np.clip(np.ceil(np.log10(30 / np.median(self._totals))), 0, 4))
        dominant = self._shares.estimate.argmax(axis=1)
        layers = Layers(
            {
                "total": self._summary(self._totals) | {"decimals": decimals},
                "dominant": self._commonest(dominant),
                "unexplained": [self._summary(values) for values in excess],
            }
        )
        self._add(layers, "total", np.rint(self._totals * 10**decimals))
        self._add(layers, "dominant", dominant)
        for name, numbers in partitions.items():
            self._add(layers, name, numbers - 1)
            layers.about[name] = self._commonest(numbers - 1)
        for number, values in enumerate(excess):
            self._add(layers, f"excess{number}", np.rint(10 * values.clip(0, 1e6)))
        return layers

    def _types(self, *, is_coarse: bool, earlier: Layers | None = None) -> Layers:
        """`earlier` are the maps in full detail, most of which hold for the coarse ones too."""

        def one(number: int) -> Layers:
            about = earlier.about[number] if earlier else self._about_type(number)
            tenths_below = 0 if is_coarse and about["proportion"]["top"] >= _COMMON else TENTHS_BELOW
            coded = encode(self._shares, number, tenths_below)
            coding = {
                "tenthsBelow": tenths_below,
                "rows": len(coded.table["estimate"]),
                "table": {name: pack_steps(values) for name, values in coded.table.items()},
                "starts": coded.starts.tolist(),
            }
            layers = Layers(about | coding)
            self._add(layers, f"level{number}", coded.level)
            self._add(layers, f"variant{number}", coded.variant)
            return layers

        return Layers.joined(in_threads(one, range(len(self._atlas.cell_types))))

    def _about_type(self, number: int) -> dict[str, Any]:
        shares, estimate = self._shares, self._shares.estimate[:, number]
        about = {
            "proportion": {"top": _top(estimate)},  # its means are the sections' compositions
            "cells": self._summary(estimate * self._totals),
            "uncertainty": self._summary(shares.high[:, number] - shares.low[:, number]),
        }
        return (
            about if shares.presence is None else about | {"presence": self._summary(shares.presence[:, number] == 1)}
        )

    def _marker_maps(self, *, is_summed: bool) -> Layers:
        markers, depth = self._markers, self._markers.depth.clip(1)

        def one(number: int) -> Layers:
            own, layers = markers.genes[self._atlas.cell_types[number]], Layers([])
            for rank, genes in enumerate([own] if is_summed and own else [[gene] for gene in own]):
                counts = np.sum([markers.counts[gene] for gene in genes], axis=0)
                self._add(layers, f"marker{number}.{rank}", counts)
                layers.about.append({"name": " + ".join(genes)} | self._summary(_COUNTS_PER * counts / depth))
            return layers

        layers = Layers.joined(in_threads(one, range(len(self._atlas.cell_types))))
        self._add(layers, "depth", markers.depth)
        return layers

    def _add(self, layers: Layers, key: str, values: np.ndarray) -> None:
        """A section whose values are NaN does not get the column."""
        is_missing = np.isnan(values)
        known = np.where(is_missing, 0, values).astype(np.uint32)
        for name, rows in self._rows.items():
            at = rows if self.shown < 1 else self._atlas.sections[name]
            if not is_missing[at].all():
                layers.columns.setdefault(name, {})[key] = pack(known[at])

    def _summary(self, values: np.ndarray) -> dict[str, Any]:
        """Where the shared colour scale ends, and each section's mean."""
        starts = [rows.start for rows in self._atlas.sections.values()]
        means = np.add.reduceat(values, starts, dtype=np.float64) / np.diff(starts, append=len(values))
        return {"top": _top(values), "means": [None if np.isnan(mean) else float(f"{mean:.5g}") for mean in means]}

    def _commonest(self, labels: np.ndarray) -> list[tuple[int, float]]:
        """For each section, its commonest label and that label's share of the spots."""
        tallies = (np.bincount(labels[rows]) for rows in self._atlas.sections.values())
        return [(int(tally.argmax()), float(tally.max() / tally.sum())) for tally in tallies]


def _top(values: np.ndarray) -> float:
    known = values[~np.isnan(values)].astype(np.float64)
    return float(np.quantile(known, _TOP, overwrite_input=True) or known.max()) if len(known) else 0


def _sample(rows: slice, share: float) -> np.ndarray:
    n_spots = rows.stop - rows.start
    return rows.start + np.sort(np.random.default_rng(0).permutation(n_spots)[: max(1, int(n_spots * share))])


def _size(parts: Mapping[str, Layers]) -> int:
    return sum(part.size() for part in parts.values())
