"""Stopping rules: what a trainer consults before and after each span of epochs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..engines.jobs import Feed, Sweep
from ..state.checkpoint import Checkpoint
from .history import History


class Run(Protocol):
    """What a rule sees of its trainer."""

    checkpoint: Checkpoint
    history: History


@dataclass
class Progress:
    """The lowest value of a curve so far, and the epochs since it last fell."""

    best: float = math.inf
    stalls: int = 0

    def add(self, value: float, tol: float | None = None) -> None:
        """Count an epoch in. It is a stall unless it beats the best, or with `tol` by that much."""
        fell = value < self.best if tol is None else value <= self.best - tol
        self.best, self.stalls = min(self.best, value), 0 if fell else self.stalls + 1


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

    def on_divergence(self, run: Run) -> None:
        """A span was not finite. Unless this raises, the trainer finds its last good epoch."""

    def choice(self, run: Run) -> Checkpoint | None:
        """The checkpoint to end with, if it is not the last."""
        return None


class Patience(StoppingRule):
    """Find the epoch with the lowest validation loss, or the lowest value of `measure`.

    With `patience`, stop once so many epochs have passed since that one, and end with it.
    """

    def __init__(self, patience: int | None, measure: Callable[[Run], float] | None = None) -> None:
        self.patience, self.measure = patience, measure
        self._progress = Progress()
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
        for epoch in range(len(curve) - len(totals), len(curve)):
            self._progress.add(curve[epoch])
            if history.best_epoch is None or not self._progress.stalls:
                history.best_epoch, self._progress.stalls = epoch, 0
                self._best = run.checkpoint if self.patience else None
        return self.patience is not None and self._progress.stalls >= self.patience

    def choice(self, run: Run) -> Checkpoint | None:
        return self._best
