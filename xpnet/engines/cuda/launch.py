"""Run a program through CuPy, on the current card and the current stream."""

import functools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from ...devices import Device
from ...model.types import Array, Arrays
from ..graph import Node, depth_of, lengths
from ..jobs import Job, Outcome, Sweep, scalar_table
from ..sizes import ceil_div
from .blas import WORKSPACE_BYTES, Matrix, cublas
from .kernels import COPY_THREADS, frame_words, kernel_names, result_offsets, write_module
from .plan import Card, Kernel, Plan, Program
from .tiling import WARP

OPTIONS = ("--std=c++17",)


@functools.cache
def card_limits(card: int) -> Card:
    limits = cupy.cuda.Device(card).attributes
    return Card(limits["MultiProcessorCount"], limits["MaxSharedMemoryPerBlockOptin"])


@functools.lru_cache(maxsize=64)
def build(program: Program, card: int) -> dict[str, Any]:
    """The program's kernels by name, for `card`, which must be current."""
    module = cupy.RawModule(code=write_module(program), options=OPTIONS)
    kernels = {name: module.get_function(name) for name in kernel_names(program)}
    if program.resident:
        kernels["resident"].max_dynamic_shared_size_bytes = program.card.shared_bytes
    return kernels


def runner(program: Program, device: Device, tf32: bool) -> "Runner":
    return (Resident if program.resident else Staged)(program, device, tf32)


class Packed(Mapping[str, Array]):
    """A job's resulting state in one allocation, with views made only when someone asks."""

    def __init__(self, entries: tuple) -> None:
        self.entries, self._offsets = entries, result_offsets(entries)
        self.memory = cupy.empty(self._offsets[-1], np.uint8)

    def addresses(self) -> list[int]:
        start = self.memory.data.ptr
        return [start + offset for offset in self._offsets[:-1]]

    def __getitem__(self, name: str) -> Array:
        for (key, shape, dtype), start in zip(self.entries, self._offsets, strict=False):
            if key == name:
                stop = start + math.prod(shape) * dtype.itemsize
                return self.memory[start:stop].view(dtype).reshape(shape)
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, _, _ in self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class Runner:
    """A program's kernels, and the memory that they work in. For one thread at a time."""

    def __init__(self, program: Program, device: Device, tf32: bool) -> None:
        self.program, self.device, self.tf32 = program, device, tf32
        self.kernels = build(program, device.device)

    def run(
        self, sweeps: tuple[Sweep, ...], jobs: Sequence[Job], output: Array = None
    ) -> list[Outcome]:
        """Upload once, launch, and read back once. With an `output`, the state is not returned."""
        program = self.program
        batches = [program.batches(sweeps, job) for job in jobs]
        splits, epochs = self._splits(batches), max(job.epochs for job in jobs)
        totals = cupy.zeros((len(jobs), 1 + splits * epochs * len(sweeps)))
        results = [Packed(program.signature.state) if output is None else None for _ in jobs]
        states = [_contiguous(job.state) for job in jobs]

        scheduled = any(isinstance(v, list) for job in jobs for v in job.scalars.values())
        head, width = len(frame_words(program.signature)), len(program.signature.scalars)
        frames = np.zeros((len(jobs), head + width * (epochs if scheduled else 1)), np.int64)
        for place, (job, state, result) in enumerate(zip(jobs, states, results, strict=True)):
            words = [job.epochs, width * scheduled, totals.data.ptr + place * totals.strides[0]]
            words += [0, output.data.ptr] if result is None else [result.memory.data.ptr, 0]
            words += state.addresses() if isinstance(state, Packed) else self._addresses(state)
            for batch, feed in zip(batches[place], job.feeds, strict=True):
                words += [*batch, *self._addresses(feed.data)]
            scalars = scalar_table(job if scheduled else job._replace(epochs=1))
            frames[place, :head] = words
            frames[place, head : head + scalars.size] = scalars.ravel().view(np.int64)

        began = time.perf_counter()  # from here on, the time grows with the epochs
        path = self._launch(cupy.asarray(frames), jobs, batches, splits)
        found = totals.get()
        seconds, outcomes = time.perf_counter() - began, []
        for job, result, row in zip(jobs, results, found, strict=True):
            sums = row[1 : 1 + splits * job.epochs * len(sweeps)].reshape(splits, job.epochs, -1)
            state = job.state if result is None else result
            outcomes.append(Outcome(state, sums.sum(0), not row[0], seconds, "compiled", path))
        return outcomes

    def _splits(self, batches: list) -> int:
        """The blocks that share each job's batches, each with its own totals."""
        return 1

    def _launch(self, frames: Array, jobs: Sequence[Job], batches: list, splits: int) -> str:
        """Queue the jobs, and return their `Outcome.path`."""
        raise NotImplementedError

    def _workspace(self, copies: int) -> Array:
        size = copies * self.program.bytes["workspace"]
        rows = max(plan.capacity for plan in self.program.plans)
        cure = "Lower batch_size, or use smaller layers."
        self.device.require_memory(size, f"A batch of {rows:,} rows", cure)
        return cupy.empty(size, np.uint8)

    def _addresses(self, arrays: Arrays) -> list[int]:
        """The last defence of generated code, which would misread any other array."""
        for name, array in arrays.items():
            if not (array.flags.c_contiguous and array.data.device_id == self.device.device):
                raise TypeError(f"an engine needs {name} to be contiguous and on {self.device}")
        return [array.data.ptr for array in arrays.values()]


