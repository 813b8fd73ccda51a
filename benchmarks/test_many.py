"""`fit_many` against JAX's `vmap`, and on a card against one network alone."""

from dataclasses import replace

import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training
from xpnet.bench.workloads import Workload

SMALL = Workload((13, 16, 1), 64, rows=1600)
MIDDLING = Workload((32, 64, 64, 1), 128, "adam", rows=2048)
LARGE = Workload((100, 128, 128, 1), 128, "adam", rows=2048)
STEP = ("µs a step of all the networks", 1e6)
VMAP = {
    "cpu": Table("fit_many", *STEP, [Target(2)]),
    "cuda": Table("fit_many on CUDA", *STEP, [Target(2)]),
}
ALONE = Table("fit_many on CUDA: against one network", *STEP, [Target(0.1)])


@pytest.mark.parametrize(
    ("workload", "count", "epochs"),
    [(SMALL, 8, 100), (SMALL, 64, 50), (SMALL, 1024, 10), (MIDDLING, 16, 10), (LARGE, 6, 10)],
    ids=lambda value: getattr(value, "shape", None),
)
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_vmap(race, jax, device, kind, engine, workload, count, epochs):
    workload = replace(workload, epochs=epochs if kind == "cpu" else 300)
    weights = [workload.network(seed=seed).weights for seed in range(count)]
    rivals = {"jax": jax.many_trainer(workload, weights, kind)}
    ours = Training(workload, device, engine, networks=count)
    race(VMAP[kind], f"{count:,} of {workload.name}", ours, rivals, per=workload.steps, rounds=3)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_against_one(race, device, engine):
    workload = replace(SMALL, epochs=300)
    many, one = (Training(workload, device, engine, networks=count) for count in (1024, 1))
    race(ALONE, f"1,024 of {workload.name}", many, {"one network": one}, per=workload.steps)
