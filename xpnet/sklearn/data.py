"""From arrays that scikit-learn has validated to the examples that engines read."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..checkpoint import Checkpoint
from ..devices import CPU, Device
from ..engines.sparse import SparseRows
from ..inputs import Examples
from ..tables import Table, is_plain


class Rows(NamedTuple):
    """A data set. `x` is dense and on the device, or a CSR matrix; the rest is on the host."""

    x: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    weight: np.ndarray | None = None
    """The sample weight times the class weight."""
    visited: np.ndarray | None = None
    """The rows that count, if not all do."""

    @property
    def size(self) -> int:
        return len(self.y if self.visited is None else self.visited)

    @property
    def total(self) -> float:
        """The weight of the rows that count."""
        if self.weight is None:
            return float(self.size)
        return float((self.weight if self.visited is None else self.weight[self.visited]).sum())

    def shares(self) -> np.ndarray | None:
        """A column of weights, with zero for the rows that do not count."""
        if self.visited is None:
            return None if self.weight is None else self.weight[:, None]
        shares = np.zeros((len(self.y), 1))
        shares[self.visited, 0] = 1 if self.weight is None else self.weight[self.visited]
        return shares

    def take(self, rows: np.ndarray, device: Device) -> "Rows":
        """A copy of some rows."""
        with device.active():
            x = (
                self.x[rows]
                if issparse(self.x)
                else device.xp.take(self.x, device.asarray(rows), axis=0)
            )
        sample_weight, weight = (
            w if w is None else w[rows] for w in (self.sample_weight, self.weight)
        )
        return Rows(x, self.y[rows], sample_weight, weight)

    def examples(self, point: Checkpoint, mean_weight: float) -> Examples:
        x, place = self.x, point.device.asarray
        if issparse(x):
            x = SparseRows.scaled(x, point.dtype, *(point.x_scaler or (None, None)))
        weight = self.weight
        if weight is None and mean_weight != 1:
            weight = np.ones(len(self.y))
        if weight is not None:
            weight = place((weight / mean_weight).astype(point.dtype)[:, None])
        order = None if self.visited is None else place(self.visited.astype(np.int64)[:, None])
        return Examples(x, place(self.y), weight, order)


def place_inputs(X: Any, device: Device) -> Any:
    """Put a dense matrix on the device. A sparse one stays, with its duplicates added up."""
    if not issparse(X):
        return X if device == CPU and is_plain(X) else Table(X, "X").matrix(device)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
