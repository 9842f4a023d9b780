"""One fit on one and on two single-threaded ranks: the speed-up, and the bytes that they exchange."""

import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.datasets import many_sections
from benchmarks.harness import Project
from spotatlas.engine.interface import Problem
from spotatlas.engine.ranks import Ranks, run_ranks
from spotatlas.engine.schedule import WINDOW, Schedule
from spotatlas.engine.shard import Shard
from spotatlas.engine.windows import take_steps
from spotatlas.fitting.planned import PlannedAtlas


def _loopback_bytes() -> int:
    return next(int(line.split()[1]) for line in Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)


def _time_steps(problem: Problem, ranks: Ranks) -> tuple[float, float]:
    torch.set_num_threads(1)
    ranks.meet(torch.device("cpu"))
    shard = Shard(problem, torch.device("cpu"), ranks)
    ranks.sum(torch.zeros(1))  # start together
    started, sent = time.perf_counter(), _loopback_bytes()
    take_steps(shard, Schedule(), range(WINDOW, 2 * WINDOW))
    return (time.perf_counter() - started) / WINDOW, (_loopback_bytes() - sent) / WINDOW / ranks.size


def main() -> None:
    project = Project("ranks", many_sections(4, 2500) | {"mapping": {"cells_per_spot": 8, "priors": "cell2location"}})
    project.run("results/signatures.csv")
    files = "plan.json", "work/selection.npz", "work/sections/index.json", "signatures.csv"
    problem = PlannedAtlas.load(*(project.folder / "results" / name for name in files)).chunk_problem("1", {})
    (one, _), (two, sent) = (run_ranks(partial(_time_steps, problem), size) for size in (1, 2))
    print(f"4 sections x 2,500 spots x 12,000 genes x 30 types: {one:.3f} s a step on one rank, {two:.3f} s on two")
    print(f"speed-up {one / two:.2f}; each rank sends {sent:,.0f} bytes a step")


if __name__ == "__main__":
    from benchmarks import ranks  # under a name by which the ranks can import it

    ranks.main()
