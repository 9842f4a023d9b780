"""How far are the chunks from one joint fit?

Chunks that share their parameters agree with each other whatever the split did. So each one's own first fit is also
compared with its final one: the joint fit lies about as far from the final one, or nearer. The tuned priors learn
what they share from all chunks at once, so there the split can change nothing.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.messages import counted, listing
from spotatlas.engine.fit import Fit
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.tuned import SPOT_COUNTS
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.plan.schema import Plan
from spotatlas.qc.training import NOTHING_TRAINED
from spotatlas.qc.verdicts import Above, Below, Check, Status, verdict, worst

SEAM_R = Below(0.98, 0.8)
SEAM_SCALE_SPREAD = Above(0.1, 0.5)
TYPE_R = Below(0.9)
_NOTABLE_SPREAD = 0.01  # a type whose share varies less has no map to disagree about
_AGREEMENT = ["abundance_r", "proportions_r", "disagreement"]
_FEWER = "Use fewer chunks: raise chunking.memory_gb, chunking.max_spots or mapping.gpus."


def measure_seams(planned: PlannedAtlas, fit_files: Mapping[str, Path]) -> pd.DataFrame:
    """A row for each chunk. Its seam spots are those of other chunks that it fitted again."""
    rows, pairs, twice = [], [], {}
    for chunk, file in fit_files.items():
        fitted = planned.selection.fitted_in(chunk)
        if (is_seam := (fitted["seam_chunk"] != "").to_numpy()).any():
            fit = Fit.load(file)
            values = (
                fit.arrays[SPOT_COUNTS][:, : len(planned.plan.cell_types)] if fit.arrays else fit.sites["w_sf"].mean()
            )
            twice[chunk] = pd.DataFrame(values[is_seam], fitted.index[is_seam])
    for chunk in fit_files:
        fitted = planned.selection.fitted_in(chunk)
        is_guest = (fitted["chunk"] != chunk).to_numpy()
        rows.append({"chunk": chunk, "assay": fitted["assay"].iloc[0], "n_seam_spots": int(is_guest.sum())})
        if is_guest.any():
            here = twice[chunk].loc[fitted.index[is_guest]].to_numpy()
            home = np.array([twice[own].loc[spot] for spot, own in fitted["chunk"][is_guest].items()])
            ratio = np.log(here.sum(axis=1) / home.sum(axis=1))
            pairs.append(pd.DataFrame({"here": chunk, "home": fitted["chunk"][is_guest], "log_ratio": ratio}))
            rows[-1] |= _agreement(here, home)
    table = pd.DataFrame(rows, columns=["chunk", "assay", "n_seam_spots", *_AGREEMENT])
    has_scales = pairs and not planned.plan.is_tuned  # whose merge sets the scale from the counted cells alone
    return table.assign(scale=table["chunk"].map(_scales(pd.concat(pairs))) if has_scales else np.nan)


def measure_rounds(planned: PlannedAtlas, abundance: np.ndarray, globals_files: Mapping[str, Path]) -> pd.DataFrame:
    """A row for each assay whose chunks pooled their parameters: how its spots agree between the two rounds."""
    rows = []
    for assay in planned.plan.assays:
        if len(assay.globals_chunks) > 1:
            spots = [planned.selection.fitted_in(chunk, with_seam=False).index for chunk in assay.globals_chunks]
            first = np.vstack([Fit.load(globals_files[chunk]).sites["w_sf"].mean() for chunk in assay.globals_chunks])
            final = abundance[np.concatenate(spots)]
            before, after = (pd.DataFrame(shares_of(each), columns=planned.plan.cell_types) for each in (first, final))
            by_type = after.loc[:, after.std() > _NOTABLE_SPREAD].corrwith(before)
            unsteady = list(by_type.index[by_type < TYPE_R.warn])
            rows.append({"assay": assay.name, **_agreement(first, final), "unsteady_types": unsteady})
    return pd.DataFrame(rows, columns=["assay", *_AGREEMENT, "unsteady_types"])


def _agreement(here: np.ndarray, home: np.ndarray) -> dict[str, float]:
    shares = shares_of(here), shares_of(home)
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


def check_seams(chunks: pd.DataFrame, rounds: pd.DataFrame, plan: Plan, *, is_extension: bool) -> Check:
    shares_globals = bool(plan.globals_chunks)
    findings: list[str] = []
    statuses: list[Status] = []
    distances = [*rounds["disagreement"]]
    unsteady = list(rounds["unsteady_types"].explode().dropna().unique())
    if len(rounds):
        statuses += [SEAM_R.judge(rounds["proportions_r"].min()), "warn" if unsteady else "pass"]
        findings.append(
            f"Between each chunk's own fit and the pooled one, proportions agree at r = "
            f"{rounds['proportions_r'].min():.3f}, and {max(distances):.1%} of a spot's cells change type. One joint "
            "fit would lie about as far, or nearer."
        )
    if unsteady:
        findings.append(f"These maps depend on the split: {listing(unsteady)}.")
    if len(twice := chunks[chunks["n_seam_spots"] > 0]):
        r, moved = (np.average(twice[key], weights=twice["n_seam_spots"]) for key in _AGREEMENT[1:])
        scales = chunks.groupby("assay")["scale"]
        spread = (scales.max() / scales.min()).max() - 1
        distances.append(moved)
        statuses.append(SEAM_R.judge(r))
        findings.append(
            f"Over {counted(twice['n_seam_spots'].sum(), 'spot')} fitted in two chunks, proportions agree at "
            f"r = {r:.3f}, and {moved:.1%} of a spot's cells change type."
        )
        if not plan.is_tuned:
            statuses.append(SEAM_SCALE_SPREAD.judge(spread))
            findings.append(f"The chunks' scales are {spread:.1%} apart.")
    split = chunks.loc[chunks["assay"].duplicated(), "assay"]
    if plan.is_tuned and shares_globals:
        statuses.append("pass")
        distances.append(0)
        findings.append("All chunks of an assay were solved with one set of parameters, so the split changes nothing.")
    elif set(split) - set(rounds["assay"] if shares_globals else twice["assay"]):
        statuses.append("not_measured")
        findings.append("The chunks are too small to fit any spot twice, so their agreement was not measured.")
    if chunks.empty:
        findings.append(NOTHING_TRAINED)
    elif is_extension:
        statuses.append("not_measured")
        findings.append(
            "The new sections were fitted apart from the finished atlas, so the distance to a joint fit of all is not "
            "known."
        )
    elif split.empty:
        statuses, distances, findings = ["pass"], [0], ["No assay was split into chunks, so this is the joint fit."]
    return verdict(
        "seams",
        "Seams between chunks",
        worst(statuses),
        max(distances, default=np.nan),
        measure="share of a spot's cells that change type when it is fitted with other spots",
        reason=" ".join(findings),
        cure=_FEWER if shares_globals else f"{_FEWER} Or leave chunking.globals and mapping.engine unset.",
        cell_types=unsteady,
    )
