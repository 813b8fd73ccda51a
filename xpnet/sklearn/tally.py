"""What is known of all rows seen so far, so that a chunk is scaled and weighed as part of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..checkpoint import Checkpoint
from ..model.outputs import QUANTITIES
from ..scaling import Moments, Scaler, moments
from .data import Rows
from .weights import from_raw, to_raw, with_layers

NEAR, FAR = 0.2, 1.0
"""Errors of a scaler's centre or scale, in deviations."""


class Tally(NamedTuple):
    """Totals over the training rows of all calls since the weights were random."""

    rows: int = 0
    weight: float = 0.0
    x: Moments | None = None
    y: Moments | None = None
    settled: bool = False
    """Whether the weights came from `fit` or from the user, so that their meaning must be kept."""

    @property
    def mean_weight(self) -> float:
        return self.weight / self.rows

    def add(
        self, rows: int, weight: float, x: Moments | None, y: Moments | None, whole: bool
    ) -> "Tally":
        """Count some rows in. A `whole` data set has weights in a unit of its own."""
        total = weight + (self.rows * weight / rows if whole else self.weight)
        pairs = ((self.x, x), (self.y, y))
        x, y = (old.merge(new, weight / total) if old and new else new for old, new in pairs)
        return Tally(self.rows + rows, total, x, y, self.settled)


def measure(point: Checkpoint, rows: Rows) -> tuple[Moments, Moments | None]:
    """The moments of what is scaled: the inputs, and targets that are amounts."""
    shares = rows.shares()
    x = moments(rows.x, None if shares is None else point.device.asarray(shares), "X")
    return x, moments(rows.y, shares, "y") if point.net.output in QUANTITIES else None


def rescale(point: Checkpoint, before: Tally, after: Tally) -> Checkpoint:
    """`point` with scalers that suit `after`.

    Weights that a stream is still forming stay as they are, and the scalers are dragged along
    under them: to keep their function would be to keep the accident of the first chunk. Settled
    weights are rewritten to compute the same function, and only if a scaler is far off.
    """
    assert after.x is not None
    x, y = after.x.for_inputs(narrow=point.dtype == "float32"), after.y and _targets(point, after.y)
    if point.x_scaler is None or before.x is None:
        return replace(point, x_scaler=x, y_scaler=y)
    pairs = [(point.x_scaler, x), *([(point.y_scaler, y)] if point.y_scaler and y else [])]
    if not any(_is_off(*pair, FAR if after.settled else NEAR).any() for pair in pairs):
        return point
    if not after.settled:
        x, *rest = (_drag(*pair) for pair in pairs)
        return replace(point, x_scaler=x, y_scaler=rest[0] if rest else None)
    centre, scale = point.x_scaler
    untrained = before.x.deviation <= 1e-6 * scale  # a constant column's weights are still random
    layers = to_raw(replace(point, x_scaler=Scaler(centre, np.where(untrained, x.scale, scale))))
    point = replace(point, x_scaler=x, y_scaler=y)
    return with_layers(point, from_raw(point, layers))


def _targets(point: Checkpoint, y: Moments) -> Scaler:
    """Counts cannot be centred, so they are divided by their mean."""
    if point.net.output == "poisson":
        return Scaler(np.zeros_like(y.mean), np.where(y.mean > 0, y.mean, 1))
    return y.for_targets()


def _is_off(used: Scaler, right: Scaler, error: float) -> np.ndarray:
    gap = np.maximum(abs(used.centre - right.centre), abs(used.scale - right.scale))
    return gap > error * np.minimum(used.scale, right.scale)


def _drag(used: Scaler, right: Scaler) -> Scaler:
    """Move each column just enough to be near the right scaler, or if it is far, all the way."""
    room, far = NEAR / (1 + NEAR) * right.scale, _is_off(used, right, FAR)
    centre = np.clip(used.centre, right.centre - room, right.centre + room)
    scale = np.clip(used.scale, right.scale - room, right.scale + room)
    return Scaler(np.where(far, right.centre, centre), np.where(far, right.scale, scale))
