"""From arrays that scikit-learn has validated to the examples that engines read."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from ...data.examples import Examples, arrange
from ...data.survey import take_rows
from ...data.tables import Table, is_plain
from ...devices import CPU, Device
from ...engines.sparse import SparseRows
from ...state.checkpoint import Checkpoint


class Rows(NamedTuple):
    """A data set before it is scaled and weighed, which `examples` does.

    It is on the host, except that a dense `x` that came from a device stays on the model's device.
    """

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

    def without(self, rows: np.ndarray) -> "Rows":
        """The same data set, in which `rows` no longer count."""
        if not len(rows):
            return self
        visited = np.arange(len(self.y)) if self.visited is None else self.visited
        return self._replace(visited=visited[~np.isin(visited, rows)])

    def take(self, rows: np.ndarray) -> "Rows":
        """A copy of some rows, on the host."""
        x = take_rows(self.x, rows)
        sample_weight, weight = (
            w if w is None else w[rows] for w in (self.sample_weight, self.weight)
        )
        return Rows(x, self.y[rows], sample_weight, weight)

    def last(self, count: int) -> "Rows":
        """The last rows of a data set that is on the host."""
        weight = None if self.weight is None else self.weight[-count:]
        return Rows(self.x[-count:], self.y[-count:], None, weight)

    def copy_to_host(self) -> "Rows":
        """A copy of the rows that count."""
        return self.take(np.arange(self.size) if self.visited is None else self.visited)

    def examples(self, checkpoint: Checkpoint, mean_weight: float) -> Examples:
        """The rows as an engine reads them, with their weights relative to `mean_weight`."""
        x, weight, device, dtype = self.x, self.weight, checkpoint.device, checkpoint.dtype
        if issparse(x):
            x = SparseRows.scaled(x, dtype, *(checkpoint.x_scaler or (None, None)))
        else:
            x = device.asarray(x)
        if weight is None and mean_weight != 1:
            weight = np.ones(len(self.y))
        return arrange(x, self.y, weight, mean_weight, self.visited, device, dtype)


def join(first: Rows, second: Rows) -> Rows:
    """Two data sets on the host, end to end. All of their rows must count."""
    if issparse(first.x) or issparse(second.x):
        x = vstack([csr_array(first.x), csr_array(second.x)], "csr")
    else:
        x = np.concatenate([first.x, second.x])
    weight = None
    if first.weight is not None or second.weight is not None:
        parts = (np.ones(r.size) if r.weight is None else r.weight for r in (first, second))
        weight = np.concatenate(list(parts))
    return Rows(x, np.concatenate([first.y, second.y]), None, weight)


def place_inputs(X: Any, device: Device) -> Any:
    """`X` as engines read it. A sparse one has its duplicate entries added up.

    Data on the host stays there for now, since measuring it on a card would compile kernels.
    """
    if is_plain(X):
        return X
    if not issparse(X):
        table = Table(X, "X")
        return table.matrix(CPU if table.origin == CPU else device)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
