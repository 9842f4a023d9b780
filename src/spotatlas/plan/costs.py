"""How much memory and time a fit takes. benchmarks/memory.py measures these figures again."""

from dataclasses import dataclass
from typing import Literal

from spotatlas.config.fitting import STOCK_STEPS
from spotatlas.core.units import GIB

Device = Literal["cpu", "cuda"]
_OTHER_SPOT_LATENTS = 53  # 50 group loadings, the numbers of cells and of groups, and the detection efficiency


@dataclass(frozen=True)
class Shape:
    spots: int
    genes: int
    types: int
    sections: int
    distinct_counts: int  # different (section, gene, count) triples
    ranks: int = 1

    @property
    def spot_latents(self) -> int:
        return self.spots * (self.types + _OTHER_SPOT_LATENTS)

    def terms(self) -> tuple[float, ...]:
        """What each of `Bytes` is multiplied by. Every rank holds all that is not a spot's own."""
        return (
            self.ranks,
            self.spots * self.genes,
            self.spot_latents,
            self.spots * self.sections,
            self.ranks * self.sections * self.genes,
            self.ranks * self.distinct_counts,
            self.ranks * self.types * self.genes,
        )


@dataclass(frozen=True)
class Bytes:
    fixed: float  # libraries, and the block of counts that is being read
    per_count: float
    per_spot_latent: float  # parameters, gradients, Adam's moments, the last good state and a step's temporaries
    per_spot_and_section: float  # cell2location's one-hot table of sections
    per_section_and_gene: float  # two latents each; stratified chunks cannot shrink this
    per_distinct_count: float
    per_type_and_gene: float

    def of(self, shape: Shape) -> int:
        return int(sum(size * n for size, n in zip(vars(self).values(), shape.terms(), strict=True)))


@dataclass(frozen=True)
class Seconds:
    """Of one step."""

    fixed: float
    per_count: float
    per_spot_latent: float  # most of a step where there are few genes


# The CUDA rows are estimates: the same arrays as on a CPU, with the CUDA context and the allocator's slack.
_DEVICE_BYTES: dict[tuple[str, Device], Bytes] = {
    ("fused", "cpu"): Bytes(0.9 * GIB, 2.05, 160, 20, 400, 56, 64),
    ("fused", "cuda"): Bytes(1.5 * GIB, 2.05, 160, 20, 400, 56, 64),
    ("cell2location", "cpu"): Bytes(0.95 * GIB, 76, 160, 20, 300, 0, 32),
    ("cell2location", "cuda"): Bytes(1.0 * GIB, 82, 160, 20, 300, 0, 32),
}
_HOST_BYTES_BESIDE_A_GPU = {
    "fused": Bytes(4 * GIB, 0, 80, 0, 160, 72, 16),
    "cell2location": Bytes(4 * GIB, 20, 80, 0, 160, 0, 16),
}

# CPU figures are for two cores; CUDA's are estimates.
_SECONDS: dict[tuple[str, Device], Seconds] = {
    ("fused", "cpu"): Seconds(0.015, 2.5e-9, 60e-9),
    ("fused", "cuda"): Seconds(0.015, 0.1e-9, 1e-9),
    ("cell2location", "cpu"): Seconds(0.04, 150e-9, 60e-9),
    ("cell2location", "cuda"): Seconds(0.04, 2e-9, 1e-9),
}
_START_SECONDS = 20
_USUAL_FUSED_STEPS = 1500  # measured fits take from 750 to 2,400


def device_bytes(engine: str, device: Device, shape: Shape) -> int:
    return _DEVICE_BYTES[engine, device].of(shape)


def host_bytes(engine: str, device: Device, shape: Shape) -> int:
    launcher = GIB if shape.ranks > 1 else 0
    return launcher + (_DEVICE_BYTES[engine, device] if device == "cpu" else _HOST_BYTES_BESIDE_A_GPU[engine]).of(shape)


def minutes(engine: str, device: Device, shape: Shape, max_steps: int | None) -> float:
    seconds, counts = _SECONDS[engine, device], float(shape.spots * shape.genes)
    if engine == "fused":
        steps = min(_USUAL_FUSED_STEPS, max_steps or _USUAL_FUSED_STEPS)
        counts *= max(1, shape.types / 30)
    else:
        steps = max_steps or STOCK_STEPS
    shared_out = seconds.per_count * counts + seconds.per_spot_latent * shape.spot_latents
    step = seconds.fixed + shared_out / (shape.ranks if device == "cuda" else 1)
    return round((_START_SECONDS + steps * step) / 60, 1)


def is_sparse(spots: int, genes: int, density: float) -> bool:
    return density < 0.05 and genes >= 1000 and spots >= 1000
