"""Decide, from sizes alone, how a step is shared among threads and where its buffers go.

A step is a list of phases, and a phase is a fixed number of tasks that may run at once. There are
two ways to cut one up:

- *Whole*: each stage sees the whole batch, and the tasks divide its columns or rows. The optimiser
  is the epilogue of the gradient's product, so a gradient never reaches memory.
- *Tiled*: each task carries its own rows through all layers, a tile at a time, adding to its own
  sums over the batch; later phases add those up. Memory does not depend on the batch size.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..fusion import Stage, fuse
from ..graph import BATCH, REDUCTIONS, Graph, Node
from .layout import Geometry, padded, round_up

TASK_COST = 12_000
"""Vector instructions in a step that make another thread worth its synchronisation."""
SPLIT_COST = 2_000
"""The same for one stage."""
WHOLE_ROWS = 512
"""The largest batch that may be kept whole."""
TILE_ROWS = 48, 384
"""The least and the most rows in a tile."""
TILE_BYTES = 2**15
"""What a tile of a small network may fill: the first-level cache."""


class Buffer(NamedTuple):
    """Room in the workspace for a node: one copy, or one for each task."""

    offset: int
    stride: int
    copies: int


class Phase(NamedTuple):
    stages: list[Stage]
    tiled: bool = False


class Plan:
    """The phases and the buffers of one traced step."""

    def __init__(
        self, graph: Graph, batch_size: int | None, geometry: Geometry, tasks: int, fixed: bool
    ) -> None:
        """Use `tasks` tasks, or unless that is `fixed`, as many of them as pay."""
        self.geometry, self.output = geometry, graph.output
        self.scalars, stages = fuse(graph)
        self.row_cost = sum(self.cost(s, 1) for s in stages if _has_batch(s))
        self.step_cost = sum(self.cost(s, 1) for s in stages if not _has_batch(s))
        if batch_size is not None and not fixed:
            tasks = min(tasks, max(1, (batch_size * self.row_cost + self.step_cost) // TASK_COST))
        self.tasks = tasks

        row_bytes = sum(self._bytes(n) for s in stages for n in s.saves if BATCH in n.shape)
        state = {node for stage in stages for node in stage.reads if node.op == "state"}
        weight_bytes = sum(self._bytes(node) for node in state) // (1 + bool(graph.updates))
        tile = max(TILE_BYTES, weight_bytes) // max(row_bytes, 1)
        tile = round_up(min(max(tile, TILE_ROWS[0]), TILE_ROWS[1]), TILE_ROWS[0])
        self.tiled = batch_size is None or batch_size > WHOLE_ROWS
        if not self.tiled and tasks > 1 and batch_size is not None:
            self.tiled = batch_size * row_bytes > TILED_RATIO * tasks * weight_bytes
        self.capacity = tile if self.tiled or batch_size is None else batch_size
        if self.tiled:
            self.scalars, stages = fuse(graph, sealed=sums_batch)
        tiles = _tile_stages(stages) if self.tiled else []
        rest = [stage for stage in stages if stage not in tiles]
        self.split = {s for s in rest if tasks > 1 and 1 not in s.shape and self._is_large(s)}
        self.phases = [Phase(tiles, tiled=True)] * self.tiled + self._phases(rest)

        self.size = 0
        readers = Counter(n for s in stages for n in s.reads)
        self.buffers: dict[Node, Buffer] = {}
        for stage in stages:
            for node in stage.saves:
                own = stage in tiles or (stage in self.split and node.op in REDUCTIONS)
                size = geometry.layout(node.shape, self.capacity).size * node.dtype.itemsize
                spare = [n for n in stage.reads if n in self.buffers and readers[n] == 1 and n.shape == node.shape == stage.shape and n.dtype == node.dtype and not stage.scans(n) and REUSE and n.op not in REDUCTIONS and BATCH in n.shape and node.op not in REDUCTIONS]
                if spare:
                    readers[spare[0]] = 0
                    self.buffers[node] = self.buffers[spare[0]]
                else:
                    self.buffers[node] = self._allocate(size, tasks if own else 1)
        self.partial = {
            node
            for stage in stages
            for node in stage.saves
            if (sums_batch(node) if stage in tiles else self.buffers[node].copies > 1)
        }
        """The nodes whose copies are parts of a reduction, for their readers to combine."""
        flipped = [b for s in stages if s.product and (b := s.product.args[1]).op == "flip"]
        depth = max((self._length(b.shape[0]) for b in flipped), default=0)
        self.scratch = self._allocate(
            round_up(depth, geometry.lanes) * geometry.vectors * 64, tasks
        )
        """Where a task transposes one panel of an operand."""

    def cost(self, stage: Stage, rows: int) -> int:
        """Roughly how many vector instructions `stage` takes on a batch of `rows`."""
        m, n = (rows if length == BATCH else length for length in stage.shape)
        depth = stage.product.args[0].shape[1] if stage.product else 0
        each = len(stage.nodes) + (rows if depth == BATCH else depth)
        if depth == BATCH and rows == 1:
            each = 1 + len(stage.nodes) // 64
        lanes = self.geometry.lanes
        return max(1, each * m // lanes) if n == 1 else each * m * -(-n // lanes)

    def _is_large(self, stage: Stage) -> bool:
        return self.cost(stage, self.capacity) > SPLIT_COST

    def _length(self, length: int) -> int:
        return self.capacity if length == BATCH else length

    def _bytes(self, node: Node) -> int:
        """The size of `node`, for each row if it has a batch axis."""
        rows, columns = node.shape
        columns = columns if columns == 1 else round_up(columns, self.geometry.lanes)
        return abs(rows) * columns * node.dtype.itemsize

    def _phases(self, stages: Iterable[Stage]) -> list[Phase]:
        """Start a phase where a stage waits for another task. Unsplit stages are all task 0's."""
        phases: list[Phase] = []
        for _, group in itertools.groupby(stages, key=lambda stage: stage.level):
            level = list(group)
            waits = [(s, t) for s in level for t in s.after if phases and t in phases[-1].stages]
            if not phases or any(stage in self.split for pair in waits for stage in pair):
                phases.append(Phase([]))
            phases[-1].stages.extend(level)
        return phases

    def _allocate(self, size: int, copies: int) -> Buffer:
        buffer = Buffer(self.size, padded(size), copies)
        self.size += buffer.stride * copies
        return buffer


TILED_RATIO = 2
REUSE = 1


def cost_of(node: Node) -> int:
    """Roughly how many instructions' time a vector of `node` takes, a product's depth aside."""
    return {"exp": 14, "tanh": 20, "log": 20, "log1p": 26, "sqrt": 8, "divide": 5, "take": 8}.get(node.op, 1)


def sums_batch(node: Node) -> bool:
    """Whether `node` reduces or multiplies along the batch axis."""
    if node.op == "matmul":
        return node.args[1].shape[0] == BATCH
    return node.op in REDUCTIONS and node.args[0].shape[node.value] == BATCH


def _has_batch(stage: Stage) -> bool:
    return BATCH in stage.shape or (stage.product is not None and sums_batch(stage.product))


def _tile_stages(stages: list[Stage]) -> list[Stage]:
    """The stages that see the batch's rows, and those that they wait for."""
    chosen: set[Stage] = set()
    for stage in reversed(stages):
        if stage in chosen or _has_batch(stage):
            chosen |= {stage, *stage.after}
            if any(map(sums_batch, stage.reads)):
                raise NotImplementedError("rows cannot depend on a reduction over their batch")
    return [stage for stage in stages if stage in chosen]
