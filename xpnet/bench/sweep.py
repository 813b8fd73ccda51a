"""Time epochs on every engine of some devices."""

from collections.abc import Iterator, Sequence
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

_CALL_SECONDS = 0.05  # short epochs are timed in calls of about this length
_EAGER_NETWORKS = 16  # the eager engine trains them in turn, so more would only take longer


@dataclass(frozen=True)
class Case:
    """A workload for one network, or for several trained by `fit_many`."""

    workload: Workload
    networks: int = 1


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


def sweep(cases: Sequence[Case], devices: Sequence[Device]) -> Iterator[Timing]:
    """Time each case. An engine that fails is reported, and the others still run."""
    for case, device, engine in product(cases, devices, ENGINES):
        if engine == "eager" and case.networks > _EAGER_NETWORKS:
            continue
        try:
            yield _time(case, device, engine)
        except Exception as error:  # CuPy's failures share no narrower base class
            yield Timing(case, str(device), engine, error=f"{type(error).__name__}: {error}")


def upload_seconds(workload: Workload, device: Device) -> float:
    """The time to copy the data to the device, which the epochs do not include."""
    return min(seconds(partial(upload, device, *workload.data())) for _ in range(3))


def _time(case: Case, device: Device, engine: str) -> Timing:
    train = Training(case.workload, device, engine, case.networks)
    settle()
    first = seconds(train)
    warm = seconds(train)
    epochs = max(round(_CALL_SECONDS / warm), 1)
    repeats = 3 if warm < 2 * _CALL_SECONDS else 1
    times = [seconds(partial(train, epochs=epochs)) / epochs for _ in range(repeats)]
    return Timing(case, str(device), engine, train.path, first, min(warm, *times))
