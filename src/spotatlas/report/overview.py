"""What the page says about whole sections, types and regions, worked out once so that no two places disagree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.analysis.composition import describe_sections, section_means
from spotatlas.analysis.design import labels, read_design
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis, Report
from spotatlas.report import colours
from spotatlas.report.privacy import named_columns


class Overview:
    def __init__(
        self,
        atlas: AtlasFile,
        qc: dict[str, Any],
        partitions: Mapping[str, np.ndarray],
        analysis: Analysis,
        shown: Report,
    ) -> None:
        self._atlas, self._qc, self._analysis, self._shown = atlas, qc, analysis, shown
        self._shares = section_means(atlas, "proportions")
        self._assays = pd.Series({row["section"]: row["assay"] for row in qc["sections"]})
        self.concerns = [check for check in qc["checks"] if check["status"] in ("fail", "warn")]
        self.colours = {name: colours.distinct(colours.REGIONS, int(own.max())) for name, own in partitions.items()}
        regions = pd.crosstab(atlas.obs["section"].to_numpy(), partitions["regions"])
        numbers = range(1, len(self.colours["regions"]) + 1)
        self._region_spots = regions.reindex(index=list(atlas.sections), columns=numbers, fill_value=0)

    def flags(self, kind: str, name: str) -> list[dict[str, str]]:
        """The warnings and failures that name one of the `sections` or `cell_types`."""
        named = [check for check in self.concerns if name in check.get(kind, [])]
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

    def regions(self) -> list[dict[str, Any]]:
        """Each with its share of all spots, and how its own spots divide among the sections."""
        n_spots = self._region_spots.to_numpy().sum()
        return [
            {
                "number": number,
                "colour": colour,
                "share": spots.sum() / n_spots,
                "sections": list((spots[spots > 0].sort_values(ascending=False, kind="stable") / spots.sum()).items()),
            }
            for (number, spots), colour in zip(self._region_spots.items(), self.colours["regions"], strict=True)
        ]

    def for_scripts(self) -> dict[str, Any]:
        sheet = describe_sections(self._atlas)
        donors, _ = pd.factorize(read_design(self._analysis, sheet).donors)
        columns = ["assay"] * (sheet["assay"].nunique() > 1) + named_columns(sheet.columns, self._analysis, self._shown)
        values = {column: labels(sheet[column]).fillna("not given").tolist() for column in columns}
        worst_first = {row["section"]: rank for rank, row in enumerate(self.sections_worst_first())}
        regions = self._region_spots.div(self._region_spots.sum(axis=1), axis=0)
        sections = [
            {
                "name": name,
                "flags": self.flags("sections", name),
                "rank": worst_first[name],
                "donor": int(donors[number]) if donors[number] >= 0 else -1 - number,  # an unknown one is not shared
                "values": [column[number] for column in values.values()],
                "shares": self._shares.loc[name].round(7).tolist(),
                "regions": regions.loc[name].round(7).tolist(),
            }
            for number, name in enumerate(self._atlas.sections)
        ]
        commonest_first = self._shares.mean().sort_values(ascending=False, kind="stable").index
        colour = dict(zip(commonest_first, colours.distinct(colours.TYPES, len(commonest_first)), strict=True))
        types = [
            {"name": name, "colour": colour[name], "flags": self.flags("cell_types", name)}
            for name in self._atlas.cell_types
        ]
        return {"sections": sections, "types": types, "columns": list(values), "colours": self.colours}
