"""Accuracy and error bars on every data set with truth, beside RCTD and FlashDeconv. Finished fits are kept."""

import argparse
import subprocess
from pathlib import Path

import anndata as ad
import pandas as pd

from benchmarks import runs, truth
from benchmarks.harness import WORK
from spotatlas.config import parse_settings
from spotatlas.runtime.in_process import InProcessRun

FOLDER = WORK / "accuracy"
METHODS = {
    "tuned": {"priors": "tuned"},
    "cell2location's priors": {"priors": "cell2location"},
    "cell2location": {"engine": "cell2location"},
}


def fit(data: Path, results: Path, method: str) -> ad.AnnData:
    mapping = {"cells_per_spot": round(truth.read_truth(data).sum(axis=1).mean()), **METHODS[method]}
    files = {"samples": str(data / "spatial.h5ad"), "reference": {"path": str(data / "reference.h5ad")}}
    InProcessRun(parse_settings(files | {"mapping": mapping}), results).up_to_merge(runs.CPU)
    return ad.read_h5ad(results / "atlas.h5ad")


def ours(name: str, data: Path, method: str) -> dict[str, float]:
    atlas = fit(data, FOLDER / name / method, method)
    return {"spots": atlas.n_obs} | truth.score_atlas(atlas, truth.read_truth(data).loc[atlas.obs["barcode"]])


def main() -> None:
    sets = truth.data_sets(FOLDER)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="of an environment with rctd-py and flashdeconv")
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument(
        "--methods", nargs="*", choices=METHODS, default=list(METHODS)[:2], help="cell2location takes hours"
    )
    options = parser.parse_args()
    if options.peers:
        script = Path(__file__).with_name("peers.py")
        subprocess.run([options.peers, script, FOLDER, *(sets[name] for name in options.sets)], check=True)
    rows = {}
    for name in options.sets:
        for method in options.methods:
            rows[name, method] = ours(name, sets[name], method)
        for file in FOLDER.glob(f"{name}-*.csv"):
            found = pd.read_csv(file, index_col=0).rename(index=str)
            rows[name, file.stem.removeprefix(f"{name}-")] = {
                "spots": len(found),
                "RMSE": truth.rmse(found, truth.read_truth(sets[name])),
            }
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(na_rep="", float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
