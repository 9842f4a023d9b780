"""Pack every section's spots and stain for the page, in as much detail as a file that can be sent has room for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.threads import in_threads
from spotatlas.report import colours
from spotatlas.report.frames import Frame, frame_of
from spotatlas.report.gene_counts import GeneCounts
from spotatlas.report.layers import Graded, Labelled, Layer
from spotatlas.report.packing import pack, pack_json, pack_steps
from spotatlas.report.shares import TENTHS_BELOW, CodedShares, Shares, encode
from spotatlas.report.stain import pack_stains
from spotatlas.store.sections import SectionStore

ROOM_OF_STAINS = 1.5e6  # in characters. They take what the spots leave, but never less than this.
MOST_VALUES = 100e6  # spots x types. Beyond it a browser could not open the page, so it gets a sample of the spots.
_TOP = 0.995  # the quantile at which a colour scale ends
_COMMON = 0.1  # whole percents still make a map of a type whose scale reaches this
_COUNTS_PER = 10_000
_TRIAL_SPOTS = 20_000


class Saving(IntEnum):
    """Each step also takes those before it."""

    NONE = 0
    SUMMED_MARKERS = 1
    WHOLE_PERCENTS = 2
    WIDENED_INTERVALS = 3


@dataclass
class Packed:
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
        totals: np.ndarray,
        groups: Iterable[Shares],
        genes: GeneCounts,
        layers: Iterable[Layer],
        room: float,
        pitch_um: float | None = None,
    ) -> None:
        """`totals` are the spots' cells. The `groups` are numbered after the types. `room` is in characters."""
        self._atlas, self._totals, self._groups, self._genes = atlas, totals, list(groups), genes
        self.shown = min(1.0, MOST_VALUES / (len(atlas.obs) * len(atlas.cell_types)))
        self._rows = {name: _sample(rows, self.shown) for name, rows in atlas.sections.items()}
        frame_of_section = partial(self._frame, store=store, pitch_um=pitch_um)
        frames = dict(zip(atlas.sections, in_threads(frame_of_section, atlas.sections), strict=True))

        parts = {
            "spots": self._spots(frames),
            "others": Packed.joined(map(self._layer, layers)),
            "genes": Packed.joined(self._counts(f"gene{i}", [gene]) for i, gene in enumerate(genes.named)),
        }
        self._add(parts["spots"], "depth", genes.depth)
        parts |= self._within(room - ROOM_OF_STAINS - _size(parts.values()))
        stains, self.n_sharp = pack_stains(store, frames, max(room - _size(parts.values()), ROOM_OF_STAINS))
        self.packed = [
            {
                "columns": {key: text for part in parts.values() for key, text in part.columns.get(name, {}).items()},
                "stain": stains[name],
            }
            for name in frames
        ]
        self.has_stain = [bool(stain) for stain in stains.values()]
        self.about = {name: part.about for name, part in parts.items()} | {"countsPer": _COUNTS_PER}

    def _within(self, room: float) -> dict[str, Packed]:
        """The types and their markers, with the least saving that fits them into the room."""
        numbers = range(len(self._atlas.cell_types) + len(self._groups))
        abouts, least_sizes = zip(*in_threads(self._survey, numbers), strict=True)
        markers: dict[bool, Packed] = {}
        for self.saving in Saving:
            least, is_last = sum(sizes[self.saving] for sizes in least_sizes), self.saving == max(Saving)
            if least > room and not is_last:
                continue
            is_summed = self.saving >= Saving.SUMMED_MARKERS
            markers[is_summed] = markers.get(is_summed) or self._markers(is_summed=is_summed)
            if least + markers[is_summed].size() > room and not is_last:
                continue
            types = Packed.joined(in_threads(lambda number: self._type(number, abouts[number]), numbers))
            if types.size() + markers[is_summed].size() <= room:
                break
        return {"types": types, "markers": markers[is_summed]}

    def _frame(self, name: str, store: SectionStore, pitch_um: float | None) -> Frame:
        rows, stored = self._atlas.sections[name], store[name]
        barcode = self._atlas.obs["barcode"].iloc[rows.start]
        coordinates = self._atlas.coordinates[rows].astype(float)
        return frame_of(coordinates, barcode, stored.spot_diameter(), stored.microns_per_pixel(), pitch_um)

    def _spots(self, frames: Mapping[str, Frame]) -> Packed:
        # Slides of one kind share their barcodes, so each is stored once.
        all_barcodes = self._atlas.obs["barcode"].to_numpy()
        own_barcodes = [all_barcodes[rows] for rows in self._rows.values()]
        codes, barcodes = pd.factorize(np.concatenate(own_barcodes), sort=len(frames) > 1)
        ends = np.cumsum(list(map(len, own_barcodes)))
        packed = Packed({"barcodes": pack_json(list(barcodes)), "frames": []})
        for (name, rows), own in zip(self._rows.items(), np.split(codes, ends[:-1]), strict=True):
            frame = frames[name]
            x, y = np.rint(frame.place(self._atlas.coordinates[rows]) * frame.steps).T
            packed.columns[name] = {"x": pack_steps(x), "y": pack_steps(y), "barcode": pack_steps(own)}
            packed.about["frames"].append(
                {
                    "count": len(own),
                    "steps": frame.steps,
                    "pitch": frame.pitch / frame.side / self.shown**0.5,
                    "isTiled": frame.is_tiled,
                    "microns": frame.microns_per_unit and frame.microns_per_unit * frame.side,
                }
            )
        return packed

    def _layer(self, layer: Layer) -> Packed:
        """A spot that has no value is stored as 0."""
        about, stored = self._graded(layer) if isinstance(layer, Graded) else self._labelled(layer)
        packed = Packed(
            about | {"key": layer.key, "title": layer.title, "isFact": layer.is_fact, "isUsers": layer.is_users}
        )
        self._add(packed, layer.key, stored)
        return packed

    def _graded(self, layer: Graded) -> tuple[dict[str, Any], np.ndarray]:
        values = np.where(np.isfinite(layer.values), layer.values, np.nan).astype(np.float64)
        steps = np.rint(values * 10.0**layer.decimals)
        offset = np.nanmin(steps, initial=np.inf) - 1 if np.isfinite(steps).any() else 0
        about = self._summary(values) | {name: getattr(layer, name) for name in ("decimals", "unit", "suffix", "ramp")}
        ends = dict(zip(("bottom", "top"), layer.ends, strict=True)) if layer.ends else {}
        return about | ends | {"offset": offset}, steps - offset

    def _labelled(self, layer: Labelled) -> tuple[dict[str, Any], np.ndarray]:
        codes = layer.codes.astype(int) + 1
        categories = [{"name": name, "colour": colour} for name, colour in layer.colours.items()]
        commonest: list[tuple[int, float] | None] = []
        for rows in self._atlas.sections.values():
            tally = np.bincount(codes[rows], minlength=2)[1:]
            commonest.append((int(tally.argmax()) + 1, tally.max() / len(codes[rows])) if tally.any() else None)
        about = {
            "categories": [{"name": layer.missing, "colour": colours.MISSING}, *categories],
            "hasGaps": not codes.all(),
            "ofTypes": layer.of_types,
            "commonest": commonest,
        }
        return about, codes

    def _shares(self, number: int) -> Shares:
        group = number - len(self._atlas.cell_types)
        return Shares.of_type(self._atlas, number) if group < 0 else self._groups[group]

    def _survey(self, number: int) -> tuple[dict[str, Any], dict[Saving, float]]:
        """A type's scales, and roughly the least room that it takes after each saving."""
        shares = self._shares(number)
        about: dict[str, Any] = {
            "proportion": self._summary(shares.estimate, digits=7),
            "cells": self._summary(shares.estimate * self._totals),
            "uncertainty": self._summary(shares.high - shares.low),
            "presence": {"means": self._means(shares.presence == 1)},
        }
        stride = len(shares.estimate) // _TRIAL_SPOTS
        sizes = dict.fromkeys(Saving, 0.0)
        for saving in Saving if stride else ():
            coded = _encoded(shares.at(slice(None, None, stride)), about, saving)[0]
            sizes[saving] = (len(pack(coded.level)) + len(pack(coded.variant))) * stride * self.shown
        return about, sizes

    def _type(self, number: int, about: dict[str, Any]) -> Packed:
        coded, tenths_below = _encoded(self._shares(number), about, self.saving)
        coding = {
            "tenthsBelow": tenths_below,
            "rows": len(coded.table["estimate"]),
            "table": {name: pack_steps(values) for name, values in coded.table.items()},
            "starts": coded.starts.tolist(),
        }
        packed = Packed(about | coding)
        self._add(packed, f"level{number}", coded.level)
        self._add(packed, f"variant{number}", coded.variant)
        return packed

    def _markers(self, *, is_summed: bool) -> Packed:
        def of_type(number: int) -> Packed:
            own = self._genes.markers.get(self._atlas.cell_types[number], [])
            sums = [own] if is_summed and own else [[gene] for gene in own]
            return Packed.joined(self._counts(f"marker{number}.{rank}", genes) for rank, genes in enumerate(sums))

        return Packed.joined(in_threads(of_type, range(len(self._atlas.cell_types))))

    def _counts(self, key: str, genes: list[str]) -> Packed:
        counts = np.sum([self._genes.of(gene) for gene in genes], axis=0)
        scale = self._summary(_COUNTS_PER * counts / self._genes.depth.clip(1))
        packed = Packed({"name": " + ".join(genes), "column": key} | scale)
        self._add(packed, key, counts)
        return packed

    def _add(self, packed: Packed, key: str, values: np.ndarray) -> None:
        """A section whose values are all NaN does not get the column."""
        for name, rows in self._rows.items():
            own = values[rows]
            if own.dtype.kind == "f":
                if (is_missing := np.isnan(own)).all():
                    continue
                own = np.where(is_missing, 0, own)
            packed.columns.setdefault(name, {})[key] = pack(own)

    def _summary(self, values: np.ndarray, digits: int = 5) -> dict[str, Any]:
        """Where the shared colour scale ends, and each section's mean."""
        known = values[~np.isnan(values)]
        top = float(np.quantile(known, _TOP, overwrite_input=True) or known.max()) if len(known) else 0
        return {"top": top, "means": self._means(values, digits)}

    def _means(self, values: np.ndarray, digits: int = 5) -> list[float | None]:
        starts, is_known = [rows.start for rows in self._atlas.sections.values()], ~np.isnan(values)
        sums = (np.add.reduceat(each, starts, dtype=np.float64) for each in (np.where(is_known, values, 0), is_known))
        return [float(f"{total / count:.{digits}g}") if count else None for total, count in zip(*sums, strict=True)]


def _encoded(shares: Shares, about: Mapping[str, Any], saving: Saving) -> tuple[CodedShares, int]:
    """Also returns the share, in thousandths, below which it kept tenths of a percent."""
    is_common = about["proportion"]["top"] >= _COMMON
    tenths_below = 0 if is_common and saving >= Saving.WHOLE_PERCENTS else TENTHS_BELOW
    bounds_step = 1 if saving < Saving.WIDENED_INTERVALS else 50 if is_common else 10
    return encode(shares, tenths_below, bounds_step), tenths_below


def _sample(rows: slice, share: float) -> slice | np.ndarray:
    if share == 1:
        return rows
    n_spots = rows.stop - rows.start
    return rows.start + np.sort(np.random.default_rng(0).permutation(n_spots)[: max(1, int(n_spots * share))])


def _size(parts: Iterable[Packed]) -> int:
    return sum(part.size() for part in parts)
