"""What the ranks of test_ranks.py do. Every rank imports this file, so it imports little."""

import os
import time
from dataclasses import replace
from pathlib import Path

import torch

from spotatlas.engine.ranks import Ranks

CPU = torch.device("cpu")


def loss_and_gradients(problem, ranks):
    """At one point and for one draw, both made for all spots and then shared out."""
    from spotatlas.engine.shard import Shard

    torch.set_num_threads(1)
    ranks.meet(CPU)
    shard, generator = Shard(problem, CPU, ranks), torch.Generator().manual_seed(0)
    whole = Shard(problem, CPU, Ranks())
    random = {site: torch.randn(rows.shape, generator=generator) for site, rows in whole.gather(whole.state()).items()}
    shares = shard.scatter(random)
    for group, optimiser in shard.optimisers.items():
        optimiser.block.parameters += 0.3 * shares[group][:2]
    loss = ranks.sum(shard.loss([share[2] for share in shares.values()], with_value=True))
    return loss, shard.gather({group: each.block.parameters.grad for group, each in shard.optimisers.items()})


def on_three_ranks_then_two(problem, ranks):
    """Starting the processes is most of the cost, so they also compare findings, and regroup as two and one."""
    from spotatlas.engine.probe import worst_of_ranks

    three = loss_and_gradients(problem, ranks)
    findings = worst_of_ranks([("good", True, "right"), ("bad", ranks.rank != 2, "wrong")], ranks)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    group, rank = divmod(ranks.rank, 2)
    regrouped = replace(ranks, rank=rank, size=2 - group, meeting_file=f"{ranks.meeting_file}-{group}")
    return {3: three, 2: loss_and_gradients(problem, regrouped)}, findings


def one_rank_hangs(ranks):
    ranks.meet(CPU)
    if ranks.rank == 1:
        time.sleep(3600)
    ranks.sum(torch.ones(1))


def sign_in_and_sleep(ranks):
    Path(f"{os.getpid()}.rank").touch()
    time.sleep(3600)
