"""Give each spot the commonest label of the most similar labelled spots."""

import numpy as np

from spotatlas.core.threads import in_threads

_VOTERS = 5
_ROWS_IN_CACHE, _ROWS_OF_A_TASK = 16, 4800


def by_nearest(known: np.ndarray, labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """As scikit-learn's KNeighborsClassifier, in single precision, which takes a quarter of the time."""
    centre = known.mean(axis=0)  # about which the distances lose least to rounding
    centred = known - centre
    # With a 1 after a point, this gives minus half its squared distance, but for a constant.
    scorer = np.ascontiguousarray(np.vstack([centred.T, -(centred**2).sum(axis=1) / 2]), np.float32)

    def vote(start: int) -> np.ndarray:
        own = np.pad(points[start : start + _ROWS_OF_A_TASK] - centre, [(0, 0), (0, 1)], constant_values=1)
        voters = np.empty((_VOTERS, len(own)), np.intp)
        room = np.empty((_ROWS_IN_CACHE, len(known)), np.float32)
        for first in range(0, len(own), _ROWS_IN_CACHE):
            part = own[first : first + _ROWS_IN_CACHE].astype(np.float32)
            scores = np.matmul(part, scorer, out=room[: len(part)])
            rows = np.arange(len(scores))
            for nearest in voters[:, first : first + _ROWS_IN_CACHE]:
                nearest[:] = scores.argmax(axis=1)
                scores[rows, nearest] = -np.inf
        votes = np.sort(labels[voters], axis=0)  # so that a tie goes to the lowest label
        return votes[(votes == votes[:, None]).sum(axis=0).argmax(axis=0), np.arange(len(own))]

    return np.concatenate(list(in_threads(vote, range(0, len(points), _ROWS_OF_A_TASK))))
