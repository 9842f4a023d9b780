"""Are cells that the reference lacks found, and kept out of the other types? The parts to run can be named."""

import argparse
import logging
from collections.abc import Callable
from itertools import product
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd

from benchmarks import truth
from benchmarks.accuracy import FOLDER, fit, run_of
from benchmarks.measures import DATA, correlation
from spotatlas.core.files import read_json
from spotatlas.model.tuned.likelihood import shares_of

RESULTS = FOLDER / "results/unknown"
CANCER = "Cancer Epithelial"
MISSING = {"blood_with_progenitors": "CD34", "colon_without_mast": "Mast", "visium_breast_xenium": CANCER}
LEFT_OUT_OF = ("colon", "blood", "pancreas_pseudo_spots", "merfish_hypothalamus_same_platform")
CELLS_OF = (
    "colon_cancer_cells",
    "lymph_node",
    "pbmc_two_studies",
    "seqfish_cortex",
    "slideseq_cerebellum",
    "st_pancreatic_cancer",
    "visium_breast_xenium",
)
NEW_SEEDS = (11, 12, 13)  # the score's weights were fitted on others
FOUND_AT_R = 0.5


def examined(data: Path, **options: object) -> tuple[ad.AnnData, dict[str, str]]:
    """The atlas, and its `reference_fit` check."""
    run = run_of(data, RESULTS, **options)
    run.examine()
    (check,) = (each for each in read_json(RESULTS / "qc.json")["checks"] if each["name"] == "reference_fit")
    return ad.read_h5ad(RESULTS / "atlas.h5ad"), check


def true_shares(data: Path, atlas: ad.AnnData) -> pd.DataFrame:
    cells = truth.read_truth(data).loc[atlas.obs["barcode"]].set_axis(atlas.obs_names)
    return cells.div(cells.sum(axis=1), axis=0)


def whole_shares(atlas: ad.AnnData) -> pd.DataFrame:
    """Each type's share of all of a spot, unknown cells included."""
    shares = atlas.obsm["proportions"].set_axis(atlas.uns["spotatlas"]["cell_types"], axis=1)
    return shares.mul(1 - atlas.obs["unknown_share"], axis=0)


def known_error(atlas: ad.AnnData, true: pd.DataFrame) -> float:
    found = whole_shares(atlas)
    return np.sqrt(((found - true.reindex(columns=found.columns, fill_value=0)) ** 2).mean(axis=1)).mean()


def follows(atlas: ad.AnnData, true: pd.Series) -> float:
    return correlation(atlas.obs["unknown_share"], true) if atlas.obs["unknown_share"].any() else 0


def missing() -> None:
    for name, absent in MISSING.items():
        data, without = truth.data_set(name, FOLDER), (absent,) * (absent == CANCER)
        atlas, check = examined(data, without=without)
        with patch("spotatlas.model.tuned.learning.LEAST_SPOTS", np.inf):
            unaided = fit(data, RESULTS, without=without)
        true = true_shares(data, atlas)
        print(
            f"{name} without {absent}: {atlas.obs['unknown_share'].mean():.1%} unknown for {true[absent].mean():.1%}, "
            f"r = {follows(atlas, true[absent]):.3f}. The other types' RMSE is {known_error(atlas, true):.3f}, and "
            f"{known_error(unaided, true):.3f} without the search.\n  {check['status']}: {check['reason']}"
        )


