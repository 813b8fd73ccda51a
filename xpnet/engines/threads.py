"""How many threads to use, and the pool that they sleep in between jobs."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def available() -> int:
    """The least of the CPU affinity, the container's quota and `OMP_NUM_THREADS`.

    joblib and Dask limit their worker processes through that variable.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = [cores or 1, _quota()]
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


@functools.cache
def _quota() -> int:
    """The cores that the control group pays for, in its version 2 or version 1 files."""
    names = ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    words = " ".join(
        (CGROUP / name).read_text() for name in names if (CGROUP / name).exists()
    ).split()
    if len(words) < 2 or not words[0].isdecimal():
        return 2**16
    return max(1, math.floor(int(words[0]) / int(words[1])))


def submit(work: Callable[..., object], *args: object) -> Future:
    """Start `work` on a thread. Once the main thread has ended, the caller has to do it."""
    try:
        return _pool().submit(work, *args)
    except RuntimeError:
        done: Future = Future()
        done.set_result(work(*args))
        return done


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Threads are started as needed, so jobs of several callers never queue behind each other."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="xpnet")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
