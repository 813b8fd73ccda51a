"""The compiled CUDA engine: generated kernels, tried against the eager engine before first use."""

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...devices import Device
from ...errors import DeviceError
from ...model.types import Array, Arrays, Step
from ..eager import EagerEngine
from ..jobs import Feed, Job, Mapper, Outcome, Sweep, signature
from . import plan, trial

if TYPE_CHECKING:
    from .launch import Runner

_faults: "weakref.WeakKeyDictionary[plan.Program, dict[tuple, str]]" = weakref.WeakKeyDictionary()
"""For each program, card and precision that has been tried: what was wrong, or ""."""


class CudaEngine:
    """Runs jobs on one card. With `fallback`, code that fails its trial gives way to eager code.

    It keeps its workspaces and graphs from one `run` to the next, and they are freed with it.
    """

    def __init__(self, device: Device, tf32: bool = False, fallback: bool = False) -> None:
        self.device, self.tf32, self.fallback = device, tf32, fallback
        self._eager = EagerEngine(device)
        self._programs: dict[tuple, plan.Program] = {}
        self._runners: dict[plan.Program, Runner] = {}

    def run(self, sweeps: tuple[Sweep, ...], jobs: Sequence[Job]) -> list[Outcome]:
        with self.device.active():
            program = self._program(sweeps, jobs)

            def compiled(jobs: Sequence[Job]) -> list[Outcome]:
                if program not in self._runners:
                    self._runners[program] = self._runner(program)
                return self._runners[program].run(sweeps, jobs)

            passed = self._passes(
                program,
                sweeps,
                jobs,
                lambda job: _arrays(compiled([job, job])[1]),  # in a second block, or from a graph
                lambda job: _arrays(self._eager.run(sweeps, [job])[0]),
            )
            return compiled(jobs) if passed else self._eager.run(sweeps, jobs)

    def bind(self, step: Step, state: Arrays, data: Arrays) -> Mapper:
        return functools.partial(self._map, (Sweep(step),), state, data)

    def _map(
        self, sweeps: tuple[Sweep], state: Arrays, data: Arrays, x: Array
    ) -> tuple[Array, float]:
        """Each call has a runner of its own, so that threads share no workspace."""

        def compiled(job: Job) -> tuple[Array, float]:
            node = program.plans[0].output
            assert node is not None
            output = self.device.xp.empty((job.feeds[0].rows, node.shape[1]), dtype=node.dtype)
            (outcome,) = self._runner(program).run(sweeps, [job], output)
            return output, float(outcome.totals[0, 0])

        def eager(job: Job) -> tuple[Array, float]:
            return self._eager.bind(sweeps[0].step, job.state, data)(x[: job.feeds[0].rows])

        with self.device.active():
            job = Job(state, (Feed(x.shape[0], {"x": x, **data}),))
            program = self._program(sweeps, [job])
            passed = self._passes(
                program,
                sweeps,
                [job],
                lambda job: {"the output": compiled(job)[0]},
                lambda job: {"the output": eager(job)[0]},
            )
            return compiled(job) if passed else eager(job)

    def _program(self, sweeps: tuple[Sweep, ...], jobs: Sequence[Job]) -> plan.Program:
        """The first choice stands while jobs drop out, so results cannot depend on when they do."""
        from .launch import card_limits

        key = sweeps, plan.limits_of(sweeps, jobs), signature(jobs[0])
        if key not in self._programs:
            self._programs[key] = plan.choose(sweeps, jobs, key[2], card_limits(self.device.device))
        return self._programs[key]

    def _runner(self, program: plan.Program) -> "Runner":
        from .launch import runner

        return runner(program, self.device, self.tf32)

    def _passes(
        self,
        program: plan.Program,
        sweeps: tuple[Sweep, ...],
        jobs: Sequence[Job],
        compiled: Callable[[Job], Arrays],
        eager: Callable[[Job], Arrays],
    ) -> bool:
        """Whether `program` may run here. The first job that does not diverge at once decides."""
        faults, key = _faults.setdefault(program, {}), (self.device, self.tf32)
        if first_use := key not in faults:
            for job in jobs:
                sizes = [size for _, size, _ in program.batches(sweeps, job)]
                if (fault := trial.compare(job, sizes, compiled, eager, self.tf32)) is not None:
                    faults[key] = fault
                    break
        if not faults.get(key):
            return True
        message = f"The compiled code for {self.device} {faults[key]}."
        if not self.fallback:
            raise DeviceError(f'{message} Use engine="eager", and please report this.')
        if first_use:
            warnings.warn(f"{message} The eager engine takes over.", RuntimeWarning, stacklevel=2)
        return False


def _arrays(outcome: Outcome) -> Arrays:
    return {**outcome.state, "the total": outcome.totals}
