"""What the atlas and qc.json hold beside the estimates. Every table of spots has the rows of proportions.csv."""

from pathlib import Path

import pandas as pd

from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config.reserved import original_name
from spotatlas.core.files import atomic, read_json, write_csv
from spotatlas.core.stage import stage

_SPOT_KEY = ["section", "barcode"]
# The file for each table of `obsm`. cell2location's quantiles are of its own abundance, so that goes with them.
_INTERVAL_FILES = {
    "proportions_low": "proportions_low.csv",
    "proportions_high": "proportions_high.csv",
    "presence": "presence.csv",
    abundance_key("means"): "abundance_mean.csv",
    abundance_key("q05"): "abundance_q05.csv",
    abundance_key("q95"): "abundance_q95.csv",
}


@stage
def export_tables(*, atlas: Path, qc: Path, spots: Path, intervals: Path, section_qc: Path) -> None:
    finished = AtlasFile(atlas)
    write_csv(spots, _spot_table(finished))
    with atomic(intervals) as folder:
        _write_intervals(folder, finished)
    write_csv(section_qc, pd.DataFrame(read_json(qc)["sections"]))


def _spot_table(atlas: AtlasFile) -> pd.DataFrame:
    as_typed = {key: name for name, key in atlas.sheet_keys.items() if name not in atlas.obs}
    others = atlas.obs.drop(columns=_SPOT_KEY).rename(columns=as_typed)
    # A gap turns whole numbers into floats, and a long identifier would then be rounded.
    others = others.convert_dtypes(convert_string=False, convert_boolean=False, convert_floating=False)
    position = pd.DataFrame(atlas.coordinates, atlas.obs.index, ["x", "y"])
    for axis in position.columns.intersection(others.columns):
        name = original_name(axis)
        while name in others:
            name = original_name(name)
        others = others.rename(columns={axis: name})
    return pd.concat([atlas.obs[_SPOT_KEY], position, others], axis=1)


def _write_intervals(folder: Path, atlas: AtlasFile) -> None:
    stored = atlas.keys("obsm")
    for key, file in _INTERVAL_FILES.items():
        if key in stored:
            by_type = atlas.table(key).set_axis(atlas.cell_types, axis=1)
            write_csv(folder / file, atlas.obs[_SPOT_KEY].join(by_type, rsuffix=" (cell type)"))
