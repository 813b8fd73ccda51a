"""Run programs on a card: lend each a runner, and let several programs share the card."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

import cupy

from ...devices import Device
from ...model.types import Array
from ..jobs import Group, Job, Outcome, Sweep
from .program import Program
from .runner import Run, Runner, card_limits
from .staged.launch import StagedRunner
from .staged.plan import StagedProgram
from .teams.launch import TeamRunner
from .teams.plan import TeamProgram

KEPT_BYTES, KEPT_RUNNERS = 2**28, 32
"""The most that idle runners may hold, so that later calls find their workspaces and graphs."""

_idle: dict[tuple, Runner] = {}
"""By program, card and precision, and with the one that was used last at the end."""
_lock = threading.Lock()


class Launcher:
    """Runs programs on one card, which must be current.

    Each method waits for its work, even if it is interrupted. A kept workspace may have been
    allocated on another stream, whose pool would hand it out again while kernels still write to it.
    A runner that meets an error is dropped.
    """

    def __init__(self, device: Device, tf32: bool) -> None:
        self.device, self.tf32 = device, tf32
        self.card = card_limits(device.device)
        self._too_large: dict[Program, Runner] = {}
        """Runners beyond `KEPT_BYTES`, which last from one `run` to the next but no longer."""

    def run(self, work: Sequence[tuple[Program, Group]]) -> list[list[Outcome]]:
        """Run each group with its program. Teams that have a share of the card run at once."""
        programs = [program for program, _ in work]
        runners = [self._borrow(program) for program in programs]
        runs = []
        for runner, (_, (sweeps, jobs)) in zip(runners, work, strict=True):
            runner.reserve(len(jobs))
            runs.append(Run(runner.program, self.device, sweeps, jobs))
        began = time.perf_counter()  # from here on, the time grows with the epochs
        processors = sum(program.card.processors for program in programs)
        try:
            if len(programs) > 1 and processors <= self.card.processors:
                paths = self._queue_side_by_side(runners, runs)
            else:
                paths = [runner.queue(run) for runner, run in zip(runners, runs, strict=True)]
            reports = [run.reports.get() for run in runs]
        except BaseException:
            self.device.synchronize()
            raise
        seconds = time.perf_counter() - began
        outcomes = [
            run.outcomes(report, seconds, path)
            for run, report, path in zip(runs, reports, paths, strict=True)
        ]
        self._too_large |= {r.program: r for r in runners if not self._keep(r)}
        return outcomes

    def bind(self, program: Program, sweeps: tuple[Sweep], job: Job) -> Any:
        """Prepare a job for `map`, which any thread may then call on any stream."""
        runner = self._borrow(program)
        bound = runner.bind(sweeps, job)
        self.device.synchronize()
        self._keep(runner)
        return bound

    def map(self, program: Program, bound: Any, x: Array) -> tuple[Array, float]:
        """Safe across threads, since each call has a runner to itself."""
        runner = self._borrow(program)
        try:
            result = runner.map(bound, x)
        except BaseException:
            self.device.synchronize()
            raise
        self._keep(runner)
        return result

    def _queue_side_by_side(self, runners: list[Runner], runs: list[Run]) -> list[str]:
        """Give each program a stream. They start after the uploads, and end before this returns."""
        self.device.synchronize()
        paths = []
        with contextlib.ExitStack() as waits:
            for runner, run in zip(runners, runs, strict=True):
                with cupy.cuda.Stream(non_blocking=True) as stream:
                    waits.callback(stream.synchronize)
                    paths.append(runner.queue(run))
        return paths

    def _borrow(self, program: Program) -> Runner:
        if program in self._too_large:
            return self._too_large.pop(program)
        with _lock:
            if runner := _idle.pop((program, self.device.device, self.tf32), None):
                return runner
        if isinstance(program, TeamProgram):
            return TeamRunner(program, self.device)
        assert isinstance(program, StagedProgram)
        return StagedRunner(program, self.device, self.tf32)

    def _keep(self, runner: Runner) -> bool:
        """Keep `runner` for later calls if it is small enough, at the cost of the oldest ones."""
        if runner.bytes > KEPT_BYTES:
            return False
        with _lock:
            _idle[runner.program, self.device.device, self.tf32] = runner
            while len(_idle) > KEPT_RUNNERS or sum(r.bytes for r in _idle.values()) > KEPT_BYTES:
                del _idle[next(iter(_idle))]
        return True
