"""Stopping rules: what a trainer consults before and after each span of epochs."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ..engines.jobs import Feed, Sweep
from ..state.checkpoint import Checkpoint
from .history import History


class Run(Protocol):
    """What a rule sees of its trainer."""

    checkpoint: Checkpoint
    history: History


class StoppingRule:
    """A rule that never stops early. Others override what they need."""

    watches: Sequence[tuple[Sweep, Feed]] = ()
    """More sweeps to run after each epoch. Their totals are the last columns in `review`."""

    def span(self, run: Run, suggested: int) -> int:
        """The epochs to run before the next `review`. `suggested` depends on timing."""
        return suggested

    def review(self, run: Run, totals: np.ndarray) -> bool:
        """Look at a span of finite epochs, and return whether to stop.

        `run` is at their end, and `totals` has a row for each and a column for each sweep. A rule
        may replace `run.checkpoint`, for instance with one whose optimiser has a lower rate.
        """
        return False

    def choice(self, run: Run) -> Checkpoint | None:
        """The checkpoint to end with, if it is not the last."""
        return None


class Patience(StoppingRule):
    """Find the epoch with the lowest validation loss, or the lowest value of `measure`.

    With `patience`, stop once so many epochs have passed since that one, and end with it.
    """

    def __init__(self, patience: int | None, measure: Callable[[Run], float] | None = None) -> None:
        self.patience, self.measure = patience, measure
        self._best: Checkpoint | None = None

    def span(self, run: Run, suggested: int) -> int:
        return 1 if self.patience or self.measure else suggested

    def review(self, run: Run, totals: np.ndarray) -> bool:
        history, curve = run.history, run.history.val_loss
        if not curve:
            return False
        if self.measure:
            curve = history.monitor
            curve.append(self.measure(run))
            if math.isnan(curve[-1]):
                raise ValueError(f"monitor returned NaN after epoch {len(curve)}")
        lowest = min(range(len(curve) - len(totals), len(curve)), key=curve.__getitem__)
        if history.best_epoch is None or curve[lowest] < curve[history.best_epoch]:
            history.best_epoch = lowest
            self._best = run.checkpoint if self.patience else None
        return self.patience is not None and lowest - history.best_epoch >= self.patience

    def choice(self, run: Run) -> Checkpoint | None:
        return self._best
