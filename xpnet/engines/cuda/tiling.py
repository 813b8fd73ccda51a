"""How warps share a stage, chosen by a rough count of clock cycles.

A thread keeps up to 4 by 4 elements in registers, and a warp's threads together make a tile. The
stage's columns are cut into strips one tile wide, and its tiles are dealt in turn to some groups.
One strip of one group is an *item*, which one warp does alone. So no stage needs a barrier inside:
a reduction leaves a part for each group or strip, and its readers combine the parts.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..fusion import Stage
from ..graph import REDUCTIONS, Node, depth_of, lengths
from ..sizes import ceil_div, power_above

WARP = 32
SLOW = frozenset({"divide", "sqrt", "exp", "log", "log1p", "tanh", "take"})
"""Operations that take a dozen instructions instead of one."""


class Team(NamedTuple):
    """The warps that run a stage."""

    warps: int
    """How many of them make progress at once."""
    latency: int
    """Cycles until a load from their memory arrives."""


class Axis(NamedTuple):
    """A tile's rows or columns."""

    lanes: int
    each: int
    adjacent: bool
    """Whether a thread's elements are neighbours, or else take turns with the other threads'."""

    @property
    def span(self) -> int:
        return self.lanes * self.each


class Tiling(NamedTuple):
    rows: Axis
    columns: Axis
    slices: int
    """The lanes that share the terms of each element of a product."""
    groups: int
    strips: int
    cycles: float

    @property
    def items(self) -> int:
        return self.groups * self.strips

    def parts(self, node: Node) -> int:
        """The parts in which this stage leaves `node`."""
        return (self.groups, self.strips)[node.value] if node.op in REDUCTIONS else 1


def tile(stage: Stage, capacity: int, team: Team) -> Tiling:
    """The quickest tiling of `stage` for batches of up to `capacity` rows."""
    return min(_tilings(stage, capacity, team), key=lambda tiling: tiling.cycles)


def level_cycles(tilings: Sequence[Tiling], team: Team) -> float:
    """The time for stages that run side by side."""
    busy = sum(tiling.cycles * min(tiling.items, team.warps) for tiling in tilings)
    return max(busy / team.warps, *(tiling.cycles for tiling in tilings))


def _tilings(stage: Stage, capacity: int, team: Team) -> Iterator[Tiling]:
    height, width = lengths(stage.shape, capacity)
    depth = depth_of(stage.product, capacity) if stage.product else 0
    axes = [node.value for node in stage.nodes if node.op in REDUCTIONS]
    down, across = axes.count(0), axes.count(1)
    work = sum(12 if node.op in SLOW else 1 for node in stage.nodes) + len(stage.reads)
    tiles = list(_tiles(stage.product, height, width, depth))
    if across and not depth:  # then a row adds up in one order, whatever the batch and the card
        widest = max((columns.each, columns.lanes) for _, columns, _ in tiles)
        tiles = [tile for tile in tiles if (tile[1].each, tile[1].lanes) == widest]
    for rows, columns, slices in tiles:
        elements, terms = rows.each * columns.each, 4 * ceil_div(depth, 4 * slices)
        loads = (rows.each + columns.each) * (3 + slices // 2)  # slices scatter a warp's loads
        one_tile = (
            2 * elements * (work + terms)
            + terms * (loads + team.latency / 16)
            + 2 * team.latency
            + _shuffles(slices, elements)
            + across * _shuffles(columns.lanes, rows.each)
        )
        count, strips = ceil_div(height, rows.span), ceil_div(width, columns.span)
        fewer = [2**power for power in range(count.bit_length())] if down else []
        for groups in (*fewer, count):
            item = ceil_div(count, groups) * one_tile + down * _shuffles(rows.lanes, columns.each)
            combining = (down * groups + across * strips) * (4 + team.latency / 16)
            cycles = ceil_div(groups * strips, team.warps) * item + combining
            yield Tiling(rows, columns, slices, groups, strips, cycles)


def _tiles(
    product: Node | None, height: int, width: int, depth: int
) -> Iterator[tuple[Axis, Axis, int]]:
    """The ways to deal a warp's lanes to rows, columns and slices."""
    left, right = (arg.op == "flip" for arg in product.args) if product else (False, False)
    tall = (1, 2) if product and product.dtype.itemsize == 8 else (1, 2, 4)  # or registers run out
    for each_row, each_column, slices in itertools.product(tall, (1, 2, 4), (1, 2, 4, 8)):
        if each_row > height or each_column > width or (slices > 1 and depth < 16 * slices):
            continue
        most = min(WARP // slices, power_above(ceil_div(width, each_column)))
        for lanes in (1, 2, 4, 8, 16, 32):
            if min(most, 8) <= lanes <= most:  # fewer would waste part of each memory transaction
                rows = Axis(WARP // slices // lanes, each_row, adjacent=left)
                yield rows, Axis(lanes, each_column, adjacent=not right), slices


def _shuffles(lanes: int, values: int) -> int:
    return (lanes.bit_length() - 1) * (24 + 8 * values)
