"""What a fit chooses when the user does not: its length, its optimiser, and rows to hold out."""

import functools
from dataclasses import replace

import numpy as np

from ..data.examples import Examples
from ..devices import to_host
from ..engines.sizes import ceil_div
from ..optimizers import Adam, Optimizer
from ..schedules import Settle
from ..state.checkpoint import Checkpoint
from .options import Options

DEFAULT_OPTIMIZER = Adam()
LEAST_STEPS = 2000
"""A fit's least default length. At the default rate, far fewer steps leave even XOR unlearnt."""
FALLING_SHARE = 1 / 3
"""The share of a fit's epochs over which the rate falls, for a loss that `settles`."""
WATCHED_SHARE = 0.15
"""The share of the rows that show when a loss that `learns_spread` begins to be overfitted."""
LEAST_ROWS = 100
"""Fewer rows than this have too few to spare for that."""


@functools.lru_cache(1)  # most of many networks have the same
def lengthened(options: Options, rows: int) -> Options:
    """`options`, with enough epochs for `LEAST_STEPS`."""
    steps = ceil_div(rows, options.batch_size)
    return replace(options, epochs=max(options.epochs, ceil_div(LEAST_STEPS, steps)))


def default_optimizer(
    checkpoint: Checkpoint, options: Options, rows: int
) -> tuple[Checkpoint, Optimizer]:
    """The last fit's optimiser, or else Adam, and `checkpoint` at the right place in its schedule.

    At a constant rate, a loss that `settles` leaves the predictions swinging about the best ones.
    So each fit of such a loss ends with a falling rate, unless it is too short to get that close.
    """
    last = checkpoint.optimizer or DEFAULT_OPTIMIZER
    if isinstance(last.schedule, Settle):
        if checkpoint.schedule_epochs + options.epochs == last.schedule.epochs:
            return checkpoint, last  # this fit finishes one that was interrupted
    elif checkpoint.optimizer or not checkpoint.net.loss.settles:
        return checkpoint, last
    is_long = options.epochs * ceil_div(rows, options.batch_size) >= LEAST_STEPS
    schedule = Settle(options.epochs, int(FALLING_SHARE * options.epochs) if is_long else 0)
    return replace(checkpoint, schedule_epochs=0), replace(last, schedule=schedule)


def needs_watching(checkpoint: Checkpoint, examples: Examples) -> bool:
    """Whether a fit that chooses its own length should find it from rows that it holds out."""
    if not checkpoint.net.loss.learns_spread:
        return False
    weight = examples.weight
    counted = examples.rows if weight is None else np.count_nonzero(to_host(weight))
    return bool(counted >= LEAST_ROWS)
