"""Compare compiled code with the eager engine, on two steps of a copy of a job."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...devices import to_host
from ...model.types import Array, Arrays
from ..jobs import Feed, Job

SHIFTS = 0.01, 0.017
"""A second attempt tells a fault from a value that rounding happened to put across a threshold."""
NUDGE = 1 + 5e-7
"""A factor that stands for float32's rounding. Steps that it throws off can judge no code."""


def sample(job: Job, batch_sizes: Sequence[int], shift: float) -> Job:
    """One epoch of a full batch and a short one, from a slightly raised state.

    Zeros in a state make steps ill-conditioned: divided by its own size, a gradient that is all
    rounding error becomes a full step in either direction.
    """
    state = {
        name: array + shift / (array.shape[0] + math.pi) if array.dtype.kind == "f" else array
        for name, array in job.state.items()
    }
    feeds = (
        Feed(min(rows, size + (size + 1) // 2), data)
        for (rows, data), size in zip(job.feeds, batch_sizes, strict=True)
    )
    scalars = {k: v[:1] if isinstance(v, list) else v for k, v in job.scalars.items()}
    return Job(state, tuple(feeds), scalars)


def compare(
    job: Job,
    batch_sizes: Sequence[int],
    compiled: Callable[[Job], Arrays],
    eager: Callable[[Job], Arrays],
    tf32: bool,
) -> str | None:
    """What is wrong with `compiled`: "" if nothing, and None if the job is too unstable to say."""
    for shift in SHIFTS:
        copy = sample(job, batch_sizes, shift)
        try:
            found = compiled(copy)
        except MemoryError:
            raise
        except Exception as error:  # CuPy's compiler, its driver and cuBLAS share no class
            return f"could not be built or launched ({type(error).__name__}: {error})"
        expected = {name: _host(array) for name, array in eager(copy).items()}
        if not all(np.isfinite(array).all() for array in expected.values()):
            return None
        if not (fault := _fault(found, expected, copy, 10 if tf32 else 1)):
            return ""
    nudged = {name: a * NUDGE if a.dtype.kind == "f" else a for name, a in copy.state.items()}
    if _fault(eager(copy._replace(state=nudged)), expected, copy, 1):
        return None
    return f"disagrees with the eager engine: {fault}"


def _fault(found: Arrays, expected: Arrays, job: Job, slack: int) -> str:
    """The state is judged by its change, since two steps leave it near where it began."""
    for name, array in expected.items():
        with np.errstate(all="ignore"):
            size, error = np.linalg.norm(array), np.linalg.norm(_host(found[name]) - array)
            if name in job.state:
                allowed = 0.02 * np.linalg.norm(array - _host(job.state[name])) + 1e-6 * size
            else:
                allowed = 1e-3 * size + 1e-6 * job.feeds[0].rows
        if not error <= slack * allowed:
            return f"{name} is off by {error:.2g}, where {slack * allowed:.2g} is allowed"
    return ""


def _host(array: Array) -> np.ndarray:
    return to_host(array).astype(np.float64)
