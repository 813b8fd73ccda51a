"""Running sparse rows on a compiled engine, by making them dense one bounded block at a time."""

import time
from dataclasses import dataclass

import numpy as np

from ..devices import Device
from ..model.types import Arrays, Batch, Namespace, Result, Scalars, Step
from .eager import EagerEngine, scalars_at
from .jobs import Engine, Feed, Job, Outcome, Sweep
from .sparse import SparseRows

BLOCK = 2**19
"""Elements in a block."""
WIDEST = 400
"""Columns beyond which multiplying the zeros takes longer than the eager engine's overhead."""


def suits(columns: int, batch_size: int) -> bool:
    return columns <= WIDEST and columns * batch_size <= BLOCK


class DenseBlocks(EagerEngine):
    """Walks through a sweep as the eager engine does, and has `inner` run each block's batches."""

    def __init__(self, device: Device, inner: Engine) -> None:
        super().__init__(device)
        self.inner = inner

    def _run(self, sweeps: tuple[Sweep, ...], job: Job) -> Outcome:
        began, state, totals = time.perf_counter(), job.state, np.zeros((job.epochs, len(sweeps)))
        for epoch, index in np.ndindex(totals.shape):
            (step, size, order), feed = sweeps[index], job.feeds[index]
            scalars, each = scalars_at(job, epoch), min(size or 1, feed.rows)
            width = max(array.shape[1] for array in feed.data.values())
            length = each * max(1, BLOCK // (each * width))
            blocks = self._batches(order, length, feed, scalars, epoch)
            for first, block in zip(range(0, feed.rows, length), blocks, strict=True):
                place = {
                    "block.first": first,
                    "block.rows": feed.rows,
                    "block.epoch": epoch,
                    "block.step": epoch * -(-feed.rows // each) + first // each,
                }
                part = Job(state, (self._dense(feed, block),), scalars | place)
                (outcome,) = self.inner.run((Sweep(_InBlock(step), size),), [part])
                state = outcome.state
                totals[epoch, index] += outcome.totals[0, 0]
        return outcome._replace(totals=totals, seconds=time.perf_counter() - began)

    def _dense(self, feed: Feed, block: Batch) -> Feed:
        data = {}
        for name, array in feed.data.items():
            if name != "order":
                rows = block.take(array) if array.shape[0] > 1 else array
                data[name] = (
                    self.device.asarray(rows.dense()) if isinstance(rows, SparseRows) else rows
                )
        return Feed(block.size, data)


@dataclass(frozen=True)
class _InBlock:
    """`step`, told where its batch lies in the whole job."""

    step: Step

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        batch = batch._replace(
            positions=batch.positions + scalars["block.first"],
            rows=scalars["block.rows"],
            epoch=scalars["block.epoch"],
            step=batch.step + scalars["block.step"],
        )
        return self.step(xp, state, data, scalars, batch)
