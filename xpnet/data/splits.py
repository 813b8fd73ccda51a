"""Setting rows aside for validation."""

import math
from collections.abc import Callable

import numpy as np


def stratified(
    classes: np.ndarray,
    share: float,
    rng: np.random.RandomState | np.random.Generator,
    rounding: Callable[[float], int] = math.ceil,
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to train on and to hold out, with about `share` of each class held out.

    Unlike scikit-learn's split it takes any number of classes, however rare: each keeps at least
    one row to train on.
    """
    rows = rng.permutation(len(classes))
    rows = rows[np.argsort(classes[rows], kind="stable")]
    # The places of all rows but the first of each class. Those held out are evenly spaced.
    spare = np.flatnonzero(classes[rows[1:]] == classes[rows[:-1]]) + 1
    count = min(rounding(share * len(classes)), len(spare))
    held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(np.intp)]
    return rng.permutation(np.delete(rows, held)), rows[held]
