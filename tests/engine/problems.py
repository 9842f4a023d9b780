"""Problems for the engines, held in memory."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.measures import DATA
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.engine.interface import InMemory, Problem, detection_mean

needs_real_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data sets are not beside the repository")


def pose(matrices, signatures, *, cells_per_spot=8, **others):
    signatures = np.asarray(signatures, np.float32)
    mean_counts = sparse.vstack(list(matrices.values())).sum(1).mean()
    return Problem(
        [InMemory(sparse.csr_matrix(counts, dtype=np.int32)) for counts in matrices.values()],
        signatures,
        cells_per_spot,
        detection_mean(signatures, mean_counts=mean_counts, cells_per_spot=cells_per_spot),
        **{"detection_alpha": np.full(len(matrices), 20, np.float32)} | others,
    )


def simulated(sizes=(41, 20, 9), n_genes=150, n_types=5, **others):
    """A problem, and its true abundance."""
    tissue = make_tissue(n_genes, n_types)
    sections = {f"S{i}": make_section(tissue, size, seed=i) for i, size in enumerate(sizes)}
    truth = np.vstack([section.obsm["truth"] for section in sections.values()])
    return pose({name: section.X for name, section in sections.items()}, tissue.signatures, **others), truth


def real(name, **others):
    """A problem with the stored signatures, and its spots' names in order."""
    signatures = pd.read_csv(DATA / name / "stock/signatures.csv", index_col=0)
    spots = ad.read_h5ad(DATA / name / "spatial.h5ad")[:, signatures.index]
    sections = {section: spots[spots.obs["section"] == section] for section in spots.obs["section"].unique()}
    cells = {"lymph_node": 30, "seqfish_cortex": 11}[name]
    problem = pose({key: part.X for key, part in sections.items()}, signatures, cells_per_spot=cells, **others)
    return problem, np.concatenate([part.obs_names for part in sections.values()])


def gradients_of_first_step(shard):
    """By site, for the location and the scale. Adam's first moment starts as a share of the gradient."""
    from spotatlas.engine.kernels.spots import BETAS

    shard.keep()
    whole = shard.gather()
    return whole and {name: state[2:4] / (1 - BETAS[0]) for name, state in shard.by_site(whole).items()}
