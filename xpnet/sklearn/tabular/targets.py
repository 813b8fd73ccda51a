"""Checking a tabular target, and finding its wild values."""

import re
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_array

from .reading.levels import spelling


class Evidence(NamedTuple):
    """What it takes for a value to count as wild."""

    gap: float
    """It is so many times as far from the median as the next value."""
    surprise: float
    """The tail leaves such a gap with a chance of exp(-surprise) at most."""


SLIP, STAND_IN = Evidence(4, 10), Evidence(2, 4)
"""For any value, and for one such as -999, which is suspect to begin with."""
MOST_SLIPS, SLIP_SHARE, STAND_IN_SHARE = 5, 0.005, 0.1
"""How many rows can be wild. More are a real part of the target."""
TAIL = 20
"""The values next below a gap, which show how heavy the tail is."""
HARM = 0.25
"""Values are kept unless they add this share to the others' variance."""

_NINES = re.compile(r"-?9{2,}(\.9+)?")


def check_labels(y: np.ndarray) -> np.ndarray:
    """Refuse what is not a class, or for several columns not 0 or 1."""
    if y.ndim == 2:
        if y.dtype.kind not in "biuf" or not np.isin(y, (0, 1)).all():
            raise ValueError(
                "Unknown label type: a y with several columns must hold only 0 and 1. For several "
                "targets with classes, use sklearn.multioutput.MultiOutputClassifier."
            )
        return y
    if y.dtype == object:
        labels = set(y)
        if blank := [label for label in labels if spelling(label) == ""]:
            row = y.tolist().index(blank[0])
            raise ValueError(f"y has a missing label at row {row}; fill it or drop its row")
        if all(are_text := [isinstance(label, str) for label in labels]):
            return y
        if any(are_text):
            raise ValueError("y mixes text with other labels; convert them all to text")
    y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    if y.dtype.kind == "f" and (y % 1).any():
        raise ValueError("Unknown label type: y is continuous, so use TabularRegressor")
    return y


def check_values(y: np.ndarray, name: str) -> np.ndarray:
    """Quantities as columns of finite float64."""
    if y.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations; convert them to numbers, such as days")
    try:
        values = y.astype(np.float64) if y.dtype.kind in "OSU" else y
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a number in every row: {error}") from None
    return check_array(values.reshape(len(y), -1), dtype=np.float64, input_name=name)


def wild(values: np.ndarray) -> np.ndarray:
    """Which values are slips or stand-ins that would take over the squared error.

    They lie beyond a gap that the tail below them does not explain, and are either very few or
    all nines. A heavy tail has no such gap, so its large values count in full.
    """
    distances = np.abs(values - np.median(values))
    most_slips = min(MOST_SLIPS, max(1, int(SLIP_SHARE * len(values))))
    most = max(most_slips, int(STAND_IN_SHARE * len(values)))
    far = np.sort(distances[distances > 0])[::-1][: most + TAIL + 1]
    steps = -np.diff(np.log(far))
    found = np.zeros(len(values), bool)
    for last in np.flatnonzero(steps[:-TAIL] > np.log(STAND_IN.gap))[::-1]:
        beyond = distances >= far[last]
        squares = np.minimum(distances / far[last], 1e100) ** 2
        if squares[beyond].sum() < HARM * squares[~beyond].sum():
            continue
        # In a tail that falls as a power, each step times its rank is exponential, and Hill's
        # estimate from the values below the gap is the mean of that.
        below = np.log(far[last + 1 : last + 2 + TAIL])
        mean, ranked = (below[:-1] - below[-1]).mean(), (last + 1) * steps[last]
        is_slip = steps[last] > np.log(SLIP.gap) and ranked > SLIP.surprise * mean
        if is_slip and last < most_slips:
            return found | beyond
        if ranked > STAND_IN.surprise * mean:
            nines = [v for v in np.unique(values[beyond]) if _NINES.fullmatch(spelling(v))]
            found |= np.isin(values, nines)
    return found
