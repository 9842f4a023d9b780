"""Run the workflow and `deconvolve` on a folder's spatial.h5ad and reference.h5ad, with the installed spotatlas.

python same_answer.py FOLDER CELLS_PER_SPOT
"""

import json
import subprocess
import sys
from pathlib import Path

import anndata as ad
import pandas as pd

import spotatlas

data, cells_per_spot, project = Path(sys.argv[1]).resolve(), float(sys.argv[2]), Path("same-answer")
mapping = {"cells_per_spot": cells_per_spot, "priors": "tuned"}
config = {
    "samples": str(data / "spatial.h5ad"),
    "reference": {"path": str(data / "reference.h5ad")},
    "mapping": mapping,
}
subprocess.run(["spotatlas", "init", project], check=True)
(project / "config/config.yaml").write_text(json.dumps(config))
subprocess.run(["snakemake", "atlas", "--cores", "1"], cwd=project, check=True)
by_workflow = ad.read_h5ad(project / "results/atlas.h5ad")

spatial, reference = (ad.read_h5ad(data / f"{name}.h5ad") for name in ("spatial", "reference"))
by_call = spotatlas.deconvolve(spatial, reference, label="cell_type", threads=1, **mapping)

pd.testing.assert_frame_equal(by_call.obs, by_workflow.obs.join(by_workflow.obsm["proportions"]))
pd.testing.assert_frame_equal(by_call.obsm["proportions"], by_workflow.obsm["proportions"], atol=1e-5)
largest = (by_call.obsm["proportions"] - by_workflow.obsm["proportions"]).abs().max(axis=None)
print(f"The same answer from {Path(spotatlas.__file__).parent}: proportions differ by at most {largest:g}.")
