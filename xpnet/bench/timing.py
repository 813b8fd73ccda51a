"""Timers that wait for the device, and for other libraries' threads to go quiet."""

import time
from collections.abc import Callable
from typing import Any

from xpnet import History, fit_many
from xpnet.bench.workloads import Workload
from xpnet.devices import Device


def seconds(run: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def settle() -> None:
    """Sleep until this process is idle, for half a second at most.

    BLAS and OpenMP threads spin for a while after their work, and would slow whatever runs next.
    """
    for _ in range(25):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def upload(device: Device, *arrays: Any) -> list[Any]:
    """Copy host arrays to the device, and wait for them to arrive."""
    copies = [device.asarray(array) for array in arrays]
    device.synchronize()
    return copies


class Training:
    """A workload with its data already on the device. Each call trains on, then waits for it."""

    def __init__(
        self, workload: Workload, device: Device, engine: str = "auto", networks: int = 1
    ) -> None:
        self.device = device
        self.networks = [workload.network(device, seed) for seed in range(networks)]
        self.data = upload(device, *workload.data())
        self.settings: dict[str, Any] = workload.settings() | {"engine": engine}
        self.path = ""

    def __call__(self, **changes: Any) -> History:
        """Run `fit`, or `fit_many` for several networks, and return the first history."""
        settings = self.settings | changes
        if len(self.networks) == 1:
            history = self.networks[0].fit(*self.data, **settings)
        else:
            history = fit_many(self.networks, *self.data, **settings)[0]
        self.device.synchronize()
        self.path = history.path
        return history
