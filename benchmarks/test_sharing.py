"""xpnet's threads as neighbours: two fits at once must not collapse, and idle means idle."""

import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from functools import cache, partial
from multiprocessing import get_context

import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training, settle
from xpnet.bench.workloads import REFERENCE_WORKLOADS
from xpnet.devices import resolve

TOGETHER = Table("Two fits at once", "ms for both", 1e3, [Target(0.8)])
IDLE = Table("Processor time in an idle half second after a fit", "ms", 1e3, [Target(1)])
POOLS = {
    "threads": ThreadPoolExecutor,
    "processes": partial(ProcessPoolExecutor, mp_context=get_context("spawn")),
}


@cache
def training(workload, worker):
    return Training(workload.scaled_to(3e10), resolve("cpu"))


def train(workload, worker):
    training(workload, worker)()


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    "workload", [REFERENCE_WORKLOADS[index] for index in (2, 5, 6, 7)], ids=lambda w: w.name
)
def test_two_fits(race, workload, pool):
    with POOLS[pool](1) as first, POOLS[pool](1) as second:
        starts = [partial(p.submit, train, workload, i) for i, p in enumerate((first, second))]

        def together():
            return [job.result() for job in wait([start() for start in starts]).done]

        def in_turn():
            return [start().result() for start in starts]

        race(TOGETHER, f"{workload.name}, {pool}", together, {"in turn": in_turn}, rounds=3)


def test_idle(record):
    workload = REFERENCE_WORKLOADS[6]
    train(workload, 0)
    settle()  # making the data woke BLAS's threads
    train(workload, 0)
    before = time.process_time()
    time.sleep(0.5)
    record(IDLE, workload.name, max(time.process_time() - before, 1e-6), {"limit": 0.005})
