"""What is known of all rows seen so far, so that a chunk is scaled and weighed as part of them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...data.scaling import Moments, Scaler
from ...data.survey import Columns, Survey, is_narrow, measure, survey
from ...state.checkpoint import Checkpoint
from ...training.calibration import calm
from .data import Rows, join
from .slips import Slips
from .units import Units
from .weights import from_raw, to_raw

NEAR, FAR = 0.2, 1.0
"""Errors of a scaler's centre or scale, in deviations."""
SURPRISE = 3
"""How many times a column's scale a chunk may lie from its centre, without a close look."""
GROWTH = 1.02
"""The factor by which rows without a surprise must raise the total weight, to move a scaler."""
WINDOW = 64
"""Enough rows to tell a stray from the rest. A smaller chunk is judged with those before it."""
JUMP = 2
"""How many times farther out than before an input must reach, to raise an alarm."""
CAUTIOUS_STEPS = 50
"""The steps after an alarm in which a regressor's input goes from its plain scale to its bulk's."""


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
    wild_rows: np.ndarray = np.arange(0)
    """The rows of the last call that were left out of training."""
    alarms: np.ndarray | int = 0
    """For each input of a stream, the step at which it last had much farther values than before."""
    input_slips: Slips = Slips()
    target_slips: Slips = Slips()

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

    def add_chunk(self, rows: Rows, checkpoint: Checkpoint, adam: bool) -> tuple["Tally", Rows]:
        """Count a chunk in by the policy of `survey`. Return it without the rows to leave out."""
        output, count = checkpoint.net.output, len(rows.y)
        window = self._window_with(rows) if count < WINDOW else None
        tally = self._replace(window=window, wild_rows=np.arange(0))
        complete = window is not None and len(window.y) == self.rows + count
        if checkpoint.x_scaler is not None and not complete:
            plain = measure(rows.x, rows.y, rows.shares(), output)
            if not self._is_surprised(plain, checkpoint):
                return tally.add(rows, plain, whole=False), rows
        tally, found = tally._survey(window or rows, output, adam)
        before = len(window.y) - count if window else 0
        tally = tally._replace(wild_rows=found.wild[found.wild >= before] - before)
        rows = rows.without(found.left_out - before)
        if not rows.total:
            return tally, rows
        jumped = found.columns.boost > JUMP * (self.columns.boost if self.columns else 1)
        tally = tally._replace(compared=0.0, alarms=np.where(jumped, checkpoint.steps, self.alarms))
        if complete:  # nothing has been seen but the window, so what was known of it is void
            tally = tally._replace(columns=None)
        return tally.add(rows, found.columns, whole=False), rows

    def scalers(self, checkpoint: Checkpoint, narrow: bool) -> tuple[Scaler, Scaler | None]:
        assert self.columns is not None
        y = self.columns.y_scaler(checkpoint.net.output)
        centre, scale = self.units.inputs(self.columns.x_scaler(narrow))
        return Scaler(centre, scale * self._caution(checkpoint)), y and self.units.targets(y)

    def _caution(self, checkpoint: Checkpoint) -> np.ndarray | float:
        """Factors for the inputs' scales, while a stream learns to bear their far values.

        A stream may end at any time, and at the bulk's scale those would first give wild outputs.
        """
        columns = self.columns
        if self.settled or not (columns and columns.y and isinstance(columns.boost, np.ndarray)):
            return 1.0
        return columns.boost ** np.clip(1 - (checkpoint.steps - self.alarms) / CAUTIOUS_STEPS, 0, 1)

    def _survey(self, rows: Rows, output: str, adam: bool) -> tuple["Tally", Survey]:
        """Survey a part of a stream, in the light of the strays that it has had so far."""
        recurring = self.input_slips.recur, self.target_slips.recur
        found = survey(rows.x, rows.y, rows.shares(), output, adam, recurring=recurring)
        if found.columns.y is None or not len(found.wild):
            return self, found
        x, seen = found.columns.x_scaler(is_narrow(rows.x)), self.rows + rows.size
        inputs = self.input_slips.add(rows.take(found.stray_inputs), seen, x)
        targets = self.target_slips.add(rows.take(found.stray_targets), seen)
        tally = self._replace(input_slips=inputs, target_slips=targets)
        if (inputs.recur, targets.recur) != recurring:
            return tally._survey(rows, output, adam)
        return tally, found

    def _window_with(self, chunk: Rows) -> Rows:
        if self.window is None:
            return chunk.copy_to_host()
        return join(self.window.last(WINDOW), chunk.copy_to_host())

    def _is_surprised(self, chunk: Columns, checkpoint: Checkpoint) -> bool:
        assert checkpoint.x_scaler is not None
        (centre, scale), y = checkpoint.x_scaler, self.columns and self.columns.y
        if y and chunk.y and _is_far(chunk.y, *y):
            return True
        return _is_far(chunk.x, centre, scale / self._caution(checkpoint))


