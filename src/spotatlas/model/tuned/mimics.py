"""How a profile differs from its *mimic*, the mixture of the reference's states or cells that is nearest to it."""

from typing import NamedTuple

import numpy as np

from spotatlas.model.tuned.likelihood import shares_of

_SLACK_COUNTS = 3
_DEPTH = 1000  # the counts to which a profile and its mimic are scaled, before their logs are compared
_NO_DISTANCE, _NO_SHARE = 3, 0.05  # between smaller ones, a ratio is only noise
_ROUNDS, _STRIDE, _SATURATION = 40, 1.7, 400  # the last is a count's dispersion times its spot's depth
_TELLING_RANGE = 3  # the squared range of its log level over the types at which a gene counts half as a marker
_FOREIGN_FOLD, _RICH_FOLD = 10, 1.5  # over every type, and over the tissue as a whole
_MARKERS, _LEAST_MARKERS = 25, 3
_MARKERS_OF_A_STATE = 0.55  # the level, over the expected one, that a type's markers reach in any state of it


class Profiles(NamedTuple):
    shares: np.ndarray  # profiles x genes
    n_counts: np.ndarray  # that each rests on, as a column

    @property
    def slack(self) -> np.ndarray:
        """A component picks its own spots, so one of few counts strays further than their Poisson noise."""
        return _SLACK_COUNTS / self.n_counts

    def at_least(self, deviations: int) -> np.ndarray:
        return self.shares - deviations * np.sqrt(self.shares / self.n_counts) - self.slack

    def mimics(self, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their profiles, and the share of each that each part gives. These are a spot's updates, but for a few dense
        rows of thousands of parts, for which no engine is made."""
        found, parts = self.shares.astype(np.float32), parts.astype(np.float32)
        weights = np.full((len(found), len(parts)), 1 / len(parts), np.float32)
        for _ in range(_ROUNDS):
            expected = weights @ parts + 1e-7
            trust = 1 / (1 + _SATURATION * expected)
            weights = (
                weights * ((trust * found / expected) @ parts.T / (trust @ parts.T).clip(1e-20)) ** _STRIDE + 1e-12
            )
        return shares_of(weights @ parts) + 1e-7, shares_of(weights)

    def marker_distance(self, mimics: np.ndarray, types: np.ndarray) -> np.ndarray:
        """The squared differences of the logs, summed over the genes that tell the types apart."""
        return self._squares(mimics) @ _marker_weights(types) + _NO_DISTANCE

    def in_markers(self, mimics: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Those genes' share of the difference. A state differs in any genes."""
        return (shares_of(self._squares(mimics)) @ _marker_weights(types)).clip(_NO_SHARE)

    def own_genes(self, types: np.ndarray, resolution: float) -> np.ndarray:
        """The log of the fold by which its three best genes exceed every type. The reference's cells lack genes that
        are rarer than `resolution` by chance."""
        folds = self.at_least(2) / types.max(axis=0).clip(resolution)
        return np.log(np.sort(folds, axis=1)[:, -3:].clip(0.1)).mean(axis=1)

    def foreign_genes(self, types: np.ndarray, bulk: np.ndarray, resolution: float) -> np.ndarray:
        """Its RNA that is far above every type's, summed as roots. Another assay or a patient's state gives a few
        such genes, and a missing type many."""
        usual = np.maximum(_FOREIGN_FOLD * types.max(axis=0).clip(resolution), _RICH_FOLD * bulk)
        return np.sqrt((self.at_least(2) - usual).clip(0)).sum(axis=1)

    def claim(self, types: np.ndarray, bulk: np.ndarray, resolution: float) -> np.ndarray:
        """The mean log fold by which the genes that mark it in the tissue also mark one type in the reference, as a
        subtype's do. Both folds are taken within one assay, so how well each detects a gene does not matter."""
        least = np.maximum(self.at_least(1), bulk + 1e-12)
        folds = np.log((types + resolution) / (types.mean(axis=0) + resolution)).clip(-1)
        return (shares_of(least * np.log(least / (bulk + 1e-12))) @ folds.T).max(axis=1)

    def refuted(self, mimics: np.ndarray, types: np.ndarray, bulk: np.ndarray) -> np.ndarray:
        """Profiles x types: from 0 where a type's markers are there as in the mimic, to 1 where they are absent."""
        ratios = (self.shares + self.slack) / (mimics + self.slack)
        levels = np.column_stack([_marker_level(ratios, own) for own in _markers(types, bulk)])
        return 1 - np.minimum(levels / _MARKERS_OF_A_STATE, 1) ** 2

    def _squares(self, mimics: np.ndarray) -> np.ndarray:
        return (np.log1p(_DEPTH * self.shares) - np.log1p(_DEPTH * mimics)) ** 2 + 1e-12


def _marker_weights(types: np.ndarray) -> np.ndarray:
    ranges = np.ptp(np.log1p(types * types.shape[1]), axis=0) ** 2 + 1e-9
    return ranges / (ranges + _TELLING_RANGE)


def _markers(types: np.ndarray, bulk: np.ndarray) -> list[np.ndarray]:
    """Against the two types that have most of a gene, so that a type with one close relative still has markers."""
    shares = types + 2e-5
    highest = np.sort(shares, axis=0)[-3:]
    rivals = (highest.sum(axis=0) - np.maximum(shares, highest[0])) / max(len(highest) - 1, 1) + 1e-12
    scores = np.log(shares / rivals).clip(0, 3) * (shares * bulk) ** 0.15 * (shares > 1.5 * rivals)
    return [np.argsort(-score, kind="stable")[: min(_MARKERS, np.count_nonzero(score))] for score in scores]


def _marker_level(ratios: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """A type with too few markers cannot be refuted."""
    return np.minimum(ratios[:, markers], 1).mean(axis=1) if len(markers) >= _LEAST_MARKERS else np.ones(len(ratios))
