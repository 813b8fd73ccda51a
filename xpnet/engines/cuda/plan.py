"""Decide, from sizes and the card's limits alone, what is launched and where its buffers go.

There are two shapes of program:

- *Resident*: one block runs a whole job, with a barrier between levels of stages. Its buffers are
  in shared memory as far as they fit.
- *Staged*: the whole card runs one level after another, as kernels and cuBLAS calls.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..fusion import Schedule, Stage, fuse
from ..graph import BATCH, Node, depth_of, lengths
from ..jobs import Job, Signature, Sweep
from ..sizes import ceil_div, power_above, round_up
from ..tracing import trace
from .tiling import Team, Tiling, level_cycles, tile

LAUNCH_CYCLES = 3_000
"""What one more kernel adds to a graph, however little it does."""
STAGED_GAIN = 1.3
"""How much quicker staged steps must be, to repay capturing them in each fit."""
OFF_CHIP_BYTES = 2**22
"""The most global memory that a resident block may use. Every multiprocessor needs as much."""
SHARED_LATENCY, GLOBAL_LATENCY = 30, 300
BUSY_WARPS = 8
"""Warps that keep one multiprocessor busy."""
BLOCK_WARPS, GRID_WARPS = 16, 4
"""The most warps in a block that works alone, and the warps in each block of a grid."""


class Card(NamedTuple):
    """A card's limits."""

    processors: int
    shared_bytes: int
    """The most shared memory that one block can have."""

    @property
    def team(self) -> Team:
        return Team(BUSY_WARPS * self.processors, GLOBAL_LATENCY)


class Buffer(NamedTuple):
    """Where an array lies. `offset` is in bytes, and the rest is in elements."""

    region: str
    offset: int
    pitch: int
    """From a row to the next."""
    size: int
    """From a part of a reduction to the next."""
    parts: int = 1


class Kernel(NamedTuple):
    """Levels of stages with a barrier between them, so several only if there is one block."""

    levels: list[list[Stage]]
    blocks: int
    warps: int
    """In each block."""


class Plan:
    """One sweep's step: its `launches` are kernels, and products that go to cuBLAS."""

    def __init__(self, schedule: Schedule, capacity: int, card: Card, warps: int | None) -> None:
        """Plan for one resident block of `warps` warps, or if that is None for the whole card."""
        self.scalars, self.stages = schedule
        self.capacity, self.resident = capacity, warps is not None
        self.tilings: dict[Stage, Tiling] = {}
        self.launches: list[Kernel | Node] = []
        self.cycles = 0.0
        levels = [list(group) for _, group in itertools.groupby(self.stages, lambda s: s.level)]
        if warps is None:
            for level in levels:
                self._stage(level, card)
        else:
            team = Team(min(warps, BUSY_WARPS), SHARED_LATENCY)
            self.cycles = sum(self._tile(level, team) for level in levels)
            self.launches.append(Kernel(levels, 1, warps))
        self.buffers, self.size = self._allocate()

        nodes = [node for stage in self.stages for node in stage.nodes]
        args = dict.fromkeys(arg.source for node in nodes for arg in node.args)
        self.cursor = [a for a in args if a.op == "data" or not (a.shape or a.op == "const")]
        """The data and the scalars that stages read, which are worked out ahead for each step."""
        stores = [node for node in nodes if node.op == "store"]
        self.output = next((node for node in stores if node.value == "output"), None)
        self.updates = any(isinstance(node.value, Node) for node in stores)

    def _tile(self, level: list[Stage], team: Team) -> float:
        self.tilings |= {stage: tile(stage, self.capacity, team) for stage in level}
        return level_cycles([self.tilings[stage] for stage in level], team)

    def _stage(self, level: list[Stage], card: Card) -> None:
        """Add a level's launches. Levels that take less time than a launch share one block."""
        products = [stage.nodes[0] for stage in level if stage.sealed]
        self.cycles += sum(_cublas_cycles(product, self.capacity, card) for product in products)
        last = self.launches[-1] if self.launches else None
        if not (fused := [stage for stage in level if not stage.sealed]):
            self.launches += products
            return
        cycles = self._tile(fused, Team(BUSY_WARPS, GLOBAL_LATENCY))
        if cycles > LAUNCH_CYCLES:
            cycles = self._tile(fused, card.team)
            items = sum(self.tilings[stage].items for stage in fused)
            kernel = Kernel([fused], ceil_div(items, GRID_WARPS), GRID_WARPS)
        elif isinstance(last, Kernel) and last.blocks == 1:
            last.levels.append(fused)
            self.launches += products
            self.cycles += cycles
            return
        else:
            kernel = Kernel([fused], 1, BLOCK_WARPS)
        self.launches += [*products, kernel]
        self.cycles += LAUNCH_CYCLES + cycles

    def _allocate(self) -> tuple[dict[Node, Buffer], int]:
        """Give each saved node the first room that is free until its last reader's level."""
        last_use = {node: stage.level for stage in self.stages for node in stage.reads}
        buffers, taken = {}, list[tuple[int, int, int]]()
        for stage in self.stages:
            for node in stage.saves:
                parts = 1 if stage.sealed else self.tilings[stage].parts(node)
                pitch, size = _layout(lengths(node.shape, self.capacity), node.shape, self.resident)
                room, offset = _aligned(parts * size * node.dtype.itemsize, self.resident), 0
                for start, stop, level in sorted(taken):
                    if level >= stage.level and start < offset + room:
                        offset = max(offset, stop)
                taken.append((offset, offset + room, last_use[node]))
                buffers[node] = Buffer("scratch", offset, pitch, size, parts)
        return buffers, max((stop for _, stop, _ in taken), default=0)


