import numpy as np
import pandas as pd
import pytest

from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.fitting.pooling import pooled_sites
from spotatlas.plan.selection import Selection

# The second chunk has no spot of its own in section A, though it fits one of them again.
SPOTS = pd.DataFrame({"section": [*"AABBB"], "chunk": [*"13123"], "seam_chunk": ["2", "", "", "", ""]})


@pytest.fixture
def pool(tmp_path):
    def pooled(**means_by_chunk):
        files = {}
        for number, chunk in enumerate("123"):
            means = {name: means[number] for name, means in means_by_chunk.items()}
            logs = {name: np.log(mean, dtype=np.float32) for name, mean in means.items()}
            files[chunk] = tmp_path / f"{chunk}.npz"
            Fit({name: LogNormal(loc, 0 * loc) for name, loc in logs.items()}, TrainingRecord("")).save(files[chunk])
        sites = pooled_sites(Selection(SPOTS, SPOTS[:0], {}, {}), files)
        return {name: site.mean() for name, site in sites.items()}

    return pooled


def test_a_section_is_pooled_over_the_chunks_that_hold_it(pool):
    found = pool(detection_mean_y_e=[[[1], [1]], [[10]], [[4], [100]]], m_g=[[[1, 2]], [[2, 2]], [[4, 2]]])
    np.testing.assert_allclose(found["detection_mean_y_e"], [[2], [10]], rtol=1e-5)
    np.testing.assert_allclose(found["m_g"], [[2, 2]], rtol=1e-5)


def test_one_chunk_with_much_background_does_not_give_it_to_the_others(pool):
    found = pool(s_g_gene_add=[[[1, 1], [1, 3]], [[1, 3]], [[1, 1], [100, 300]]])
    np.testing.assert_allclose(found["s_g_gene_add"], [[1, 1], [1, 3]], rtol=1e-5)
