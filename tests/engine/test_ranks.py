import time
from datetime import timedelta
from functools import partial

import numpy as np
import pytest
import torch

from spotatlas.core.errors import UserError
from spotatlas.engine.fit import SPOT_SITES
from spotatlas.engine.ranks import Ranks, run_ranks
from tests.engine.problems import simulated
from tests.kernels.cases import relative_error

pytestmark = pytest.mark.slow


def loss_and_gradients(problem, team):
    """At one point and for one draw, both made for all spots and then shared out."""
    from spotatlas.engine.shard import Shard

    torch.set_num_threads(1)
    team.meet(torch.device("cpu"))
    shard, generator = Shard(problem, torch.device("cpu"), team), torch.Generator().manual_seed(0)
    whole = Shard(problem, torch.device("cpu"), Ranks())
    random = {site: torch.randn(rows.shape, generator=generator) for site, rows in whole.gather(whole.state()).items()}
    shares = shard.scatter(random)
    for group, optimiser in shard.optimisers.items():
        optimiser.block.parameters += 0.3 * shares[group][:2]
    loss = team.sum(shard.loss([share[2] for share in shares.values()], with_value=True))
    return loss, shard.gather({group: each.block.parameters.grad for group, each in shard.optimisers.items()})


@pytest.mark.parametrize("size", [2, 3])
def test_loss_and_gradients_do_not_depend_on_the_number_of_ranks(size):
    nuclei = np.where(np.arange(62) % 4, 7, np.nan).astype(np.float32)
    work = partial(loss_and_gradients, simulated((41, 20, 1), nuclei=nuclei, nuclei_error=0.2)[0])

    (expected_loss, expected), (loss, gradients) = run_ranks(work, 1), run_ranks(work, size)

    assert relative_error(loss, expected_loss) < 1e-6
    assert gradients.keys() > set(SPOT_SITES)
    for site, gradient in gradients.items():
        assert relative_error(gradient, expected[site].double()) < 1e-4, site


def one_rank_hangs(team):
    team.meet(torch.device("cpu"))
    if team.rank == 1:
        time.sleep(3600)
    team.sum(torch.ones(1))


def test_a_rank_that_hangs_ends_the_fit_with_a_message():
    with pytest.raises(UserError, match=r"waited in vain for another.*resumes from its checkpoint"):
        run_ranks(one_rank_hangs, 2, patience=timedelta(seconds=8))
