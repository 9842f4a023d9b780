"""An unbiased estimate of the likelihood and its gradients, for a small share of a pass.

A pass at an anchor gives the exact terms there. A step then reads a sample, at its own draw and at the anchor, and adds
the difference. The counts' own noise is the same in both and cancels, so only the move from the anchor is estimated.
For sparse counts only zeros are sampled, and their closed form takes the anchor's place.
"""

import numpy as np
import torch

from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.kernels.sampling import Sampling
from spotatlas.engine.kernels.sweep import Factors, Part, Sweep, Wanted

_FOR_SPOTS = Wanted(value=False, genes=False)


class Estimate:
    """Call `anchor` now and then, and `resample` after that and before a step or a pair of them."""

    def __init__(self, likelihood: Likelihood, sampling: Sampling, *, with_genes: bool) -> None:
        self._likelihood, self.sampling, self._with_genes = likelihood, sampling, with_genes
        self._anchor: tuple[Factors, Sweep] | None = None

    def anchor(self, factors: Factors) -> None:
        laid_out = self._likelihood.lay_out(factors)
        self._anchor = laid_out, Sweep.zeros(laid_out)
        self._add(self._anchor[1], laid_out, self.sampling.others, Wanted(genes=self._with_genes))

    def resample(self, generator: np.random.Generator, *, with_value: bool) -> None:
        """`with_value` says whether any step on this sample will want it."""
        self._samples = self.sampling.draw(generator)
        if self._anchor:
            factors, exact = self._anchor
            self._correction = Sweep(*map(torch.clone, exact))
            self._add_samples(self._correction, factors, Wanted(with_value, genes=self._with_genes), sign=-1)

    def __call__(self, factors: Factors, wanted: Wanted) -> Sweep:
        return self._likelihood.completed(factors, wanted, self._table_terms)

    def _table_terms(self, factors: Factors, wanted: Wanted) -> Sweep:
        out = Sweep(*map(torch.clone, self._correction)) if self._anchor else Sweep.zeros(factors)
        self._add(out, factors, self.sampling.always, wanted)
        self._add_samples(out, factors, wanted, sign=1)
        return out

    def _add_samples(self, out: Sweep, factors: Factors, wanted: Wanted, *, sign: int) -> None:
        for part, own in zip(self._samples, (_FOR_SPOTS, wanted._replace(spots=False)), strict=True):
            self._add(out, factors, part._replace(weights=sign * part.weights), own)

    def _add(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        if len(part.tiles) and any(wanted):
            self._likelihood.kernel.add_part(out, factors, part, wanted)


def noise_added(estimate: Sweep, exact: Sweep, factors: Factors, wanted: Wanted) -> torch.Tensor:
    """A typical error of the estimate over a typical exact gradient of the draw: the spots' or the genes', if worse."""
    spots = slice(None, None, -(-len(factors.amounts) // 4096))
    pairs = [[sweep.d_amounts[spots] * factors.amounts[spots] for sweep in (estimate, exact)]]
    pairs += [[estimate.d_log_level, exact.d_log_level]] if wanted.genes else []
    return torch.stack([(found - right).abs().mean() / right.abs().mean() for found, right in pairs]).max()
