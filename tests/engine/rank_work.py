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
    from spotatlas.engine.kernels.torch_spots import TorchSpots
    from spotatlas.engine.shard import Noise, Shard
    from tests.engine.problems import gradients_of_first_step

    torch.set_num_threads(1)
    ranks.meet(CPU)
    shard, generator = Shard(problem, CPU, ranks), torch.Generator().manual_seed(0)
    own = slice(ranks.rank, None, ranks.size)
    shard.spots = TorchSpots(shard.spot_data, shard.n_types)  # takes any noise
    whole = Shard(problem, CPU, Ranks()).gather()
    of_spots, shared = whole["spots"].movedim(-1, 0), whole["shared"]
    for state in (of_spots, shared):
        state[:2] += 0.3 * torch.randn(state[:2].shape, generator=generator)
    shard.take_up(whole)
    normals = [torch.randn(state[0].shape, generator=generator) for state in (shared, of_spots)]
    loss = ranks.sum(shard.step(Noise(normals[:1], normals[1][own]), 0, 0, with_value=True))
    return loss, gradients_of_first_step(shard)


def on_three_ranks_then_two(problem, ranks):
    """Starting the processes is most of the cost, so they regroup as two and one."""
    three = loss_and_gradients(problem, ranks)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    group, rank = divmod(ranks.rank, 2)
    regrouped = replace(ranks, rank=rank, size=2 - group, meeting_file=f"{ranks.meeting_file}-{group}")
    return {3: three, 2: loss_and_gradients(problem, regrouped)}


def one_rank_hangs(ranks):
    ranks.meet(CPU)
    if ranks.rank == 1:
        time.sleep(3600)
    ranks.sum(torch.ones(1))


def sign_in_and_sleep(ranks):
    Path(f"{os.getpid()}.rank").touch()
    time.sleep(3600)
