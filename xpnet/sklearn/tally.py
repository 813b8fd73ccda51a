"""What is known of all rows seen so far, so that a chunk is scaled and weighed as part of them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..checkpoint import Checkpoint
from ..devices import to_host
from ..model.outputs import QUANTITIES
from ..scaling import RARE, Moments, Scaler, moments, nonzero_share
from .data import Rows
from .weights import from_raw, to_raw, with_layers

NEAR, FAR = 0.2, 1.0
"""Errors of a scaler's centre or scale, in deviations."""
MANY_ROWS = 1000
"""Enough to know a column's usual spread."""
STRAY = 10
"""Deviations from the mean beyond which a value is unlike those."""


class Columns(NamedTuple):
    """What the scalers are made from. Of the targets, only amounts are scaled."""

    x: Moments
    nonzero: np.ndarray
    y: Moments | None

    @classmethod
    def measure(cls, rows: Rows, point: Checkpoint) -> "Columns":
        shares = rows.shares()
        placed = None if shares is None else point.device.asarray(shares)
        y = moments(rows.y, shares, "y") if point.net.output in QUANTITIES else None
        return cls(moments(rows.x, placed, "X"), nonzero_share(rows.x, placed), y)

    def merge(self, other: "Columns", share: float) -> "Columns":
        nonzero = self.nonzero + share * (other.nonzero - self.nonzero)
        y = self.y and other.y and self.y.merge(other.y, share)
        return Columns(self.x.merge(other.x, share), nonzero, y)

    def temper(self, later: "Columns", chunk: Rows) -> "Columns":
        """`later`, with little weight for outliers, at whose scale the other rows would vanish."""
        y = self.y and later.y and _temper(self.y, later.y, chunk.y)
        return Columns(_temper(self.x, later.x, chunk.x, self.nonzero > RARE), later.nonzero, y)

    def scalers(self, point: Checkpoint) -> tuple[Scaler, Scaler | None]:
        """Counts cannot be centred, so they are divided by their mean."""
        x = self.x.for_inputs(self.nonzero, narrow=point.dtype == "float32")
        if self.y and point.net.output == "poisson":
            return x, Scaler(np.zeros_like(self.y.mean), np.where(self.y.mean > 0, self.y.mean, 1))
        return x, self.y and self.y.for_targets()


class Tally(NamedTuple):
    """Totals over the training rows of all calls since the weights were random."""

    rows: int = 0
    weight: float = 0.0
    columns: Columns | None = None
    settled: bool = False
    """Whether the weights came from `fit` or from the user, so that their meaning must be kept."""
    edited: bool = False
    """Whether the user has ever changed them."""

    @property
    def mean_weight(self) -> float:
        return self.weight / self.rows

    def add(self, rows: int, weight: float, columns: Columns | None, whole: bool) -> "Tally":
        """Count some rows in. A `whole` data set has weights in a unit of its own."""
        total = weight + (self.rows * weight / rows if whole else self.weight)
        if self.columns and columns:
            columns = self.columns.merge(columns, weight / total)
        return Tally(self.rows + rows, total, columns, self.settled, self.edited)


def rescale(
    point: Checkpoint, before: Tally, after: Tally, chunk: Rows | None
) -> tuple[Checkpoint, Tally]:
    """`point` with scalers that suit `after`, and `after` without the outliers of a `chunk`.

    Weights that a stream is still forming stay as they are, and the scalers are dragged along
    under them: to keep their function would be to keep the accident of the first chunk. Settled
    weights are rewritten to compute the same function, and only if a scaler is far off.
    """
    assert after.columns is not None
    x, y = after.columns.scalers(point)
    if point.x_scaler is None or before.columns is None:
        return replace(point, x_scaler=x, y_scaler=y), after
    pairs = [(point.x_scaler, x), *([(point.y_scaler, y)] if point.y_scaler and y else [])]
    if not any(_is_off(*pair, FAR if after.settled else NEAR).any() for pair in pairs):
        return point, after
    if chunk and before.rows >= MANY_ROWS:
        after = after._replace(columns=before.columns.temper(after.columns, chunk))
        return rescale(point, before, after, None)
    if not after.settled:
        x, *rest = (_drag(*pair) for pair in pairs)
        return replace(point, x_scaler=x, y_scaler=rest[0] if rest else None), after
    if not after.edited:
        centre, scale = point.x_scaler
        untrained = before.columns.x.deviation <= 1e-6 * scale  # a constant's weights are random
        point = replace(point, x_scaler=Scaler(centre, np.where(untrained, x.scale, scale)))
    layers, point = to_raw(point), replace(point, x_scaler=x, y_scaler=y)
    return with_layers(point, from_raw(point, layers)), after


def _is_off(used: Scaler, right: Scaler, error: float) -> np.ndarray:
    gap = np.maximum(abs(used.centre - right.centre), abs(used.scale - right.scale))
    return gap > error * np.minimum(used.scale, right.scale)


def _drag(used: Scaler, right: Scaler) -> Scaler:
    """Move each column just enough to be near the right scaler, or if it is far, all the way."""
    room, far = NEAR / (1 + NEAR) * right.scale, _is_off(used, right, FAR)
    centre = np.clip(used.centre, right.centre - room, right.centre + room)
    scale = np.clip(used.scale, right.scale - room, right.scale + room)
    return Scaler(np.where(far, right.centre, centre), np.where(far, right.scale, scale))


def _temper(old: Moments, new: Moments, chunk: Any, common: np.ndarray | bool = True) -> Moments:
    """Let a deviation grow only a little where a row or two of `chunk` would triple it."""
    wild = common & (new.deviation > 3 * old.deviation) & (old.deviation > 0)
    if not wild.any():
        return new
    values = chunk[:, wild[0]].toarray() if issparse(chunk) else to_host(chunk)[:, wild[0]]
    strays = np.sum(abs(values - old.mean[wild]) > STRAY * old.deviation[wild], axis=0)
    wild[wild] = (strays > 0) & (strays <= 1 + len(values) // 100)
    return Moments(*np.where(wild, (old.mean, (1 + NEAR) * old.deviation), new))