def count_in(
    model: Any, before: Tally, rows: Rows, checkpoint: Checkpoint, fresh: bool, stream: bool
) -> tuple[Tally, Rows, Checkpoint]:
    """Add `rows` to the tally, leave out those that would wreck training, and scale to suit."""
    scaled = model.standardize if fresh else checkpoint.x_scaler is not None
    adam = model.solver == "adam"
    if not scaled:
        tally = before.add(rows, None, whole=not stream)
    elif stream:
        tally, rows = before.add_chunk(rows, checkpoint, adam)
    else:
        found = survey(rows.x, rows.y, rows.shares(), checkpoint.net.output, adam, fresh)
        rows = rows.without(found.left_out)
        tally = before.add(rows, found.columns, whole=True)
        tally = tally._replace(window=None, compared=0.0, wild_rows=found.wild)
    tally = tally if stream else tally._replace(settled=True)
    if scaled and (columns := tally.columns) and rows.total and tally.is_due:
        narrow = is_narrow(rows.x)
        if fresh:
            x = columns.x_scaler(narrow)
            tally = tally._replace(
                units=Units.choose(model, checkpoint, columns, x, rows.size, stream)
            )
        checkpoint = _rescale(checkpoint, before, tally, narrow)
        if fresh and not (stream and columns.y):
            checkpoint = calm(checkpoint, columns.boost)
        checkpoint = tally.units.start(checkpoint) if fresh else checkpoint
        tally = tally._replace(compared=tally.weight)
    return tally, rows, checkpoint


def _rescale(checkpoint: Checkpoint, before: Tally, after: Tally, narrow: bool) -> Checkpoint:
    """`checkpoint` with scalers that suit `after`. `narrow` says whether the inputs are float32.

    Weights that a stream is still forming stay as they are, and the scalers are dragged along
    under them: to keep their function would be to keep the accident of the first chunk. Settled
    weights are rewritten to compute the same function, and only if a scaler is far off.
    """
    x, y = after.scalers(checkpoint, narrow)
    if checkpoint.x_scaler is None or before.columns is None:
        return replace(checkpoint, x_scaler=x, y_scaler=y)
    pairs = [
        (checkpoint.x_scaler, x),
        *([(checkpoint.y_scaler, y)] if checkpoint.y_scaler and y else []),
    ]
    if not any(_is_off(*pair, FAR if after.settled else NEAR).any() for pair in pairs):
        return checkpoint
    if not after.settled:
        assert after.columns is not None
        x, *rest = (_drag(*pair) for pair in pairs)
        if y:  # but a regressor's far inputs are not magnified under its weights
            gains = np.maximum(checkpoint.x_scaler.scale / x.scale, 1)
            checkpoint = calm(checkpoint, np.where(after.columns.boost > 1, gains, 1))
        return replace(checkpoint, x_scaler=x, y_scaler=rest[0] if rest else None)
    if not after.edited:
        assert checkpoint.x_scaler is not None
        centre, scale = checkpoint.x_scaler
        untrained = before.columns.x.deviation <= 1e-6 * scale  # a constant's weights are random
        checkpoint = replace(
            checkpoint, x_scaler=Scaler(centre, np.where(untrained, x.scale, scale))
        )
    layers, checkpoint = to_raw(checkpoint), replace(checkpoint, x_scaler=x, y_scaler=y)
    return checkpoint.with_layers(from_raw(checkpoint, layers))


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
