"""Prediction intervals: bounds that the held-out rows fell within as often as is asked.

A small network predicts three quantiles of the target, which show how hard each row is. A bound is
the blend's prediction plus a linear quantile regression of the held-out errors on four `_terms`.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

LEVELS = 0.05, 0.5, 0.95
LOW, MEDIAN, HIGH = range(3)
"""The quantiles of that network, and their places."""
HOLDOUTS = 4
"""The most holdouts that the network does without, and that so can serve to calibrate."""
MOST_ROWS = 5_000
"""The held-out rows that a model keeps a record of."""
ROWS_FOR_A_TERM = 2.5
"""A regression gets a term for so many rows that are to fall beyond its bound, and at least one."""
LEAST_REACH = 1e-4
MARGIN = 0.5
"""With few rows a reach is noisy, so this share of the mean reach is added to each."""


@dataclass(frozen=True, eq=False)
class Record:
    """Held-out rows without their inputs, in scaled units, with a column for each target."""

    quantiles: np.ndarray
    """With such columns for each of `LEVELS` in turn."""
    predicted: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    """One column."""

    def bounds(self, quantiles: np.ndarray, predicted: np.ndarray, coverage: float) -> np.ndarray:
        """Of shape (rows, 2, targets), for other rows' quantiles and predictions."""
        rows = len(self.y)
        if coverage > (rows - 1) / (rows + 1):
            raise ValueError(
                f"the {rows} held-out rows are too few to calibrate a coverage of {coverage}. Ask "
                "for less, or fit with more rows or more n_members."
            )
        bounds = np.empty((len(predicted), 2, predicted.shape[1]))
        for target in range(predicted.shape[1]):
            for place, side in enumerate((LOW, HIGH)):
                ranked, factors = _calibrate(self, target, side, coverage)
                terms = _terms(quantiles, predicted, target, side, ranked)
                bounds[:, place, target] = predicted[:, target] + terms[:, : len(factors)] @ factors
        return np.sort(bounds, axis=1)


def _terms(
    quantiles: np.ndarray, predicted: np.ndarray, target: int, side: int, ranked: np.ndarray
) -> np.ndarray:
    """The quantile's reach from the median; 1; the reach tilted by whether the prediction is low
    or high among the `ranked` ones; and the median's distance from the prediction."""
    own, values = quantiles[:, target :: predicted.shape[1]], predicted[:, target]
    reach = np.maximum(np.abs(own[:, side] - own[:, MEDIAN]), LEAST_REACH)
    tilt = (4 * np.searchsorted(ranked, values) / len(ranked) - 2).clip(-1, 1)
    return np.column_stack([reach, np.ones_like(reach), reach * tilt, own[:, MEDIAN] - values])


@functools.lru_cache(256)
def _calibrate(
    record: Record, target: int, side: int, coverage: float
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out predictions in order, and the factors of as many terms as the rows can bear."""
    ranked, weight = np.sort(record.predicted[:, target]), record.weight[:, 0]
    rows, tail = weight.sum() ** 2 / (weight @ weight), (1 - coverage) / 2
    terms = _terms(record.quantiles, record.predicted, target, side, ranked)
    count = min(max(1, int(tail * rows / ROWS_FOR_A_TERM)), terms.shape[1])
    # The fit passes through a row for each term, and about half of those would have been beyond.
    tail = max(tail - (0.5 - tail) * count / rows, 0.1 / rows)
    errors = (record.y - record.predicted)[:, target]
    level = tail if side == LOW else 1 - tail
    weight = weight / weight.mean()
    if count > 1:
        return ranked, quantile_regression(terms[:, :count], errors, weight, level)
    # Without the constant term, a regression would count rows by their reach, and cover too few.
    margin = MARGIN * terms[:, 0].mean()
    ratios = errors / (terms[:, 0] + margin)
    return ranked, quantile_regression(terms[:, 1:2], ratios, weight, level) * [1, margin]


def quantile_regression(
    terms: np.ndarray, y: np.ndarray, weight: np.ndarray, level: float
) -> np.ndarray:
    """The factors with the least pinball loss.

    They are the multipliers of the dual linear program, which has only a constraint for each term,
    and is far quicker than the one that scikit-learn solves.
    """
    limits = np.outer(weight, [level - 1, level])
    return -linprog(-y, A_eq=terms.T, b_eq=np.zeros(terms.shape[1]), bounds=limits).eqlin.marginals
