"""Four chunks, with shared and with independent globals, against one joint fit of a real data set."""

import argparse
from pathlib import Path

from benchmarks.harness import Project
from benchmarks.measures import correlation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds spatial.h5ad and reference.h5ad")
parser.add_argument("--cells-per-spot", type=float, default=30)
parser.add_argument("--max-steps", type=int)
options = parser.parse_args()
config = {
    "samples": str(options.folder.resolve() / "spatial.h5ad"),
    "reference": {"path": str(options.folder.resolve() / "reference.h5ad")},
    "mapping": {"cells_per_spot": options.cells_per_spot, "max_steps": options.max_steps},
}

project = Project("joint", config)
seconds, joint = project.run("all"), project.atlas()
print(f"{project.stages()}\njoint: {seconds:.0f} s to the report, {project.fit().record.steps} steps", flush=True)
whole = joint.obsm["means_cell_abundance_w_sf"]
for kind in ("shared", "independent"):
    project = Project(kind, config | {"chunking": {"max_spots": -(-joint.n_obs // 4), "globals": kind}})
    project.run("atlas")
    atlas = project.atlas()
    split, chunk = atlas.obsm["means_cell_abundance_w_sf"], atlas.obs["chunk"].astype(str)
    scale = split.sum(axis=1).groupby(chunk).sum() / whole.sum(axis=1).groupby(chunk).sum()
    print(
        f"{kind}: proportions r {correlation(atlas.obsm['proportions'], joint.obsm['proportions']):.3f}, "
        f"abundance r {correlation(split, whole):.3f}, chunk scales within {scale.max() / scale.min() - 1:.1%}",
        flush=True,
    )
