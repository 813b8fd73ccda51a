"""The limits that a Linux container, or a job scheduler, sets through control groups."""

import functools
import math
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


@functools.cache
def cores() -> float:
    """The cores that the process's quota pays for, or infinity."""
    quotas = _read("", "cpu.max") + _read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((max(1, time // period) for time, period in quotas), default=math.inf)


def memory() -> float:
    """The bytes beyond which the process would be killed, or infinity."""
    caps = _read("", "memory.max") + _read("memory", "memory.limit_in_bytes")
    return min((size for (size,) in caps), default=math.inf)


def _read(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for each group around the process that has a limit in them.

    Version 1 has a tree of groups for each `controller`. Version 2 has one, whose name is empty.
    """
    group = Path()
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
    limits = []
    for folder in (group, *group.parents):
        try:
            text = " ".join((ROOT / controller / folder / name).read_text() for name in names)
        except OSError:  # a container sees only its own group, as the root
            continue
        if text.strip()[:1].isdecimal():  # "max" and -1 mean no limit
            limits.append([int(word) for word in text.split()])
    return limits
