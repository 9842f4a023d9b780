"""The spots' solver for CPUs. It reads only the counts that are not zero."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from spotatlas.core.compiled import compiled
from spotatlas.core.threads import in_threads
from spotatlas.model.tuned.likelihood import LARGEST_STEP, MOMENTUM, PSEUDO_COUNT, ROUNDS, Likelihood, Tally, even_start

_COUNTS_PER_TASK = 2**19
_BAND = 4  # components that share one pass over a spot's counts
_LANES = 16  # a spot's counts are padded to a multiple, so that the vector loops leave no rest
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-12)
_MOMENTUM, _LARGEST_STEP, _PSEUDO_COUNT = np.float32(MOMENTUM), np.float32(LARGEST_STEP), np.float32(PSEUDO_COUNT)


class CpuSpots:
    def __init__(self, counts: sparse.csr_matrix) -> None:
        self._pointers, self._genes = counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False)
        self._counts = counts.data.astype(np.float32, copy=False)
        self._depth = np.asarray(counts.sum(axis=1), np.float32).ravel()
        cuts = np.searchsorted(self._pointers, np.arange(_COUNTS_PER_TASK, counts.nnz, _COUNTS_PER_TASK))
        edges = np.unique([0, *cuts, counts.shape[0]]).tolist()
        self._tasks = list(pairwise(edges))

    def solve(self, likelihood: Likelihood, start: np.ndarray | None = None, rounds: int = ROUNDS) -> np.ndarray:
        return self._run(likelihood, start, rounds, 0, tallied_genes=0)[0]

    def step(
        self, likelihood: Likelihood, start: np.ndarray | None, rounds: int, cost: np.ndarray | float = 0
    ) -> tuple[np.ndarray, Tally]:
        profiles = likelihood.profiles
        signal, sums, misfit = self._run(likelihood, start, rounds, cost, tallied_genes=profiles.shape[1])
        ratios, discounts = sums[:, :, : len(profiles)].transpose(1, 2, 0)
        totals = signal.sum(axis=0, dtype=float)
        misfit += totals @ profiles.sum(axis=1)
        return signal, Tally(ratios * profiles, (totals[:, None] - discounts).clip(0) * profiles, misfit)

    def _run(
        self,
        likelihood: Likelihood,
        start: np.ndarray | None,
        rounds: int,
        cost: np.ndarray | float,
        *,
        tallied_genes: int,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        n_components, n_genes = likelihood.profiles.shape
        width = -(-n_components // _BAND) * _BAND
        profiles, signal = np.zeros((width, n_genes), np.float32), np.ones((len(self._depth), width), np.float32)
        profiles[:n_components] = likelihood.profiles
        signal[:, :n_components] = even_start(self._depth, likelihood.profiles) if start is None else start
        costs = np.full((len(signal), n_components), cost, np.float32)
        shared = profiles, profiles.sum(axis=1), *(np.asarray(each, np.float32) for each in likelihood[1:])

        def run(task: tuple[int, int]) -> tuple[np.ndarray, float]:
            rows, sums = slice(*task), np.zeros((tallied_genes, 2, width), np.float32)
            spots = self._pointers[task[0] : task[1] + 1], self._genes, self._counts, self._depth[rows], signal[rows]
            return sums, _solve_spots(*spots, costs[rows], *shared, n_components, rounds, sums)

        sums, misfit = np.zeros((tallied_genes, 2, width), np.float32), 0.0
        for own_sums, own_misfit in in_threads(run, self._tasks):
            sums += own_sums
            misfit += own_misfit
        return signal[:, :n_components], sums, misfit


@compiled(fastmath=True)
def _solve_spots(
    pointers: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    depth: np.ndarray,
    signal: np.ndarray,
    costs: np.ndarray,
    profiles: np.ndarray,
    totals: np.ndarray,
    floor: np.ndarray,
    dispersion: np.ndarray,
    n_components: int,
    rounds: int,
    sums: np.ndarray,
) -> float:
    """Each spot's columns of `profiles` are copied side by side once, so that its rounds run from the cache."""
    width, longest, misfit = len(profiles), np.diff(pointers).max() + _LANES, 0.0
    room, rows = np.empty(width * longest, np.float32), np.empty((6, longest), np.float32)
    observed, least, spread, mean, ratio, discount = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    gains, losses, steps = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for spot in range(len(signal)):
        own, weights = genes[pointers[spot] : pointers[spot + 1]], signal[spot]
        n = len(own)
        padded = -(-n // _LANES) * _LANES
        local = room[: width * padded].reshape(width, padded)
        for i in range(n):
            observed[i], spread[i] = counts[pointers[spot] + i], dispersion[own[i]]
            least[i] = floor[own[i]] * depth[spot] + _TINY
        observed[n:padded], least[n:padded], spread[n:padded], local[:, n:] = 0, 1, 0, 0
        for c in range(0, width, _BAND):
            for i in range(n):
                gene = np.uint32(own[i])
                for j in range(_BAND):
                    local[c + j, i] = profiles[c + j, gene]

        steps[:] = 1
        for _ in range(rounds):
            _weigh(local, weights, observed, least, spread, mean, ratio, discount)
            _project(local, ratio, discount, gains, losses)
            for c in range(n_components):
                exposure = max(totals[c] - losses[c], np.float32(1e-4) * totals[c]) + costs[spot, c] + _TINY
                pull = (gains[c] + _PSEUDO_COUNT / weights[c]) / exposure
                carried = _MOMENTUM * (steps[c] - _ONE) if (steps[c] - _ONE) * (pull - _ONE) > 0 else _ZERO
                steps[c] = min(max(pull * (_ONE + carried), _ONE / _LARGEST_STEP), _LARGEST_STEP)
                weights[c] *= steps[c]

        if len(sums):
            _weigh(local, weights, observed, least, spread, mean, ratio, discount)
            for i in range(n):
                misfit += (observed[i] - mean[i]) ** 2 * (_ONE - discount[i]) / mean[i] - mean[i]
            for i in range(n):
                gene, gain, loss = np.uint32(own[i]), ratio[i], discount[i]
                for c in range(width):
                    sums[gene, 0, c] += gain * weights[c]
                    sums[gene, 1, c] += loss * weights[c]
    return misfit


@compiled(fastmath=True)
def _weigh(
    local: np.ndarray,
    weights: np.ndarray,
    observed: np.ndarray,
    least: np.ndarray,
    spread: np.ndarray,
    mean: np.ndarray,
    ratio: np.ndarray,
    discount: np.ndarray,
) -> None:
    """`discount` is what the overdispersion takes from a count's weight of 1."""
    width, n = local.shape
    for i in range(n):
        mean[i] = least[i]
    for c in range(0, width, _BAND):
        w0, w1, w2, w3 = weights[c], weights[c + 1], weights[c + 2], weights[c + 3]
        p0, p1, p2, p3 = local[c], local[c + 1], local[c + 2], local[c + 3]
        for i in range(n):
            mean[i] += w0 * p0[i] + w1 * p1[i] + w2 * p2[i] + w3 * p3[i]
    for i in range(n):
        excess = spread[i] * mean[i]
        precision = _ONE / (mean[i] * (_ONE + excess))
        ratio[i], discount[i] = observed[i] * precision, excess * mean[i] * precision


@compiled(fastmath=True)
def _project(local: np.ndarray, ratio: np.ndarray, discount: np.ndarray, gains: np.ndarray, losses: np.ndarray) -> None:
    width, n = local.shape
    for c in range(0, width, _BAND):
        p0, p1, p2, p3 = local[c], local[c + 1], local[c + 2], local[c + 3]
        g0 = g1 = g2 = g3 = l0 = l1 = l2 = l3 = _ZERO
        for i in range(n):
            r, d = ratio[i], discount[i]
            g0, g1, g2, g3 = g0 + p0[i] * r, g1 + p1[i] * r, g2 + p2[i] * r, g3 + p3[i] * r
            l0, l1, l2, l3 = l0 + p0[i] * d, l1 + p1[i] * d, l2 + p2[i] * d, l3 + p3[i] * d
        gains[c], gains[c + 1], gains[c + 2], gains[c + 3] = g0, g1, g2, g3
        losses[c], losses[c + 1], losses[c + 2], losses[c + 3] = l0, l1, l2, l3
