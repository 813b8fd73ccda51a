"""The compiled CPU engine: whole epochs in one call to vector code that LLVM generated."""

import ctypes
import time
from collections.abc import Sequence

import numpy as np

from ...model.types import Array, Arrays, Step
from .. import threads
from ..jobs import Engine, Feed, Job, Mapper, Outcome, Sweep, scalar_table, signature
from ..sizes import ceil_div, power_above
from .driver import STOP
from .layout import Packed, address
from .lookahead import FAR_BYTES
from .plan import WHOLE_ROWS
from .program import HELPER_COST, Program, compile_program
from .target import Target, host


class CpuEngine(Engine):
    """Runs one job on all threads, or several jobs on one thread each."""

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host()
        self._most_jobs = 1
        """Jobs keep their share of the cores when others end, so that timing changes no result."""

    def run(self, sweeps: tuple[Sweep, ...], jobs: Sequence[Job]) -> list[Outcome]:
        cores = threads.available()
        general: tuple = tuple(s._replace(batch_size=_capacity(s.batch_size)) for s in sweeps)
        self._most_jobs = max(self._most_jobs, len(jobs))
        share = max(1, cores // self._most_jobs)
        size = sum(array.nbytes for array in jobs[0].feeds[0].data.values())
        far = sweeps[0].order is not None and size >= FAR_BYTES
        program = compile_program(general, signature(jobs[0]), self.target, share, far)
        boards = [program.board() for _ in jobs]
        workers = min(len(jobs), cores)
        outcomes: dict[int, Outcome] = {}
        pending = iter(range(len(jobs)))

        def work() -> None:
            for index in pending:
                outcomes[index] = _run(program, sweeps, jobs[index], boards[index])

        if workers == 1:
            work()
        else:
            try:
                for worker in [threads.submit(work) for _ in range(workers)]:
                    worker.result()
            finally:
                for board in boards:
                    board[STOP] = 1
        return [outcomes[index] for index in range(len(jobs))]

    def bind(self, step: Step, state: Arrays, data: Arrays) -> Mapper:
        return _Mapper(step, state, data, self.target)


def _capacity(batch_size: int | None) -> int | None:
    """A size that stands for all batch sizes near it, so that they share their code."""
    return batch_size and min(power_above(batch_size), 16 * WHOLE_ROWS)


def _run(program: Program, sweeps: tuple[Sweep, ...], job: Job, board: ctypes.Array) -> Outcome:
    began = time.perf_counter()
    state, scalars = Packed(job.state, program.geometry), scalar_table(job)
    totals = np.zeros((job.epochs, len(sweeps)))
    words, cost = [], 0
    for sweep, plan, (rows, data) in zip(sweeps, program.plans, job.feeds, strict=True):
        size = min(sweep.batch_size or rows, rows)
        words += [rows, size, *map(_checked_address, data.values())]
        cost += job.epochs * (rows * plan.row_cost + ceil_div(rows, size) * plan.step_cost)
    pointers = state.memory.address, address(scalars), address(totals), 0
    program.call(board, *pointers, job.epochs, words, cost, (job, state, scalars, totals))
    finite = state.is_finite()
    path = f"{8 * program.geometry.lanes * state.entries[0][2].itemsize}-bit vectors, "
    path += f"{program.threads} {'threads' if program.threads > 1 else 'thread'}"
    return Outcome(state, totals, finite, time.perf_counter() - began, "compiled", path)


class _Mapper:
    """A step with an output, with all that does not depend on `x` done beforehand."""

    def __init__(self, step: Step, state: Arrays, data: Arrays, target: Target) -> None:
        self.step, self.state, self.data, self.target = step, state, data, target
        self.addresses = [_checked_address(array) for array in data.values()]
        self.ready: dict[np.dtype, tuple[Program, Packed, int]] = {}
        """For each dtype of `x`: the code, the state, and the cores that the code is for."""

    def __call__(self, x: Array) -> tuple[Array, float]:
        program, state, cores = self.ready.get(x.dtype) or self._prepare(x)
        rows = len(x)
        if rows * program.plans[0].row_cost >= HELPER_COST and cores != threads.available():
            program, state, _ = self._prepare(x)
        plan = program.plans[0]
        assert plan.output is not None
        output, total = np.empty((rows, plan.output.shape[1]), plan.output.dtype), ctypes.c_double()
        pointers = state.memory.address, 0, ctypes.addressof(total), address(output)
        words = rows, rows, address(x), *self.addresses
        program.call(
            program.board(), *pointers, 1, words, rows * plan.row_cost, (self, x, output, total)
        )
        return output, total.value

    def _prepare(self, x: Array) -> tuple[Program, Packed, int]:
        _checked_address(x)
        job = Job(self.state, (Feed(len(x), {"x": x, **self.data}),))
        sweeps: tuple = (Sweep(self.step),)
        cores = threads.available()
        program = compile_program(sweeps, signature(job), self.target, cores)
        self.state = state = Packed(self.state, program.geometry)
        self.ready[x.dtype] = program, state, cores
        return program, state, cores


def _checked_address(array: np.ndarray) -> int:
    """The last defence of generated code, which would misread anything else."""
    if not (array.flags.c_contiguous and array.dtype.isnative and array.dtype.char in "fdlq"):
        raise TypeError(f"an engine needs contiguous float32, float64 or int64, not {array.dtype}")
    return address(array)
