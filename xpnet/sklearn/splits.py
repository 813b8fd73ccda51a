"""Setting rows aside for validation."""

import math

import numpy as np


def stratified(
    codes: np.ndarray, fraction: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to train on and to hold out, with about `fraction` of each class held out.

    Unlike scikit-learn's split it takes any number of classes, however rare: each keeps at least
    one row to train on.
    """
    rows = rng.permutation(len(codes))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    spare = np.flatnonzero(codes[rows[1:]] == codes[rows[:-1]]) + 1
    count = min(math.ceil(fraction * len(codes)), len(spare))
    held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(np.intp)]
    return rng.permutation(np.delete(rows, held)), rows[held]
