"""Do the chunks agree about the spots that two of them fitted?"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.messages import counted
from spotatlas.engine.fit import Fit
from spotatlas.plan.selection import Selection
from spotatlas.qc.verdicts import Above, Below, Check, verdict, worst

SEAM_R = Below(0.95, 0.8)
SEAM_SCALE_SPREAD = Above(0.1, 0.5)


def measure_seams(selection: Selection, abundance: np.ndarray, fit_files: Mapping[str, Path]) -> pd.DataFrame:
    """A row for each chunk. Its seam spots are those of other chunks that it fitted again."""
    rows, pairs = [], []
    for chunk, file in fit_files.items():
        fitted = selection.fitted_in(chunk)
        is_guest = (fitted["chunk"] != chunk).to_numpy()
        rows.append({"chunk": chunk, "assay": fitted["assay"].iloc[0], "n_seam_spots": int(is_guest.sum())})
        if is_guest.any():
            here, home = Fit.load(file).sites["w_sf"].rows(is_guest).mean(), abundance[fitted.index[is_guest]]
            ratio = np.log(here.sum(axis=1) / home.sum(axis=1))
            pairs.append(pd.DataFrame({"here": chunk, "home": fitted["chunk"][is_guest], "log_ratio": ratio}))
            rows[-1] |= _agreement(here, home)
    columns = ["chunk", "assay", "n_seam_spots", "abundance_r", "proportions_r", "disagreement"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(scale=table["chunk"].map(_scales(pd.concat(pairs))) if pairs else np.nan)


def _agreement(here: np.ndarray, home: np.ndarray) -> dict[str, float]:
    shares = [each / each.sum(axis=1, keepdims=True) for each in (here, home)]
    return {
        "abundance_r": np.corrcoef(here.ravel(), home.ravel())[0, 1],
        "proportions_r": np.corrcoef(shares[0].ravel(), shares[1].ravel())[0, 1],
        "disagreement": np.abs(shares[0] - shares[1]).sum(axis=1).mean() / 2,
    }


def _scales(pairs: pd.DataFrame) -> pd.Series:
    """The factors that best explain the ratios. The shortest solution gives each assay's a geometric mean of 1."""
    chunks = pd.Index(pd.concat([pairs["here"], pairs["home"]]).unique())
    unit = np.eye(len(chunks))
    design = unit[chunks.get_indexer(pairs["here"])] - unit[chunks.get_indexer(pairs["home"])]
    return pd.Series(np.exp(np.linalg.lstsq(design, pairs["log_ratio"].to_numpy(float))[0]), chunks)


def check_seams(chunks: pd.DataFrame, *, shares_globals: bool) -> Check:
    measured = chunks[chunks["n_seam_spots"] > 0]
    r = spread = disagreement = np.nan
    if len(measured):
        r, disagreement = (
            np.average(measured[key], weights=measured["n_seam_spots"]) for key in ("proportions_r", "disagreement")
        )
        scales = chunks.groupby("assay")["scale"]
        spread = (scales.max() / scales.min()).max() - 1
        reason = (
            f"Over {counted(measured['n_seam_spots'].sum(), 'spot')} fitted in two chunks, proportions agree at "
            f"r = {r:.3f}, and {disagreement:.1%} of a spot's cells change type. The chunks' scales are {spread:.1%} "
            "apart."
        )
    elif chunks["assay"].duplicated().any():
        reason = "The chunks are too small to fit any spot twice, so their agreement was not measured."
    else:
        r, spread, disagreement = 1, 0, 0
        reason = "No assay was split into chunks, so this is the joint fit."
    fewer = "Use fewer chunks: raise chunking.memory_gb, chunking.max_spots or mapping.gpus."
    return verdict(
        "seams",
        "Seams between chunks",
        worst([SEAM_R.judge(r), SEAM_SCALE_SPREAD.judge(spread)]),
        disagreement,
        measure="share of a spot's cells that change type when another chunk fits it",
        reason=reason,
        cure=fewer if shares_globals else f"{fewer} Or set chunking.globals to shared, with the fused engine.",
    )
