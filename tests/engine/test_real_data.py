"""Agreement with stock cell2location's stored answers after 30,000 steps, and with known cell counts."""

from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks.exact_loss import exact_loss
from benchmarks.measures import correlation, proportions
from spotatlas.config import Reference
from spotatlas.engine.interface import Hardware, load_engine
from tests.engine.problems import DATA, needs_real_data, real

pytestmark = [pytest.mark.slow, needs_real_data]
CPU = Hardware("cpu")


@pytest.mark.parametrize(
    ("name", "least_r", "stock_loss"), [("seqfish_cortex", 0.99, 257_325), ("lymph_node", 0.97, 654_397)]
)
def test_the_default_schedule_gives_stocks_answer(tmp_path, name, least_r, stock_loss):
    problem, spots = real(name)
    fit = load_engine("fused")(problem, CPU, tmp_path / "checkpoint.pt")

    ours = fit.sites["w_sf"].mean()
    stock = pd.read_csv(DATA / name / "stock/mean_abundance_seed0.csv", index_col=0).loc[spots]
    r_proportions, r_abundance = correlation(proportions(ours), proportions(stock)), correlation(ours, stock)
    excess = exact_loss(problem, fit.sites, n_draws=200) / stock_loss - 1
    print(f"{name}: {fit.record.steps} steps, r {r_proportions:.4f} and {r_abundance:.4f}, loss {excess:+.3%}")
    assert r_proportions >= least_r
    assert r_abundance >= 0.95
    assert excess <= 0.001
    assert fit.record.converged


@pytest.mark.xdist_group("stock")
@pytest.mark.parametrize(("name", "batch"), [("seqfish_cortex", None), ("lymph_node", "batch")])
@pytest.mark.filterwarnings("ignore:Category .* has fewer than 3 cells")  # scvi's, of a batch of the lymph node
def test_the_regression_gives_stocks_signatures(tmp_path, name, batch):
    """On 500 genes, as stock takes minutes on all of them. benchmarks/signatures.py uses all."""
    from benchmarks.signatures import agreement

    ad.read_h5ad(DATA / name / "reference.h5ad")[:, :500].write_h5ad(tmp_path / "reference.h5ad")

    r, ratio = agreement(Reference(path=str(tmp_path / "reference.h5ad"), batch=batch), threads=1)

    assert r >= 0.99
    assert ratio == pytest.approx(1, abs=0.02)


def test_counted_nuclei_do_better_in_the_model_than_as_a_rescaling(tmp_path):
    problem, spots = real("seqfish_cortex")
    truth = pd.read_csv(DATA / "seqfish_cortex/truth_cell_counts.csv", index_col=0).loc[spots].to_numpy()
    engine = load_engine("fused")
    plain = engine(problem, CPU, tmp_path / "plain.pt").sites["w_sf"].mean()
    shares = proportions(plain)
    print(f"r {correlation(plain, truth):.2f} without counts")

    scores = []
    for draw in range(5):
        nuclei = (truth.sum(1) * np.random.default_rng(draw).lognormal(0, 0.2, len(truth))).astype(np.float32)
        fit = engine(replace(problem, nuclei=nuclei, nuclei_error=0.2), CPU, tmp_path / f"{draw}.pt")
        ours = fit.sites["w_sf"].mean()
        rmse = np.sqrt(((proportions(ours) - proportions(truth)) ** 2).mean(1)).mean()
        scores.append((correlation(ours, truth), correlation(shares * nuclei[:, None], truth), rmse))
        assert np.sqrt(np.mean(np.log(ours.sum(1) / nuclei) ** 2)) < 0.2

    in_model, rescaled, rmse = np.mean(scores, axis=0)
    print(f"r {in_model:.3f} in the model, {rescaled:.3f} by rescaling; RMSE {rmse:.4f}")
    assert in_model > rescaled
    assert rmse <= 0.05
