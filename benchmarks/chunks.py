"""How far the breast cancer atlas moves with four chunks, another seed or a section less. Finished fits are kept."""

import argparse
from typing import Any

import anndata as ad
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import runs, scenarios
from benchmarks.harness import WORK
from benchmarks.measures import correlation

IMMUNE = ["B-cells", "Myeloid", "Plasmablasts", "T-cells"]
CHANGES: dict[str, dict[str, Any]] = {
    "shared": {"chunking": {"max_spots": 3400}},
    "independent": {"chunking": {"max_spots": 3400, "globals": "independent"}},
    "seed": {"seed": 1},
    "without_A2": {"spots": {"exclude_sections": ["A2"]}},
}


def fit(name: str, priors: str) -> tuple[ad.AnnData, dict[str, Any]]:
    folder = WORK / "chunks" / priors / name
    qc = runs.judge(runs.fit(scenarios.public(folder, "breast_36_sections", priors=priors, **CHANGES.get(name, {}))))
    print(f"{name}: {[(each['steps'], each['converged']) for each in qc['fits']]}", flush=True)
    return ad.read_h5ad(folder / "results/atlas.h5ad"), qc


def agreement(atlas: ad.AnnData) -> str:
    labelled = atlas[~atlas.obs["pathologist"].isin(["unlabelled", "undetermined"])]
    labels, shares = labelled.obs["pathologist"].astype(str), labelled.obsm["proportions"]
    cancer = roc_auc_score(labels.str.contains("cancer"), shares["Cancer Epithelial"])
    immune = roc_auc_score(labels.str.contains("immune"), shares[IMMUNE].sum(axis=1))
    return f"cancer {cancer:.2f}, immune cells {immune:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--priors", default="tuned")
    options = parser.parse_args()
    joint, joint_qc = fit("joint", options.priors)
    shares = [section["background"] for section in joint_qc["sections"]]
    print(f"  background {min(shares):.0%} to {max(shares):.0%}; AUC against the pathologist: {agreement(joint)}")
    for name in options.changes:
        atlas, qc = fit(name, options.priors)
        ours, theirs = atlas.obsm["proportions"], joint.obsm["proportions"].loc[atlas.obs_names]
        background = [pd.DataFrame(each["sections"]).set_index("section")["background"] for each in (qc, joint_qc)]
        print(
            f"  proportions r {correlation(ours, theirs):.4f}, worst type {ours.corrwith(theirs).min():.3f}, "
            f"moved {(ours - theirs).abs().sum(axis=1).mean() / 2:.1%}, "
            f"cells r {correlation(atlas.obsm['cells'], joint.obsm['cells'].loc[atlas.obs_names]):.3f}, "
            f"background moves by up to {100 * (background[0] - background[1]).abs().max():.1f} points\n"
            f"  seams: {qc['checks']['seams']['status']}. {qc['checks']['seams']['reason']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
