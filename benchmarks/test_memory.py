"""Peak working memory, as `tracemalloc` sees it: NumPy's arrays count, mapped files do not."""

import tracemalloc

import numpy as np
import pytest

import xpnet
from benchmarks.scoring import Table, Target
from xpnet.bench.workloads import Workload

MEMORY = Table("Working memory on a million rows of 32 columns", "MB", 1e-6, [Target(1)])
WORKLOAD = Workload((32, 64, 64, 1), 1024, "adam", rows=1_000_000)
BUFFERS = 32e6  # allowed whatever the number of rows


def peak_bytes(run):
    """The most that `run` holds at once, after a first call has compiled what it needs."""
    run()
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def data():
    return WORKLOAD.data()


def fit_peak(X, y, engine):
    return peak_bytes(lambda: WORKLOAD.network().fit(X, y, **WORKLOAD.settings(), engine=engine))


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize(("dtype", "order"), [("float32", "C"), ("float64", "F")])
def test_fit(record, data, engine, dtype, order):
    X = np.asarray(data[0], dtype, order)
    peak = fit_peak(X, data[1], engine)
    case = f"{engine} fit, {dtype} in {order} order, one copy allowed"
    record(MEMORY, case, peak, {"limit": X.nbytes + BUFFERS})


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fit_on_a_memory_map(record, data, engine, dtype, tmp_path):
    X, y = data
    np.save(path := tmp_path / "X.npy", X.astype(dtype))
    peak = fit_peak(np.load(path, mmap_mode="r"), y, engine)
    path.unlink()
    record(MEMORY, f"{engine} fit, {dtype} memory map", peak, {"limit": BUFFERS})


def test_fit_many(record, data):
    X, y = data
    X, networks = np.asfortranarray(X), [WORKLOAD.network(seed=seed) for seed in range(4)]
    peak = peak_bytes(lambda: xpnet.fit_many(networks, X, y, **WORKLOAD.settings()))
    case = "fit_many of 4, float32 in F order, one copy allowed"
    record(MEMORY, case, peak, {"limit": X.nbytes + BUFFERS})


@pytest.mark.parametrize("method", ["forward", "predict"])
def test_prediction(record, data, method):
    X, call = data[0].astype("float64"), getattr(WORKLOAD.network(), method)
    record(MEMORY, f"{method}, output included", peak_bytes(lambda: call(X)), {"limit": BUFFERS})
