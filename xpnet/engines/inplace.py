"""One compiled elementwise step on the CPU, for use between the operations of an eager one."""

import numpy as np

from ..model.types import Arrays, Scalars, Step
from .cpu.layout import Packed, address
from .cpu.program import compile_program
from .cpu.target import host
from .jobs import Feed, Job, Sweep, scalar_table, signature


class InPlace:
    """A copy of a state, which each call updates where it lies.

    The step sees every array as a single row.
    """

    def __init__(self, step: Step, state: Arrays, data: Arrays, scalars: Scalars) -> None:
        """`data` and `scalars` are samples of what the calls will bring."""
        job = Job(_as_rows(state), (Feed(1, _as_rows(data)),), scalars)
        sweeps: tuple = (Sweep(step, 1),)
        self._program = compile_program(sweeps, signature(job), host(), 1)
        self._packed = Packed(job.state, self._program.geometry)
        self.state = {name: self._packed.row(name).reshape(a.shape) for name, a in state.items()}
        """Views of the state, in its own shapes."""

    def __call__(self, data: Arrays, scalars: Scalars) -> np.ndarray:
        """Run the step once, and return its total."""
        rows, total = _as_rows(data), np.zeros((1, 1))
        table = scalar_table(Job({}, (), scalars))
        pointers = self._packed.memory.address, address(table), address(total), 0
        words = 1, 1, *map(address, rows.values())
        self._program.call(self._program.board(), *pointers, 1, words, 0, (rows, table, total))
        return total


def _as_rows(arrays: Arrays) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(array).reshape(1, -1) for name, array in arrays.items()}
