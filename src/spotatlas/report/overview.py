"""What the page says about whole sections, types and regions, worked out once so that no two places disagree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.analysis.composition import describe_sections, section_means
from spotatlas.analysis.design import labels, read_design
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis, Report
from spotatlas.report import colours
from spotatlas.report.layers import PARTITIONS, unknown_populations
from spotatlas.report.privacy import named_columns


class Overview:
    def __init__(
        self,
        atlas: AtlasFile,
        qc: dict[str, Any],
        by_spot: Mapping[str, np.ndarray],
        analysis: Analysis,
        shown: Report,
    ) -> None:
        self._atlas, self._qc, self._analysis, self._shown = atlas, qc, analysis, shown
        self._shares = section_means(atlas, "proportions")
        self._assays = pd.Series({row["section"]: row["assay"] for row in qc["sections"]})
        self.concerns = [check for check in qc["checks"] if check["status"] in ("fail", "warn")]
        self.colours = {key: colours.distinct(colours.REGIONS, int(by_spot[key].max())) for key in PARTITIONS}
        self._spots = {key: self._tally(by_spot[key]) for key in PARTITIONS}
        commonest_first = self._shares.mean().sort_values(ascending=False, kind="stable").index
        palette = colours.distinct(colours.TYPES, len(commonest_first))
        self.type_colours = dict(zip(commonest_first, palette, strict=True))
        self.self_test_flatters = any(row["spots_from"] != "held-out cells" for row in qc["self_test"])
        self.unknown = self._unknown()

    def _tally(self, numbers: np.ndarray) -> pd.DataFrame:
        """Sections x regions or niches: how many spots lie in both."""
        sections, most = self._atlas.sections, int(numbers.max())
        spots = [np.bincount(numbers[rows], minlength=most + 1)[1:] for rows in sections.values()]
        return pd.DataFrame(spots, list(sections), range(1, most + 1))

    def _unknown(self) -> list[dict[str, Any]] | None:
        """Each population, with its share of the sections that hold most of it."""
        if not (populations := unknown_populations(self._atlas)):
            return populations
        shares = self._atlas.table("unknown")
        means = pd.DataFrame({name: shares.iloc[rows].mean() for name, rows in self._atlas.sections.items()})
        return [each | {"sections": list(means.loc[each["name"]].nlargest(3).items())} for each in populations]

    def flags(self, kind: str, name: str) -> list[dict[str, str]]:
        """The warnings and failures that name one of the `sections` or `cell_types`."""
        named = [check for check in self.concerns if name in check[kind]]
        return [{"name": check["name"], "title": check["title"]} for check in named]

    def sections_worst_first(self) -> list[dict[str, Any]]:
        """Those that a check flags come first. Within both parts, the most unexplained counts do."""
        rows = [row | {"flags": self.flags("sections", row["section"])} for row in self._qc["sections"]]
        return sorted(rows, key=lambda row: (not row["flags"], -(row["surplus"] or 0)))

    def types_worst_first(self) -> list[dict[str, Any]]:
        """Those that a check flags come first. Within both parts, the least agreement with markers does."""
        shares = self._shares.groupby(self._assays).mean()
        rows = [
            row | {"flags": self.flags("cell_types", name), "share": shares.loc[row["assay"], name]}
            for row in self._qc["cell_types"]
            for name in [row["cell_type"]]
        ]
        return sorted(rows, key=lambda row: (not row["flags"], np.inf if row["marker_r"] is None else row["marker_r"]))

    def parts(self, key: str) -> list[dict[str, Any]]:
        """The `regions` or `niches`, each with its share of all spots, and how it divides among the sections."""
        n_spots = self._spots[key].to_numpy().sum()
        return [
            {
                "number": number,
                "colour": colour,
                "share": spots.sum() / n_spots,
                "sections": list((spots[spots > 0].sort_values(ascending=False, kind="stable") / spots.sum()).items()),
            }
            for (number, spots), colour in zip(self._spots[key].items(), self.colours[key], strict=True)
        ]

    def for_scripts(self, groups: Sequence[str]) -> dict[str, Any]:
        sheet = describe_sections(self._atlas)
        donors, _ = pd.factorize(read_design(self._analysis, sheet).donors)
        columns = ["assay"] * (sheet["assay"].nunique() > 1) + named_columns(sheet.columns, self._analysis, self._shown)
        values = {column: labels(sheet[column]).fillna("not given").tolist() for column in columns}
        worst_first = {row["section"]: rank for rank, row in enumerate(self.sections_worst_first())}
        parts = {key: spots.div(spots.sum(axis=1), axis=0).round(7) for key, spots in self._spots.items()}
        sections = [
            {
                "name": name,
                "flags": self.flags("sections", name),
                "rank": worst_first[name],
                "donor": int(donors[number]) if donors[number] >= 0 else -1 - number,  # an unknown one is not shared
                "values": [column[number] for column in values.values()],
                **{key: shares.loc[name].tolist() for key, shares in parts.items()},
            }
            for number, name in enumerate(self._atlas.sections)
        ]
        types = [
            {"name": name, "colour": self.type_colours[name], "flags": self.flags("cell_types", name)}
            for name in self._atlas.cell_types
        ]
        sums = [{"name": name, "colour": colours.OTHER, "flags": [], "isGroup": True} for name in groups]
        return {"sections": sections, "types": types + sums, "columns": list(values)}
