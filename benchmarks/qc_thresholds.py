"""Fit sound and spoiled data, and print what each check measures: the basis of the limits in qc/checks/.

python -m benchmarks.qc_thresholds FOLDER

Fits are kept in FOLDER, so a second call only judges them again.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks import runs, scenarios

_CHECKS = (
    "convergence",
    "reference_fit",
    "background",
    "spot_totals",
    "markers",
    "similar_types",
    "flat_types",
    "seams",
    "new_sections",
)
_LEFT_OUT = {"visium_fetal_colon": ["Epithelial"], "st_pancreatic_cancer": ["Cancer clone A", "Cancer clone B"]}


def planners(folder: Path, n_seeds: int) -> dict[str, Callable[[Path], Path]]:
    plans: dict[str, Callable[[Path], Path]] = {
        f"{spoil} {seed}": partial(scenarios.simulated, spoil=spoil, seed=seed)
        for seed in range(n_seeds)
        for spoil in scenarios.SPOILS
    }
    for priors, sharing in product(("tuned", "cell2location"), ("shared", "independent")):
        chunking = {"max_spots": 150, "globals": sharing}
        plans[f"two chunks, {priors}, {sharing}"] = partial(
            scenarios.simulated, spoil="sound", mapping={"priors": priors}, chunking=chunking
        )
    stock = {"priors": "cell2location", "engine": "cell2location", "max_steps": 500}
    plans["cell2location, 500 steps"] = partial(scenarios.simulated, spoil="sound", mapping=stock)
    for name, is_shifted in (("extended", False), ("extended, shifted", True)):
        plans[name] = partial(scenarios.extended, finished=folder / "sound 0", is_shifted=is_shifted)
    if scenarios.DATA.is_dir():
        for name in scenarios.CELLS_PER_SPOT.keys() - {"seqfish_cortex"}:
            plans[name] = partial(scenarios.public, name=name)
        for name, labels in _LEFT_OUT.items():
            plans[f"{name} without {labels[0]}"] = partial(scenarios.public, name=name, without=labels)
        for labels in ([], _LEFT_OUT["visium_fetal_colon"]):
            colon = partial(scenarios.public, name="visium_fetal_colon", priors="cell2location", without=labels)
            plans[f"visium_fetal_colon, cell2location's priors, without {labels}"] = colon
        for labels in ([], ["Excitatory layer 5/6"], ["Choroid plexus"]):
            cortex = partial(scenarios.real, name="seqfish_cortex", without=labels, most_genes=2000)
            plans[f"seqfish_cortex without {labels}".replace("/", "-")] = cortex
    return plans


def measures(qc: dict) -> dict[str, object]:
    checks, scales = qc["checks"], pd.DataFrame(qc["chunks"], columns=["scale"])["scale"].astype(float)
    return {
        **{name: checks[name]["value"] for name in _CHECKS if name in checks},
        "unknown genes": "; ".join(",".join(each["genes"].split(", ")[:3]) for each in qc["unknown_types"]),
        "explained": pd.DataFrame(qc["sections"])["explained_of_typical"].min(),
        "scale spread": scales.max() / scales.min() - 1,
        "tripped": ", ".join(name for name, check in checks.items() if check["status"] in ("warn", "fail")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="fit only the runs whose names match")
    arguments = parser.parse_args()
    folder, rows = arguments.folder.resolve(), {}
    for name, plan in planners(folder, arguments.seeds).items():
        if not re.search(arguments.only, name):
            continue
        if not (folder / name / "results/atlas.h5ad").exists():
            runs.fit(plan(folder / name))
        rows[name] = measures(runs.judge(folder / name))
        print(f"{name}: {rows[name]['tripped'] or 'all pass'}", flush=True)
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(na_rep="", float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
