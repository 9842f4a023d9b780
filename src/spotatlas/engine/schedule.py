"""The learning rates of the fused engine, and when it stops.

The rate is held high until the loss stops falling, and then lowered along a cosine. How long the first phase
took says how hard the problem is, and so sets the length of the second.
"""

import math
from dataclasses import dataclass, field
from statistics import median, quantiles

from spotatlas.engine.fit import SPOT_SITES

WINDOW = 50  # steps between looks at the loss
LOSS_EVERY = 5  # other steps skip the loss's value, which costs a fifth of a step
MOST_SETBACKS = 3
_WARM_UP = 30
_LEAST_HOLD = 250
USUAL_MAX_STEPS = 2400  # by then the rates add up to more than those of cell2location's 30,000 steps
_DECAY_PER_HOLD = 2
_PLATEAU = 1e-4  # a window is flat if it gains less than this share on the one before, or than its own scatter
_STEEP = 5e-3  # after such a gain over two windows, one flat window is only noise
_BLOW_UP = 1.1  # a window this much worse than the best one has diverged, though it is finite
_LAST_RATE_SHARE = 0.01
_FLAT_EXACTLY = 1e-3  # sampled losses scatter more, so a window that they call flat may not gain this share exactly
_MOST_NOISE, _NOISE_COUNTS_FROM = 1.0, 150  # before this step, a sample's error is mostly the distance from its anchor

# The data barely identify how a misfit is shared between m_g and the abundances. A higher rate for the abundances,
# or a start fitted to the data, reaches the same loss with a share that is not cell2location's.
RATES = {"abundance": 0.1, "spot priors": 0.2, "detection": 0.05, "shared": 0.05}


def rate_group(site: str) -> str:
    named = {"w_sf": "abundance", "detection_y_s": "detection"}
    return named.get(site, "spot priors" if site in SPOT_SITES else "shared")


@dataclass
class Schedule:
    max_steps: int = USUAL_MAX_STEPS
    step: int = 0  # how many have been taken
    setbacks: int = 0
    sample_multiple: int = 1  # of the first size of the samples that a step reads
    noise: float = 0  # that they added when they were last judged
    passes: int = 0  # over all counts
    hold: int | None = None  # where the first phase ended
    converged: bool = False
    loss_steps: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    window_losses: list[float] = field(default_factory=list)
    last_losses: list[float] = field(default_factory=list)  # of each window

    @property
    def _longest_hold(self) -> int:
        return self.max_steps // (1 + _DECAY_PER_HOLD)

    @property
    def n_steps(self) -> int:
        """The length of the fit. While the rate is held, the least that it can still be."""
        if self.hold is None:
            return min(self.max_steps, max(_LEAST_HOLD, self.step + WINDOW) * (1 + _DECAY_PER_HOLD))
        return self.hold * (1 + _DECAY_PER_HOLD) if self.converged else self.max_steps

    @property
    def sample_multiple_now(self) -> int:
        """Twice as much in the second half of the decay, as Adam takes skewed noise for a signal."""
        is_late = self.hold is not None and 2 * self.step >= self.hold + self.n_steps
        return self.sample_multiple * (2 if is_late else 1)

    def next_window(self) -> range:
        if self.hold is None and self.step >= self._longest_hold:
            self.hold = self.step
        end = self._longest_hold if self.hold is None else self.n_steps
        return range(self.step, min(self.step + WINDOW, end))

    def rate(self, step: int) -> float:
        """As a share of RATES."""
        rate = 1.0
        if self.hold is not None:
            cosine = (1 + math.cos(math.pi * (step - self.hold) / (self.n_steps - self.hold))) / 2
            rate *= _LAST_RATE_SHARE + (1 - _LAST_RATE_SHARE) * cosine
        return rate * min(1, (step + 1) / _WARM_UP) / 2**self.setbacks

    def is_sound(self, losses: dict[int, float]) -> bool:
        limit = _BLOW_UP * min(self.window_losses[1:], default=math.inf)
        return all(map(math.isfinite, losses.values())) and median(losses.values()) <= limit

    def accept(self, window: range, losses: dict[int, float], noise: float = 0) -> None:
        """`noise` is what samples added to the gradients, if they were judged."""
        self.step = window.stop
        self.loss_steps += losses
        self.losses += losses.values()
        self.window_losses.append(median(losses.values()))
        self.last_losses.append(losses[window.stop])
        lasting_noise, self.noise = min(noise, self.noise), noise or self.noise  # one extreme draw says little
        if lasting_noise > _MOST_NOISE and self.step >= _NOISE_COUNTS_FROM:
            self.sample_multiple *= 2
        elif self.hold is None and self.step >= _LEAST_HOLD:
            earlier, before, now = self.window_losses[-3:]
            lower, _, upper = quantiles(losses.values()) if len(losses) > 1 else (0, 0, 0)
            is_flat = before - now < max(_PLATEAU * now, upper - lower) and earlier - now < _STEEP * now
            if is_flat and (not noise or self.last_losses[-2] - self.last_losses[-1] < _FLAT_EXACTLY * now):
                self.hold, self.converged = self.step, True
