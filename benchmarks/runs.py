"""Runs in this process, which saves starting Snakemake and importing the engine for every fit."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from anndata import AnnData

from spotatlas.config import parse_settings
from spotatlas.core.files import read_json
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import SPOT_SITES, Fit, TrainingRecord
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.tables.signature_table import write_signatures
from spotatlas.runtime.in_process import InProcessRun

CPU = Hardware("cpu")


def write_section(section: AnnData, path: Path) -> None:
    """Without its truth, whose columns may have names that HDF5 cannot hold."""
    obsm = {key: values for key, values in section.obsm.items() if key != "truth"}
    AnnData(section.X, section.obs, section.var, section.uns, obsm=obsm).write_h5ad(path)


def write_sheet(folder: Path, sections: Iterable[tuple[str, AnnData]], **columns: Any) -> Path:
    """`sections` gives pairs of a name and an AnnData. Each of `columns` has a value for every section."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, section in sections:
        rows.append({"section": name, "path": folder / f"section{len(rows)}.h5ad"})
        write_section(section, rows[-1]["path"])
    pd.DataFrame(rows).assign(**columns).to_csv(folder / "samples.tsv", sep="\t", index=False)
    return folder / "samples.tsv"


def plan(folder: Path, samples: Path, signatures: pd.DataFrame, **config: Any) -> PlannedAtlas:
    write_signatures(signatures, folder / "signatures.csv")
    config |= {
        "samples": str(samples),
        "reference": {} if "extend" in config.get("mapping", {}) else {"signatures": str(folder / "signatures.csv")},
        "mapping": {"cells_per_spot": 8, "device": "cpu", **config.get("mapping", {})},
    }
    return plan_config(folder, config)


def plan_config(folder: Path, config: dict[str, Any]) -> PlannedAtlas:
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    run = stages(folder)
    run.plan()
    run.signatures(CPU)
    return run.planned()


def stages(folder: Path) -> InProcessRun:
    return InProcessRun(parse_settings(yaml.safe_load((folder / "config.yaml").read_text())), folder / "results")


def load(folder: Path) -> PlannedAtlas:
    return stages(folder).planned()


def merge(folder: Path) -> Path:
    stages(folder).merge()
    return folder


def fit(folder: Path) -> Path:
    """Train every chunk of a planned folder, and merge."""
    stages(folder).fit(CPU)
    return merge(folder)


def fill_in(folder: Path, truth: Mapping[str, pd.DataFrame], platform: pd.Series) -> Path:
    """Merge a planned folder with the simulation's own parameters as its posterior, so that nothing trains.

    `truth` has each section's abundance by barcode, and `platform` a factor for each gene. Only cell2location's model
    has a posterior, so a folder with other priors is planned again.
    """
    run, work = load(folder), folder / "results/work"
    if run.plan.is_tuned:
        config = yaml.safe_load((folder / "config.yaml").read_text())
        run = plan_config(folder, config | {"mapping": config.get("mapping", {}) | {"priors": "cell2location"}})
    by_spot = pd.concat(truth)
    for chunk in run.plan.chunks:
        spots = run.selection.fitted_in(chunk.name)
        sections = list(spots["section"].unique())
        abundance = by_spot.loc[list(zip(spots["section"], spots["barcode"], strict=True))].to_numpy() + 1e-3
        m_g = platform[run.selection.genes[chunk.assay]].to_numpy()
        detection = spots["total"].to_numpy() / (abundance @ (run.assay_signatures(chunk.assay).T @ m_g))
        means = {
            "w_sf": abundance,
            "detection_y_s": detection[:, None],
            "m_g": m_g[None],
            "s_g_gene_add": np.full((len(sections), len(m_g)), 0.01),
            "alpha_g_inverse": np.full((len(sections), len(m_g)), 0.1**0.5),
        }
        spread = {name: np.full(mean.shape, 0.01) for name, mean in means.items()}
        spread["w_sf"] = 0.1 / np.sqrt(abundance + 0.02)
        sites = {name: LogNormal(*np.float32([np.log(mean), spread[name]])) for name, mean in means.items()}
        steps = np.arange(5, 900, 5)
        curve = {"loss_steps": steps.tolist(), "losses": (1e5 + 1e6 / steps**2).tolist()}
        result = Fit(sites, TrainingRecord("fused", "cpu (1 thread)", "numba", steps=900, converged=True, **curve))
        result.save(work / f"fits/{chunk.name}.npz")
        if chunk.name in run.plan.globals_chunks:
            is_own = (spots["chunk"] == chunk.name).to_numpy()
            own_sections = np.isin(sections, spots["section"][is_own])
            for name in sites.keys() - {"m_g"}:
                sites[name] = sites[name].rows(is_own if name in SPOT_SITES else own_sections)
            result.save(work / f"globals/{chunk.name}.npz")
    return merge(folder)


def judge(folder: Path) -> dict[str, Any]:
    """qc.json of a merged folder, with its checks by name."""
    stages(folder).examine()
    qc = read_json(folder / "results/qc.json")
    return qc | {"checks": {check["name"]: check for check in qc["checks"]}}


def finish(folder: Path) -> Path:
    """Run every step after the merge, and return the results folder."""
    stages(folder).after_merge()
    return folder / "results"
