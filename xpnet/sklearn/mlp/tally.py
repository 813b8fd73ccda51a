"""What is known of all rows seen so far, so that a chunk is scaled and weighed as part of them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...data.scaling import Moments, Scaler
from ...data.survey import Columns, is_narrow, measure, survey
from ...state.checkpoint import Checkpoint
from .data import Rows, join
from .units import Units
from .weights import from_raw, to_raw, with_layers

NEAR, FAR = 0.2, 1.0
"""Errors of a scaler's centre or scale, in deviations."""
SURPRISE = 3
"""How many times a column's scale a chunk may lie from its centre, without a close look."""
GROWTH = 1.02
"""The factor by which rows without a surprise must raise the total weight, to move a scaler."""
WINDOW = 64
"""Enough rows to tell a stray from the rest. A smaller chunk is judged with those before it."""


class Tally(NamedTuple):
    """Totals over the training rows of all calls since the weights were random."""

    rows: int = 0
    weight: float = 0.0
    columns: Columns | None = None
    settled: bool = False
    """Whether the weights came from `fit` or from the user, so that their meaning must be kept."""
    edited: bool = False
    """Whether the user has ever changed them."""
    units: Units = Units()
    compared: float = 0.0
    """The total weight when the scalers were last compared with `columns`, or 0 if that is due."""
    window: Rows | None = None
    """The last rows of a stream of small chunks."""

    @property
    def mean_weight(self) -> float:
        return self.weight / self.rows

    @property
    def is_due(self) -> bool:
        """Whether the scalers may have fallen behind."""
        return self.weight > GROWTH * self.compared

    def add(self, rows: Rows, columns: Columns | None, whole: bool) -> "Tally":
        """Count some rows in. A `whole` data set has weights in a unit of its own."""
        count, weight = rows.size, rows.total
        total = weight + (self.rows * weight / count if whole else self.weight)
        if self.columns and columns:
            columns = self.columns.merge(columns, weight / total)
        return self._replace(rows=self.rows + count, weight=total, columns=columns)

    def add_chunk(self, rows: Rows, point: Checkpoint, adam: bool) -> tuple["Tally", Rows]:
        """Count a chunk in by the policy of `survey`. Return it without the rows to leave out."""
        output, count = point.net.output, len(rows.y)
        window = self._window_with(rows) if count < WINDOW else None
        tally = self._replace(window=window)
        complete = window is not None and len(window.y) == self.rows + count
        if point.x_scaler is not None and not complete:
            plain = measure(rows.x, rows.y, rows.shares(), output)
            if not self._is_surprised(plain, point.x_scaler):
                return tally.add(rows, plain, whole=False), rows
        if window is None:
            columns, left_out = survey(rows.x, rows.y, rows.shares(), output, adam)
        else:
            columns, left_out = survey(window.x, window.y, window.shares(), output, adam)
            left_out = left_out - (len(window.y) - count)
        rows = rows.without(left_out)
        if not rows.total:
            return tally, rows
        tally = tally._replace(compared=0.0)
        if complete:  # nothing has been seen but the window, so what was known of it is void
            tally = tally._replace(columns=None)
        return tally.add(rows, columns, whole=False), rows

    def scalers(self, point: Checkpoint, narrow: bool) -> tuple[Scaler, Scaler | None]:
        assert self.columns is not None
        y = self.columns.y_scaler(point.net.output)
        return self.units.inputs(self.columns.x_scaler(narrow)), y and self.units.targets(y)

    def _window_with(self, chunk: Rows) -> Rows:
        if self.window is None:
            return chunk.copy_to_host()
        return join(self.window.last(WINDOW), chunk.copy_to_host())

    def _is_surprised(self, chunk: Columns, x: Scaler) -> bool:
        y = self.columns and self.columns.y
        return _is_far(chunk.x, *x) or bool(y and chunk.y and _is_far(chunk.y, *y))


def count_in(
    model: Any, before: Tally, rows: Rows, point: Checkpoint, fresh: bool, stream: bool
) -> tuple[Tally, Rows, Checkpoint]:
    """Add `rows` to the tally, leave out those that would wreck training, and scale to suit."""
    scaled, adam = (
        model.standardize if fresh else point.x_scaler is not None,
        model.solver == "adam",
    )
    if not scaled:
        tally = before.add(rows, None, whole=not stream)
    elif stream:
        tally, rows = before.add_chunk(rows, point, adam)
    else:
        found = survey(rows.x, rows.y, rows.shares(), point.net.output, adam)
        rows = rows.without(found.left_out)
        tally = before.add(rows, found.columns, whole=True)._replace(window=None, compared=0.0)
    if scaled and (columns := tally.columns) and rows.total and tally.is_due:
        narrow = is_narrow(rows.x)
        if fresh:
            x = columns.x_scaler(narrow)
            tally = tally._replace(units=Units.choose(model, point, columns, x, rows.size, stream))
        point = _rescale(point, before, tally, narrow)
        point = tally.units.start(point, columns.boost) if fresh else point
        tally = tally._replace(compared=tally.weight)
    return tally if stream else tally._replace(settled=True), rows, point


def _rescale(point: Checkpoint, before: Tally, after: Tally, narrow: bool) -> Checkpoint:
    """`point` with scalers that suit `after`. `narrow` says whether the inputs are float32.

    Weights that a stream is still forming stay as they are, and the scalers are dragged along
    under them: to keep their function would be to keep the accident of the first chunk. Settled
    weights are rewritten to compute the same function, and only if a scaler is far off.
    """
    x, y = after.scalers(point, narrow)
    if point.x_scaler is None or before.columns is None:
        return replace(point, x_scaler=x, y_scaler=y)
    pairs = [(point.x_scaler, x), *([(point.y_scaler, y)] if point.y_scaler and y else [])]
    if not any(_is_off(*pair, FAR if after.settled else NEAR).any() for pair in pairs):
        return point
    if not after.settled:
        x, *rest = (_drag(*pair) for pair in pairs)
        return replace(point, x_scaler=x, y_scaler=rest[0] if rest else None)
    if not after.edited:
        centre, scale = point.x_scaler
        untrained = before.columns.x.deviation <= 1e-6 * scale  # a constant's weights are random
        point = replace(point, x_scaler=Scaler(centre, np.where(untrained, x.scale, scale)))
    layers, point = to_raw(point), replace(point, x_scaler=x, y_scaler=y)
    return with_layers(point, from_raw(point, layers))


def _is_far(chunk: Moments, centre: np.ndarray, scale: np.ndarray) -> bool:
    return bool((np.hypot(chunk.mean - centre, chunk.deviation) > SURPRISE * scale).any())


def _is_off(used: Scaler, right: Scaler, error: float) -> np.ndarray:
    gap = np.maximum(abs(used.centre - right.centre), abs(used.scale - right.scale))
    return gap > error * np.minimum(used.scale, right.scale)


def _drag(used: Scaler, right: Scaler) -> Scaler:
    """Move each column just enough to be near the right scaler, or if it is far, all the way."""
    room, far = NEAR / (1 + NEAR) * right.scale, _is_off(used, right, FAR)
    centre = np.clip(used.centre, right.centre - room, right.centre + room)
    scale = np.clip(used.scale, right.scale - room, right.scale + room)
    return Scaler(np.where(far, right.centre, centre), np.where(far, right.scale, scale))
