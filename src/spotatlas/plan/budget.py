"""The memory that one training job may use, and the fewest chunks that fit in it."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.plan.chunks import n_seam_spots
from spotatlas.plan.costs import Shape, device_bytes
from spotatlas.plan.schema import Device, MemorySource

MOST_CHUNKS = 1000


@dataclass(frozen=True)
class Budget:
    device: Device
    gib: float  # of one GPU, or of the host
    source: MemorySource
    warnings: tuple[str, ...] = ()  # such as that a GPU cannot be used


def fewest_chunks(whole: Shape, *, assay: str, budget: Budget, engine: str, max_spots: int | None) -> int:
    cards = whole.ranks if budget.device == "cuda" else 1

    def gib(n_chunks: int) -> float:
        spots = math.ceil(whole.spots / n_chunks) + math.ceil(n_seam_spots(whole.spots, n_chunks) / n_chunks)
        return device_bytes(engine, budget.device, replace(whole, spots=spots)) / cards / GIB

    # The first chunk needs a spot of every section, and every rank needs a spot.
    most = max(1, min(MOST_CHUNKS, whole.spots // max(whole.sections, whole.ranks)))
    least = math.ceil(whole.spots / max_spots) if max_spots else 1
    if least > most:
        raise UserError(
            f"config/config.yaml: chunking.max_spots is {max_spots}, too few for the {whole.spots:,} spots and "
            f"{whole.sections} sections of assay '{assay}'. Raise it to at least {math.ceil(whole.spots / most):,}."
        )
    if budget.source == "assumed" and gib(least) > budget.gib:
        raise UserError(
            f"config/config.yaml: assay '{assay}' needs {gib(least):.1f} GiB, and the memory of the machine that "
            f"will train cannot be seen from here. Set chunking.memory_gb to the GiB of one "
            f"{'GPU' if budget.device == 'cuda' else 'node'}, and the atlas will be split to fit."
        )
    n_chunks = least + bisect_left(range(least, most + 1), True, key=lambda n: gib(n) <= budget.gib)
    if n_chunks > most:
        smallest, all_in_one = (math.ceil(100 * gib(n)) / 100 for n in (most, 1))  # up, so that either is enough
        raise UserError(
            f"config/config.yaml: no chunk of assay '{assay}' fits in {budget.gib:g} GiB ({budget.source}). Even the "
            f"smallest needs {smallest:.2f} GiB for its {whole.sections} sections x {whole.genes:,} genes, and one "
            f"chunk for all needs {all_in_one:.2f}. Raise chunking.memory_gb, use a larger device, or keep fewer genes."
        )
    return n_chunks
