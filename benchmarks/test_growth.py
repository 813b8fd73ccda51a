"""A thousand fits of varied shapes must not grow the process, once its caches are full."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest

import xpnet
from benchmarks.scoring import Table, Target

GROWTH = Table("Resident memory after 1,000 fits of 250 shapes", "MB", 1e-6, [Target(1)])
FITS, WARM_UP, SLACK = 1000, 300, 10e6


def resident_after_each_fit(engine):
    """Every fourth fit has a new shape, so the compiled engine keeps compiling and evicting."""
    rng, resident = np.random.default_rng(0), []
    for fit in range(FITS):
        if fit % 4 == 0:
            sizes = (int(rng.integers(1, 30)), int(rng.integers(1, 100)), 1)
        X = rng.normal(size=(rng.integers(10, 1000), sizes[0]))
        net = xpnet.Network(sizes)
        net.fit(X, X[:, 0] > 0, epochs=1, optimizer=xpnet.SGD(), engine=engine, progress=False)
        net.predict(X, engine=engine)
        resident.append(psutil.Process().memory_info().rss)
    return resident


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_growth(record, engine):
    # In a new process, where a leak cannot hide in memory that other benchmarks have freed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        resident = pool.submit(resident_after_each_fit, engine).result()
    limit = {f"after {WARM_UP}, plus {SLACK / 1e6:g} MB": resident[WARM_UP - 1] + SLACK}
    record(GROWTH, engine, resident[-1], limit)
