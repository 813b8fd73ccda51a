"""Whether the strays of a regression's stream are accidents, which no one chunk can tell."""

import zlib
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...data.outliers import MOST_SLIPS, RARE_STRAYS
from ...data.scaling import Scaler
from .data import Rows

CODE_SHARE = 0.0005
"""The share of a long stream beyond which a stray input that repeats is a code, and will recur."""


class Slips(NamedTuple):
    """The rows that a stream has left out, for their inputs or for their targets."""

    digests: np.ndarray = np.arange(0)
    """A checksum of each row, by which a second pass over it is known."""
    strays: np.ndarray = np.zeros(0)
    """Each row's farthest input, if that is why it was left out."""
    recur: bool = False
    """Whether they have become too many for accidents. From then on such rows are trained on."""

    def add(self, rows: Rows, seen: int, x: Scaler | None = None) -> "Slips":
        """Count in `rows`, after `seen` in all. Give `x` if their inputs are stray under it."""
        if self.recur or not rows.size:
            return self
        inputs = rows.x.toarray() if issparse(rows.x) else rows.x
        digests = np.array([zlib.crc32(row.tobytes()) for row in np.hstack([inputs, rows.y])])
        new, strays = ~np.isin(digests, self.digests), self.strays
        if x is not None:
            columns = np.abs((inputs[new] - x.centre) / x.scale).argmax(axis=1)
            strays = np.append(strays, inputs[new, columns])
        digests, repeats = (
            np.append(self.digests, digests[new]),
            len(strays) - len(np.unique(strays)),
        )
        spare = MOST_SLIPS if x is None else 1  # a wild target that is kept costs far more
        if len(digests) > spare + RARE_STRAYS * seen or repeats > CODE_SHARE * seen:
            return Slips(recur=True)
        return Slips(digests, strays)
