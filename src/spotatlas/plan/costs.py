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
    density: float = 1  # the share of the counts that are not zero

    @property
    def spot_latents(self) -> int:
        return self.spots * (self.types + _OTHER_SPOT_LATENTS)

    def terms(self, engine: str) -> tuple[float, ...]:
        """What each of `Bytes` is multiplied by. Every rank holds all that is not a spot's own."""
        is_listed = engine == "fused" and is_sparse(self.spots, self.genes, self.density)
        return (
            self.ranks,
            0 if is_listed else self.spots * self.genes,
            self.spots * self.genes * self.density if is_listed else 0,
            self.spot_latents,
            self.spots * self.sections,
            self.ranks * self.sections * self.genes,
            self.ranks * self.distinct_counts,
            self.ranks * self.types * self.genes,
        )


def is_sparse(spots: int, genes: int, density: float) -> bool:
    """Whether a step is quicker with a list of the non-zeros than with a table, and the list under twice as large."""
    # Samples of a table of such shallow counts need two doublings.
    of_table = min(genes, 2000 + genes / 10)
    return min(spots, genes) >= 1000 and density < 0.08 and _entries_of_list(genes, density) < of_table


def _entries_of_list(genes: int, density: float) -> float:
    """The time that a spot's listed counts take, in entries of a table. From benchmarks/kernel.py."""
    return 400 + 3 * genes * density


def _entries_read(shape: Shape) -> float:
    """For a spot in a step of the fused engine, with its share of the passes. It follows engine/kernels/sampling.py."""
    if is_sparse(shape.spots, shape.genes, shape.density):
        return _entries_of_list(shape.genes, shape.density)
    stride = min(128, shape.spots / shape.sections / 48, shape.spots / 96)
    sampled = max(256, 8 * shape.types) + shape.genes / stride
    if sampled > 0.3 * shape.genes or shape.spots * shape.genes < 4e6:
        return shape.genes
    return 2 * sampled + 0.03 * shape.genes


@dataclass(frozen=True)
class Bytes:
    fixed: float  # libraries, and the block of counts that is being read
    per_count: float
    per_listed_count: float
    per_spot_latent: float  # parameters, Adam's moments, the last good state and a step's temporaries
    per_spot_and_section: float  # cell2location's one-hot table of sections
    per_section_and_gene: float  # two latents each; stratified chunks cannot shrink this
    per_distinct_count: float
    per_type_and_gene: float

    def of(self, shape: Shape, engine: str) -> int:
        return int(sum(size * n for size, n in zip(vars(self).values(), shape.terms(engine), strict=True)))


@dataclass(frozen=True)
class Seconds:
    """Of one step."""

    fixed: float
    per_count: float
    per_spot_latent: float
    per_section_and_gene: float = 0


# The CUDA rows are estimates: the same arrays as on a CPU, with the CUDA context, the allocator's slack, and autograd's
# temporaries for the spots.
_DEVICE_BYTES: dict[tuple[str, Device], Bytes] = {
    ("fused", "cpu"): Bytes(0.6 * GIB, 1.05, 24, 64, 0, 400, 56, 64),
    ("fused", "cuda"): Bytes(1.5 * GIB, 1.05, 14, 160, 0, 400, 56, 64),
    ("cell2location", "cpu"): Bytes(0.95 * GIB, 76, 0, 160, 20, 300, 0, 32),
    ("cell2location", "cuda"): Bytes(1.0 * GIB, 82, 0, 160, 20, 300, 0, 32),
}
_HOST_BYTES_BESIDE_A_GPU = {
    "fused": Bytes(4 * GIB, 0, 20, 80, 0, 160, 72, 16),
    "cell2location": Bytes(4 * GIB, 20, 0, 80, 0, 160, 0, 16),
}

# CPU figures are for two cores; CUDA's are estimates.
_SECONDS: dict[tuple[str, Device], Seconds] = {
    ("fused", "cpu"): Seconds(0.008, 1.4e-9, 7e-9, 100e-9),
    ("fused", "cuda"): Seconds(0.015, 0.1e-9, 1e-9, 5e-9),
    ("cell2location", "cpu"): Seconds(0.04, 150e-9, 60e-9),
    ("cell2location", "cuda"): Seconds(0.04, 2e-9, 1e-9),
}
_START_SECONDS = 20
_SAMPLED_COUNTS, _SAMPLED_PER_SECTION = 6e6, 25
_DIRECT_SECONDS = 3e-9  # for a count and a state, on two cores. A GPU should be no slower
_USUAL_FUSED_STEPS = 1500  # measured fits take from 750 to 2,400


def sample_size(counts_per_spot: float, n_sections: int) -> int:
    """The spots from which the tuned priors learn their shared parameters. `counts_per_spot` are not zero."""
    return int(max(min(max(_SAMPLED_COUNTS / counts_per_spot, 2000), 20_000), _SAMPLED_PER_SECTION * n_sections))


def _direct_bytes(device: Device, shape: Shape) -> int:
    """An upper bound: there is room for all the chunk's counts, though they are read a block at a time."""
    per_spot = shape.genes * shape.density
    sampled = min(shape.spots, sample_size(per_spot, shape.sections)) * per_spot
    fixed = (2.5 if device == "cuda" else 0.6) * GIB + 120 * shape.types * shape.genes
    return int(fixed + 30 * sampled + shape.spots * (4 * per_spot + 8 * shape.types + 300))


def device_bytes(engine: str, device: Device, shape: Shape) -> int:
    if engine == "direct":
        return _direct_bytes(device, shape)
    return _DEVICE_BYTES[engine, device].of(shape, engine)


def host_bytes(engine: str, device: Device, shape: Shape) -> int:
    if engine == "direct":
        return _direct_bytes("cpu", shape) + (3 * GIB if device == "cuda" else 0)
    launcher = GIB if shape.ranks > 1 else 0
    sizes = _DEVICE_BYTES[engine, device] if device == "cpu" else _HOST_BYTES_BESIDE_A_GPU[engine]
    return launcher + sizes.of(shape, engine)


def minutes(engine: str, device: Device, shape: Shape, max_steps: int | None) -> float:
    if engine == "direct":
        solving = (
            _DIRECT_SECONDS * shape.spots * shape.genes * shape.density * min(3 * shape.types, max(96, shape.types))
        )
        return round((2 * _START_SECONDS + solving) / 60, 1)
    seconds, entries = _SECONDS[engine, device], float(shape.genes)
    if engine == "fused":
        steps = min(_USUAL_FUSED_STEPS, max_steps or _USUAL_FUSED_STEPS)
        entries = _entries_read(shape) * max(1, shape.types / 30)
    else:
        steps = max_steps or STOCK_STEPS
    shared_out = seconds.per_count * shape.spots * entries + seconds.per_spot_latent * shape.spot_latents
    step = seconds.fixed + seconds.per_section_and_gene * shape.sections * shape.genes
    step += shared_out / (shape.ranks if device == "cuda" else 1)
    return round((_START_SECONDS + steps * step) / 60, 1)
