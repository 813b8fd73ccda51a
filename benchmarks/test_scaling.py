"""The cost of a row must not grow with the number of rows, nor with the number of epochs."""

from dataclasses import replace

import numpy as np
import pytest

import xpnet
from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training
from xpnet.bench.workloads import Workload

ROWS = Table("fit: ten times the rows", "ns a row", 1e9, [Target(0.8)])
LATE = Table("fit: late epochs, as the moments decay", "µs a step", 1e6, [Target(0.85)])


@pytest.mark.parametrize(
    ("device", "sizes", "rows"),
    [
        ("cpu", (13, 16, 1), 100_000),
        ("cpu", (13, 16, 1), 1_000_000),
        ("cpu", (13, 16, 1), 10_000_000),
        ("cpu", (32, 64, 64, 1), 1_000_000),
        ("cuda", (13, 16, 1), 1_000_000),
    ],
    indirect=["device"],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else None,
)
def test_rows(race, device, engine, sizes, rows):
    """The reference is ten fits on a tenth of the rows."""
    workload = Workload(sizes, 64, rows=rows)
    tenth = Training(replace(workload, rows=rows // 10), device, engine)
    rivals = {"a tenth of the rows": lambda: [tenth() for _ in range(10)]}
    case = f"{workload.shape} on {device}, {rows:,} rows"
    race(ROWS, case, Training(workload, device, engine), rivals, per=rows, rounds=3)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize(
    "optimizer", [xpnet.Adam(), xpnet.SGD(0.01, momentum=0.9)], ids=["adam", "momentum"]
)
def test_late_epochs(race, engine, optimizer):
    """Once most inputs fall silent, the moments of their weights decay into denormals."""
    workload = Workload((200, 128, 1), 16, rows=4096)
    X, y = workload.data()
    silent = X * (np.arange(200) < 10)
    settings = workload.settings() | {"optimizer": optimizer, "engine": engine}
    early, late = workload.network(), workload.network()
    late.fit(X, y, **settings, standardize=False)
    late.fit(silent, y, **settings | {"epochs": 4})
    race(
        LATE,
        f"{workload.shape}, {type(optimizer).__name__}, {engine}",
        lambda: late.fit(silent, y, **settings),
        {"early": lambda: early.fit(X, y, **settings)},
        per=workload.steps,
    )