def left_out() -> None:
    """A type's likeness is the Bhattacharyya coefficient of its signature with the nearest other one."""
    rows = []
    for name in LEFT_OUT_OF:
        data = truth.data_set(name, FOLDER)
        whole = fit(data, RESULTS)
        print(f"{name}, with the whole reference: {whole.obs['unknown_share'].mean():.1%} unknown")
        true, stored = true_shares(data, whole), whole.uns["spotatlas"]
        roots = np.sqrt(shares_of(stored["signatures"].T))
        likeness = (roots @ roots.T - np.eye(len(roots))).max(axis=1)
        for (_, tested), alike in zip(stored["self_test"].iterrows(), likeness, strict=True):
            if (kind := tested["cell_type"]) in true:
                atlas = fit(data, RESULTS, without=(kind,))
                r, share = follows(atlas, true_shares(data, atlas)[kind]), atlas.obs["unknown_share"].mean()
                rows.append((name, kind, true[kind].mean(), alike, bool(tested["confused_with"]), share, r))
    table = pd.DataFrame(rows, columns=["set", "type", "share", "likeness", "confused", "unknown", "r"])
    table["found"] = table["r"] >= FOUND_AT_R
    print(table.round(3).to_string())
    for by in (pd.cut(table["share"], [0, 0.02, 0.05, 0.15, 1]), pd.cut(table["likeness"], [0, 0.85, 0.92, 1])):
        print(table.groupby(by, observed=True)["found"].agg(["sum", "size"]))
    clear = table[(table["share"] >= 0.05) & ~table["confused"]]
    print("Of the types with 5% of the tissue that the self-test confuses with no other:")
    print(clear.groupby("set")["found"].agg(["sum", "size"]))


def mixtures() -> None:
    """Sums of half of each reference's cells, with all types of the other half and without each common one."""
    rows = []
    for source, seed in product(CELLS_OF, NEW_SEEDS):
        data = truth.pseudo_spots(FOLDER / f"{source}_mixed_{seed}", DATA / source / "reference.h5ad", seed=seed)
        whole = fit(data, RESULTS)
        rows.append((source, seed, "", whole.obs["unknown_share"].mean(), 0.0))
        shares = true_shares(data, whole).mean()
        for kind in shares.index[shares >= 0.05] if seed == NEW_SEEDS[0] else ():
            atlas = fit(data, RESULTS, without=(kind,))
            r = follows(atlas, true_shares(data, atlas)[kind])
            rows.append((source, seed, kind, atlas.obs["unknown_share"].mean(), r))
    table = pd.DataFrame(rows, columns=["cells", "seed", "without", "unknown", "r"])
    print(table[table["unknown"] > 0].round(3).to_string())
    unknown, r = table["unknown"][table["without"] == ""], table["r"][table["without"] != ""]
    print(
        f"Whole references: {(unknown > 0).sum()} of {len(unknown)} get a population, {(unknown > 0.05).sum()} over 5%."
    )
    print(f"Types with 5% of the tissue, left out: {(r >= FOUND_AT_R).sum()} of {len(r)} are found.")


def breast() -> None:
    for without, kind in (((CANCER,), "Endothelial"), ((), CANCER)):
        atlas, check = examined(truth.data_set("breast_36_sections", FOLDER), without=without, cells_per_spot=30)
        print(f"Breast sections {'without' if without else 'with'} cancer cells. {check['status']}: {check['reason']}")
        columns = {
            "unknown": atlas.obs["unknown_share"],
            f"{kind}: share": whole_shares(atlas)[kind],
            "called present": atlas.obsm["presence"][kind] > 0,
            "called absent": atlas.obsm["presence"][kind] < 0,
        }
        print(pd.DataFrame(columns).groupby(atlas.obs["pathologist"], observed=True).mean().round(3).to_string())


def pancreas() -> None:
    atlas, _ = examined(truth.data_set("st_pancreatic_cancer", FOLDER), cells_per_spot=30)
    stored = atlas.uns["spotatlas"]
    print(f"Pancreas:\n{stored['unknown_types'].to_string()}")
    model, unknown = stored["models"]["0"], atlas.obsm["unknown"]
    levels = pd.DataFrame(model["tuned"]["profiles"][len(stored["cell_types"]) :], unknown.columns, model["genes"])
    spots = ad.read_h5ad(truth.data_set("st_pancreatic_cancer", FOLDER) / "spatial.h5ad")[atlas.obs["barcode"]]
    for gene in ("COL1A1", "DCN"):
        shares = levels[gene] * (atlas.obs["mapped_counts"] @ unknown) / spots[:, gene].X.sum()
        print(f"  The populations' shares of the counts of {gene}: {shares.round(2).to_dict()}")


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        each.__name__: each for each in (missing, left_out, mixtures, breast, pancreas)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    logging.disable(logging.WARNING)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