class Resident(Runner):
    """All jobs in one launch, with one block each."""

    def _splits(self, batches: list) -> int:
        steps = max(steps for job in batches for _, _, steps in job)
        blocks = 3 * self.program.card.processors // len(batches)
        return 1 if self.program.updates else max(1, min(steps, blocks))

    def _launch(self, frames: Array, jobs: Sequence[Job], batches: list, splits: int) -> str:
        program, (kernel,) = self.program, self.program.plans[0].launches
        assert isinstance(kernel, Kernel)
        blocks = min(len(jobs), program.card.processors) if program.off_chip else len(jobs)
        workspace = self._workspace(blocks * splits)
        args = workspace, frames, np.int64(frames.shape[1]), np.int32(len(jobs))
        self.kernels["resident"](
            (blocks, splits), (WARP * kernel.warps,), args, shared_mem=program.bytes["on_chip"]
        )
        return "resident kernel" + ", partly off chip" * program.off_chip


class Staged(Runner):
    """One job after another, a few steps at a time. Steps that come again are replayed."""

    def __init__(self, program: Program, device: Device, tf32: bool) -> None:
        super().__init__(program, device, tf32)
        self.workspace = self._workspace(1)
        self.products = any(isinstance(x, Node) for plan in program.plans for x in plan.launches)
        self.blas_workspace = cupy.empty(WORKSPACE_BYTES * self.products, np.uint8)
        self.graphs: dict[tuple, Any] = {}
        """By sweep and batch sizes. None stands for steps that have been launched only directly."""
        self.capture_error = ""

    def _launch(self, frames: Array, jobs: Sequence[Job], batches: list, splits: int) -> str:
        program, ahead = self.program, self.program.ahead
        largest = max(buffer.size for buffer in program.state.values())
        copy = (min(ceil_div(largest, COPY_THREADS), 8 * program.card.processors),), (COPY_THREADS,)
        for place, job in enumerate(jobs):
            where = self.workspace, frames[place]
            self.kernels["load"](*copy, where)
            for epoch in range(job.epochs):
                for index, (rows, size, steps) in enumerate(batches[place]):
                    for turn in range(0, steps, ahead):
                        starts = range(turn * size, rows, size)[:ahead]
                        args = *where, np.int64(epoch), np.int64(turn)
                        self.kernels[f"prepare{index}"]((1,), (len(starts),), args)
                        self._steps(index, tuple(min(size, rows - start) for start in starts))
            if program.plans[0].output is None:
                self.kernels["unload"](*copy, where)
        how = "CUDA graph" if any(self.graphs.values()) else "direct launches"
        return f"staged, {how}{', TF32' * (self.tf32 and self.products)}{self.capture_error}"

    def _steps(self, index: int, sizes: tuple[int, ...]) -> None:
        """Launch directly the first time, which also lets cuBLAS load its kernels uncaptured."""
        key = index, sizes
        if key in self.graphs and self.graphs[key] is None and not self.capture_error:
            self.graphs[key] = self._capture(index, sizes)
        if (graph := self.graphs.setdefault(key, None)) is None:
            self._queue(index, sizes)
        else:
            graph.launch()

    def _capture(self, index: int, sizes: tuple[int, ...]) -> Any:
        """Record on a stream of our own, since the default one cannot capture. Nothing runs."""
        try:
            with cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    self._queue(index, sizes)
                finally:
                    graph = stream.end_capture()
        except RuntimeError as error:
            self.capture_error = f" (capture failed: {error})"
            return None
        return graph

    def _queue(self, index: int, sizes: tuple[int, ...]) -> None:
        plan = self.program.plans[index]
        for slot, size in enumerate(sizes):
            args = self.workspace, np.int32(slot), np.int32(size)
            for number, launch in enumerate(plan.launches):
                if isinstance(launch, Kernel):
                    kernel = self.kernels[f"sweep{index}_{number}"]
                    kernel((launch.blocks,), (WARP * launch.warps,), args)
                else:
                    self._multiply(plan, launch, size)

    def _multiply(self, plan: Plan, product: Node, size: int) -> None:
        a, b, c = (self._matrix(plan, node) for node in (*product.args, product))
        rows, columns = lengths(product.shape, size)
        cublas(self.device.device).multiply(
            (a, b, c),
            (rows, columns, depth_of(product, size)),
            product.dtype,
            cupy.cuda.get_current_stream().ptr,
            self.blas_workspace.data.ptr,
            self.tf32,
        )

    def _matrix(self, plan: Plan, node: Node) -> Matrix:
        buffer = self.program.buffer(plan, node.source)
        offset = self.program.regions[buffer.region][1] + buffer.offset
        return Matrix(self.workspace.data.ptr + offset, buffer.pitch, node.op == "flip")


def _contiguous(state: Arrays) -> Arrays:
    """The eager engine may have left a transposed array."""
    if isinstance(state, Packed):
        return state
    return {name: cupy.ascontiguousarray(array) for name, array in state.items()}
