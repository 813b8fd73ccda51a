"""`engine="auto"` against both engines. Each run is a new process, so compiling counts."""

import pytest

from benchmarks.scoring import Table, Target
from benchmarks.test_cold import python

AUTO = Table('engine="auto", from cold', "ms", 1e3, [Target(0.6)])

TIME_FITS = """
import numpy as np
from xpnet.bench.timing import seconds
from xpnet.bench.workloads import Workload
workload = Workload({sizes}, 64, "adam", rows={rows}, epochs={epochs})
network, (X, y) = workload.network(), workload.data()
settings = workload.settings() | dict(engine={engine!r})
lengths = [{rows}, *np.random.default_rng(0).integers(1, {rows}, {calls} - 1)]
print(seconds(lambda: [network.fit(X[:n], y[:n], **settings) for n in lengths]))
"""


@pytest.mark.parametrize(
    ("sizes", "rows", "epochs", "calls"),
    [
        ((13, 16, 1), 10, 1, 1),
        ((13, 16, 1), 10, 100, 1),
        ((13, 16, 1), 1000, 10, 1),
        ((13, 16, 1), 1000, 100, 1),
        ((13, 16, 1), 100_000, 5, 1),
        ((13, 16, 1), 10_000_000, 1, 1),
        ((54, 256, 256, 7), 1000, 1, 1),
        ((54, 256, 256, 7), 10_000, 5, 1),
        ((13, 16, 1), 200, 1, 10),
        ((13, 16, 1), 200, 1, 1000),
    ],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else None,
)
def test_auto(record, sizes, rows, epochs, calls):
    def run(engine):
        job = {"sizes": sizes, "rows": rows, "epochs": epochs, "calls": calls}
        return python("-c", TIME_FITS.format(**job, engine=engine))

    # On ten million rows the eager engine would take far longer, and is plainly not the better.
    engines = ["auto", "compiled", "eager"][: 2 if rows > 1_000_000 else 3]
    turns = [[run(engine) for engine in engines] for _ in range(1 if rows > 1_000_000 else 2)]
    best = dict(zip(engines, map(min, zip(*turns, strict=True)), strict=True))
    work = f"{calls:,} fits of up to {rows} rows" if calls > 1 else f"{epochs} x {rows:,} rows"
    record(AUTO, f"{'-'.join(map(str, sizes))}, {work}", best.pop("auto"), best)
