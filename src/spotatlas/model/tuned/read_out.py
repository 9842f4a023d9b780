"""A small network that turns a spot's fitted shares into its likely proportions and their bounds.

It is trained in each run, on spots whose cells are known. All types share its layers, so a rare type learns from the
common ones. What is a type's own is a bias, and two weighted sums of the other types' shares, with which it can learn
which types it is taken for and which it lives with.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

LOWER_LEVEL, UPPER_LEVEL = 0.04, 0.975  # a little wider than 90%, as no simulation has all that is wrong in a tissue
_HIDDEN, _CONTEXTS, _OWN_FEATURES = 24, 2, 6
_STEPS, _VALUES_PER_STEP, _LEAST_SPOTS_PER_STEP = 600, 2000, 32
_PEAK_RATE, _DECAY = 0.02, 80
_VALUES_AT_ONCE = 2**14
_VALUES_JUDGED, _SURE_GAIN = 50_000, 0.12
_SMALL_SHARE = np.float32(0.01)


@dataclass(frozen=True)
class FittedSpots:
    """What the network sees."""

    shares: np.ndarray  # spots x types
    depth: np.ndarray  # the counts that those types have in a spot
    foreign: np.ndarray  # the share of a spot's counts that is not theirs

    def rows(self, at: np.ndarray | slice) -> Self:
        return type(self)(self.shares[at], self.depth[at], self.foreign[at])


@dataclass(frozen=True)
class ReadOut:
    context: np.ndarray
    first: np.ndarray
    type_bias: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray
    last: np.ndarray
    last_bias: np.ndarray
    trust: np.ndarray  # the weight of its proportions beside the fitted shares

    def __call__(self, spots: FittedSpots) -> np.ndarray:
        """The proportions, their lower bounds and their upper bounds, each as spots x types."""
        found = np.empty((3, *spots.shares.shape), np.float32)
        height = max(1, _VALUES_AT_ONCE // spots.shares.shape[1])
        for start in range(0, len(spots.shares), height):
            rows = slice(start, start + height)
            middle, down, up = self._forward(spots.rows(rows))[:3]
            blend = middle + (1 - self.trust) * (spots.shares[rows] - middle)
            found[:, rows] = blend, np.minimum(middle * down, blend), np.maximum(middle + (1 - middle) * up, blend)
        return found

    @classmethod
    def train(cls, spots: FittedSpots, truth: np.ndarray, disputed: np.ndarray, rng: np.random.Generator) -> Self:
        """By Adam. The proportions should lie near `truth`, and the bounds should hold `disputed`."""
        network = cls._untrained(truth.shape[1], rng)
        weights = [getattr(network, each.name) for each in fields(cls)[:-1]]
        moments = [np.zeros((2, *each.shape), np.float32) for each in weights]
        size = max(_LEAST_SPOTS_PER_STEP, _VALUES_PER_STEP // truth.shape[1])
        decay = _DECAY * network.context.size / np.count_nonzero(truth)  # few examples teach little of single types
        for step in range(1, _STEPS + 1):
            rows = rng.integers(len(truth), size=size)
            rate = _PEAK_RATE * min(step / 30, 1 - step / (_STEPS + 1))
            gradients = network._gradients(spots.rows(rows), truth[rows], disputed[rows])
            for weight, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                weight -= rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
            for own in (network.context, network.type_bias):
                own *= np.exp(-rate * decay)
        # A simulation is not the tissue, so a network that gains little even there is only partly believed.
        some = slice(None, None, -(-truth.size // _VALUES_JUDGED))
        errors = [
            np.linalg.norm(each - truth[some], axis=1).mean()
            for each in (network(spots.rows(some))[0], spots.shares[some])
        ]
        trust = np.clip((1 - errors[0] / max(errors[1], 1e-9)) / _SURE_GAIN, 0, 1)
        return replace(network, trust=np.asarray(trust, np.float32))

    @classmethod
    def _untrained(cls, n_types: int, rng: np.random.Generator) -> Self:
        """It returns the shares that it is given."""
        n_inputs = _OWN_FEATURES + _CONTEXTS
        weights = {
            "context": np.zeros((n_types, n_types * _CONTEXTS)),
            "first": rng.normal(0, n_inputs**-0.5, (n_inputs, _HIDDEN)),
            "type_bias": np.zeros((n_types, _HIDDEN)),
            "second": rng.normal(0, _HIDDEN**-0.5, (_HIDDEN, _HIDDEN)),
            "second_bias": np.zeros(_HIDDEN),
            "last": np.zeros((_HIDDEN, 3)),
            "last_bias": np.zeros(3),
            "trust": np.ones(()),
        }
        return cls(**{name: values.astype(np.float32) for name, values in weights.items()})

    def _forward(self, spots: FittedSpots) -> tuple[np.ndarray, ...]:
        shares = spots.shares.astype(np.float32)
        logs, roots = np.log(shares + _SMALL_SHARE), np.sqrt(shares)
        inputs = np.empty((*shares.shape, _OWN_FEATURES + _CONTEXTS), np.float32)
        inputs[..., 0], inputs[..., 1], inputs[..., 2] = logs / 2 + 1.5, 4 * shares - 1, 4 * roots - 1
        inputs[..., 3] = np.log1p(spots.depth)[:, None] / 2 - 3
        inputs[..., 4] = 4 * (shares**2).sum(axis=1, keepdims=True) - 1.5
        inputs[..., 5] = 2 * spots.foreign[:, None]
        inputs[..., _OWN_FEATURES:] = (roots @ self.context).reshape(*shares.shape, _CONTEXTS)
        inputs = inputs.reshape(shares.size, -1)
        first = (inputs @ self.first).reshape(*shares.shape, _HIDDEN)
        first += self.type_bias
        first = np.maximum(first, 0, out=first).reshape(shares.size, _HIDDEN)
        second = first @ self.second
        second += self.second_bias
        np.maximum(second, 0, out=second)
        middle, down, up = (self.last.T @ second.T + self.last_bias[:, None]).reshape(3, *shares.shape)
        proportions = softmax(middle + np.log(shares + _SMALL_SHARE / 5), axis=1)
        return proportions, expit(2 * down), expit(up + logs), roots, inputs, first, second

    def _gradients(self, spots: FittedSpots, truth: np.ndarray, disputed: np.ndarray) -> list[np.ndarray]:
        """Of the distance and the pinball loss, in the order of the fields. The bounds do not move the middle."""
        proportions, down, up, roots, inputs, first, second = self._forward(spots)
        errors = proportions - truth
        pull = errors / np.sqrt((errors**2).sum(axis=1, keepdims=True) + 1e-3)
        outputs = np.stack(
            [
                proportions * (pull - (pull * proportions).sum(axis=1, keepdims=True)),
                ((proportions * down > disputed) - np.float32(LOWER_LEVEL)) * proportions * 2 * down * (1 - down),
                ((proportions + (1 - proportions) * up > disputed) - np.float32(UPPER_LEVEL))
                * ((1 - proportions) * up * (1 - up)),
            ]
        ).reshape(3, -1).astype(np.float32) / len(truth)
        by_second = (outputs.T @ self.last.T) * (second > 0)
        by_first = (by_second @ self.second.T) * (first > 0)
        by_context = (by_first @ self.first[_OWN_FEATURES:].T).reshape(len(truth), -1)
        return [
            roots.T @ by_context,
            inputs.T @ by_first,
            by_first.reshape(*truth.shape, _HIDDEN).sum(axis=0),
            first.T @ by_second,
            np.ones(len(by_second), np.float32) @ by_second,
            second.T @ outputs.T,
            outputs.sum(axis=1),
        ]
