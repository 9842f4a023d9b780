import subprocess
import sys
import time
from datetime import timedelta
from functools import partial

import numpy as np
import psutil
import pytest

from spotatlas.core.errors import UserError
from spotatlas.engine.fit import SPOT_SITES
from spotatlas.engine.ranks import loopback_only, run_ranks
from tests.engine import rank_work
from tests.engine.problems import simulated
from tests.kernels.cases import relative_error
from tests.project import ROOT

pytestmark = pytest.mark.slow

SCRIPT = f"""
import sys
sys.path.append({str(ROOT)!r})
print("the script runs", flush=True)
from spotatlas.engine.ranks import run_ranks
from tests.engine.rank_work import sign_in_and_sleep
run_ranks(sign_in_and_sleep, 2)
"""


def test_loss_and_gradients_do_not_depend_on_the_number_of_ranks():
    nuclei = np.where(np.arange(62) % 4, 7, np.nan).astype(np.float32)
    problem = simulated((41, 20, 1), nuclei=nuclei, nuclei_error=0.2)[0]

    expected_loss, expected = run_ranks(partial(rank_work.loss_and_gradients, problem), 1)
    by_size = run_ranks(partial(rank_work.on_three_ranks_then_two, problem), 3)

    for size in (2, 3):
        loss, gradients = by_size[size]
        assert relative_error(loss, expected_loss) < 1e-6
        assert gradients.keys() > set(SPOT_SITES)
        for site, gradient in gradients.items():
            assert relative_error(gradient, expected[site].double()) < 1e-4, (size, site)


@pytest.mark.parametrize(("system", "interface"), [("linux", "lo"), ("darwin", "lo0")])
def test_the_ranks_meet_on_the_systems_own_loopback(monkeypatch, system, interface):
    monkeypatch.setattr(sys, "platform", system)
    assert loopback_only() == {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


def test_a_hung_rank_ends_its_fit_with_a_message_and_another_fits_ranks_die_with_their_parent(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as other:
        try:
            with pytest.raises(UserError, match=r"waited in vain for another.*resumes from its checkpoint"):
                run_ranks(rank_work.one_rank_hangs, 2, patience=timedelta(seconds=8))
            while len(list(tmp_path.glob("*.rank"))) < 2:
                assert other.poll() is None
                time.sleep(0.1)
            assert len(psutil.Process(other.pid).children()) == 2
        finally:
            other.kill()
        printed, _ = other.communicate(timeout=30)  # the pipe closes only when the ranks have ended too
    assert printed == "the script runs\n"
