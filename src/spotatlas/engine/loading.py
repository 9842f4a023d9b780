"""Put one rank's share of a problem on its device."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from spotatlas.core.threads import in_threads
from spotatlas.engine.interface import CountSource, Problem
from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.layout import GeneLayout, GeneTally
from spotatlas.engine.ranks import Ranks
from spotatlas.model.cell2location import SpotData
from spotatlas.plan.costs import is_sparse


def load_counts(problem: Problem, device: torch.device, ranks: Ranks) -> Counts:
    starts = np.cumsum([0, *map(len, problem.sections)]).tolist()

    def own_blocks(section: CountSource, start: int) -> Iterator[sparse.csr_matrix]:
        for block in section.blocks():
            yield block if ranks.size == 1 else block[(ranks.rank - start) % ranks.size :: ranks.size]
            start += block.shape[0]

    n_genes = len(problem.signatures)
    tally = reduce(add, in_threads(lambda section: GeneTally.of(section.blocks(), n_genes), problem.sections))
    if is_sparse(tally.n_spots, n_genes, tally.density.mean()):
        layout = GeneLayout.sparse(tally)
    else:
        layout = GeneLayout.dense(tally, problem.signatures)
    sizes = np.diff([len(range(ranks.rank, start, ranks.size)) for start in starts]).tolist()
    sections = map(own_blocks, problem.sections, starts)
    # A new thread knows no current GPU, and would open the first.
    return Counts(
        sections, sizes=sizes, layout=layout, device=device, mapper=in_threads if device.type == "cpu" else map
    )


def load_spot_data(problem: Problem, section: Tensor, ranks: Ranks) -> SpotData:
    """`section` is that of each of this rank's spots."""
    cells = torch.full_like(section, problem.cells_per_spot, dtype=torch.float32)
    spots = SpotData(section, cells, cells.new_tensor(problem.detection_alpha)[section])
    if problem.nuclei is None or not problem.nuclei_error:
        return spots
    return spots.with_nuclei(cells.new_tensor(problem.nuclei[ranks.rank :: ranks.size]), problem.nuclei_error)
