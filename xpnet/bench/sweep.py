"""Time epochs on every engine of some devices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from xpnet.bench.timing import Training, seconds, settle, upload
from xpnet.bench.workloads import Workload
from xpnet.devices import Device

SHAPES = ((13, 16, 1), (13, 128, 1), (13, 1024, 1), (13, 4096, 1), (13, 256, 256, 256, 1))
BATCH_SIZES = (64, 1024)
NETWORKS = (16, 256)
ENGINES = ("eager", "compiled")

_EAGER_NETWORKS = 16  # the eager engine trains them in turn, so more would only take longer


@dataclass(frozen=True)
class Case:
    """A workload for one network, or for several trained by `fit_many`."""

    workload: Workload
    networks: int = 1

    def __str__(self) -> str:
        count = f"{self.networks:,} x " if self.networks > 1 else ""
        return f"{count}{self.workload.shape}, batch {self.workload.batch_size}"


@dataclass(frozen=True)
class Timing:
    """How one engine of one device did. After a failure the times are None."""

    case: Case
    device: str
    engine: str
    path: str = ""
    first_call_seconds: float | None = None
    epoch_seconds: float | None = None
    error: str | None = None

    @property
    def rows_per_second(self) -> float | None:
        """Rows trained on, counted once for each network."""
        rows = self.case.workload.rows * self.case.networks
        return rows / self.epoch_seconds if self.epoch_seconds else None


def plan(cases: Sequence[Case], devices: Sequence[Device]) -> list[tuple[Case, Device, str]]:
    """The arguments for each call of `measure`."""
    return [
        (case, device, engine)
        for case, device, engine in product(cases, devices, ENGINES)
        if engine != "eager" or case.networks <= _EAGER_NETWORKS
    ]


def measure(case: Case, device: Device, engine: str) -> Timing:
    """Time one case. A failure is part of the result, so that a sweep can go on."""
    try:
        train = Training(case.workload, device, engine, case.networks)
        settle()
        first = seconds(train)
        epoch = _epoch_seconds(train, call_seconds=0.05 if case.networks == 1 else 0.25)
    except Exception as error:  # CuPy's failures share no narrower base class
        return Timing(case, str(device), engine, error=f"{type(error).__name__}: {error}")
    return Timing(case, str(device), engine, train.path, first, epoch)


def upload_seconds(workload: Workload, device: Device) -> float:
    """The time to copy the data to the device, which the epochs do not include."""
    copy = partial(upload, device, *workload.data())
    return min(seconds(copy) for _ in range(3))


def _epoch_seconds(train: Training, call_seconds: float) -> float:
    """The best of up to four calls, with enough epochs in each to dilute the cost of calling."""
    best = seconds(train)
    for _ in range(3):
        if epochs := round(call_seconds / best):
            best = min(best, seconds(partial(train, epochs=epochs)) / epochs)
    return best