class Program:
    """The plans of a job's sweeps, and three regions of memory: cursors, scratch and state."""

    def __init__(
        self,
        sweeps: tuple[Sweep, ...],
        limits: tuple[int, ...],
        signature: Signature,
        card: Card,
        resident: bool,
    ) -> None:
        """No batch of a sweep has more rows than its entry in `limits`."""
        self.signature, self.card, self.resident = signature, card, resident
        self.ahead = 16 if resident else 8
        """Steps whose cursors are worked out together, one in each lane."""
        self.state: dict[str, Buffer] = {}
        state_bytes = 0
        for name, shape, dtype in signature.state:
            self.state[name] = Buffer("state", state_bytes, *_layout(shape, shape, resident))
            state_bytes += _aligned(self.state[name].size * dtype.itemsize, resident)

        self.plans: list[Plan] = []
        warps = None
        for index, (sweep, capacity) in enumerate(zip(sweeps, limits, strict=True)):
            graph = trace(sweep, signature, index)
            schedule = fuse(graph)
            if sweep.batch_size is None:
                capacity = self._free_capacity(schedule, capacity, state_bytes)
            if resident:
                largest = max(math.prod(lengths(s.shape, capacity)) for s in schedule.stages)
                warps = warps or min(power_above(ceil_div(largest, 256)), BLOCK_WARPS)
            else:
                sealed = functools.partial(_suits_cublas, capacity=capacity, card=card)
                schedule = fuse(graph, sealed=functools.cache(sealed))
            self.plans.append(Plan(schedule, capacity, card, warps))
        self.updates = any(plan.updates for plan in self.plans)

        self.cursor_bytes = 8 * (3 + max(len(plan.cursor) for plan in self.plans))
        sizes = {
            "cursors": _aligned(self.ahead * self.cursor_bytes, resident),
            "scratch": max(plan.size for plan in self.plans),
            "state": state_bytes,
        }
        self.regions: dict[str, tuple[str, int]] = {}
        """Each region's memory, "on_chip" or "workspace", and its offset there."""
        self.bytes = {"on_chip": 0, "workspace": 0}
        for region, size in sizes.items():
            fits = resident and self.bytes["on_chip"] + size <= card.shared_bytes
            memory = "on_chip" if fits else "workspace"
            self.regions[region] = memory, self.bytes[memory]
            self.bytes[memory] += size

    def buffer(self, plan: Plan, node: Node) -> Buffer:
        return self.state[node.value] if node.op == "state" else plan.buffers[node]

    def batches(self, sweeps: tuple[Sweep, ...], job: Job) -> list[tuple[int, int, int]]:
        """Each sweep's rows, batch size and steps."""
        found = []
        for sweep, plan, (rows, _) in zip(sweeps, self.plans, job.feeds, strict=True):
            size = min(sweep.batch_size or plan.capacity, rows)
            found.append((rows, size, ceil_div(rows, size)))
        return found

    def epoch_cycles(self, sweeps: tuple[Sweep, ...], jobs: Sequence[Job]) -> float:
        """Roughly the time for an epoch of all `jobs`."""
        steps = (steps for _, _, steps in self.batches(sweeps, jobs[0]))
        cycles = sum(count * plan.cycles for count, plan in zip(steps, self.plans, strict=True))
        if not self.resident:
            return cycles * len(jobs)
        return cycles * ceil_div(len(jobs), self.card.processors) * (3 if self.off_chip else 1)

    @property
    def off_chip(self) -> bool:
        return self.bytes["workspace"] > 0

    def _free_capacity(self, schedule: Schedule, limit: int, state_bytes: int) -> int:
        """The batch size for a sweep that takes any. A resident one leaves room for more blocks."""
        saved = [node for stage in schedule.stages for node in stage.saves if BATCH in node.shape]
        row_bytes = 1 + sum((4 - math.prod(node.shape)) * node.dtype.itemsize for node in saved)
        if not self.resident:
            return min(limit, max(256, power_above(2**27 // row_bytes + 1) // 2))
        room = min(self.card.shared_bytes // 3, self.card.shared_bytes - state_bytes - 2**13)
        room = max([room, *(plan.size for plan in self.plans)])
        return min(256, max(16, power_above(max(room, 0) // row_bytes + 1) // 2))


_program: Callable[..., Program] = functools.lru_cache(maxsize=128)(Program)


def limits_of(sweeps: tuple[Sweep, ...], jobs: Sequence[Job]) -> tuple[int, ...]:
    """The rows in each sweep's largest batch, rounded up so that similar jobs share their code."""
    limits = []
    for index, sweep in enumerate(sweeps):
        rows = max(job.feeds[index].rows for job in jobs)
        if sweep.batch_size is None:
            limits.append(next((limit for limit in (2**8, 2**12) if rows <= limit), 2**16))
        else:
            size = min(sweep.batch_size, rows)
            grain = max(min(8, power_above(size)), power_above(size) // 16)
            limits.append(round_up(size, grain))
    return tuple(limits)


def choose(
    sweeps: tuple[Sweep, ...], jobs: Sequence[Job], signature: Signature, card: Card
) -> Program:
    """The shape of program that should be quicker for `jobs`."""
    limits = limits_of(sweeps, jobs)
    general = tuple(sweep._replace(batch_size=sweep.batch_size and 1) for sweep in sweeps)
    resident, staged = (_program(general, limits, signature, card, r) for r in (True, False))
    if not resident.updates:  # then blocks can share one job's batches, and fill the card
        return staged if resident.off_chip else resident
    if resident.bytes["workspace"] > OFF_CHIP_BYTES:
        return staged
    gain = resident.epoch_cycles(sweeps, jobs) / staged.epoch_cycles(sweeps, jobs)
    return staged if gain > STAGED_GAIN else resident


def _cublas_cycles(product: Node, capacity: int, card: Card) -> float:
    """Writing an element out for the next kernel to read costs about as much as 50 terms."""
    terms = math.prod(lengths(product.shape, capacity)) * (depth_of(product, capacity) + 50)
    return 2 * LAUNCH_CYCLES + terms / (80 * card.processors)


def _suits_cublas(product: Node, capacity: int, card: Card) -> bool:
    """A product is fused with what follows it only where that should be clearly quicker."""
    fused = tile(Stage(product.shape, [product]), capacity, card.team).cycles
    return 1.5 * fused > _cublas_cycles(product, capacity, card)


def _layout(room: tuple[int, ...], shape: tuple[int, ...], resident: bool) -> tuple[int, int]:
    """An array's pitch and size, given the `room` that its `shape` needs.

    Rows start on multiples of four elements. In shared memory the multiple is odd, which puts
    the same columns of eight successive rows in different banks.
    """
    quads = ceil_div(room[1], 4) | (resident and shape[0] != 1)
    pitch = 1 if shape[1] == 1 else 4 * quads
    return pitch, round_up(room[0] * pitch, 4)


def _aligned(size: int, resident: bool) -> int:
    grain = 16 if resident else 256
    return round_up(size, grain)
