"""Warm `fit`, loss curve included, against the peers."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training
from xpnet.bench.workloads import REFERENCE_WORKLOADS, Workload, random_workloads

FLOPS = {"cpu": 2e10, "cuda": 1e12}  # arithmetic in one timed call
STEP = ("µs a step", 1e6)
NARROW = {w.name for w in REFERENCE_WORKLOADS if max(w.sizes[1:]) <= 128}


def narrow(row):
    return row.case in NARROW


def in_a_team(row):
    return row.note.startswith("team")


ON_CUDA = [
    Target(1.75, mean=3, label="Held by a team", only=in_a_team),
    Target(1, label="Larger", only=lambda row: not in_a_team(row)),
]
REFERENCE = {
    "cpu": Table(
        "fit: reference shapes",
        *STEP,
        [Target(1.25, mean=2.5), Target(1.5, mean=2, label="Up to 128 wide", only=narrow)],
    ),
    "cuda": Table("fit on CUDA: reference shapes", *STEP, ON_CUDA),
}
RANDOM = {
    "cpu": Table("fit: random shapes", *STEP, [Target(1.25, mean=2.5)]),
    "cuda": Table("fit on CUDA: random shapes", *STEP, ON_CUDA),
}
LARGE = Table("fit on CUDA: large batches and networks", *STEP, ON_CUDA)
CLIFFS = Table("fit: other activations, outputs, precisions and batches", *STEP, [Target(1.25)])
SGEMM = Table("fit: share of NumPy's sgemm rate", *STEP, [Target(0.75)])
EAGER = {
    "cpu": Table("fit: against the eager engine", *STEP, [Target(1)]),
    "cuda": Table(
        "fit on CUDA: against the eager engine",
        *STEP,
        [Target(10, label="16 neurons", only=lambda row: row.case.startswith("13-16-1/"))],
    ),
}


def each(workloads):
    return pytest.mark.parametrize("workload", workloads, ids=lambda workload: workload.name)


def pytest_generate_tests(metafunc):
    if metafunc.function is test_random:
        workloads = random_workloads(20, metafunc.config.option.seed)
        metafunc.parametrize("workload", workloads, ids=lambda workload: workload.name)


@pytest.fixture
def race_peers(race, peers, device, kind, engine):
    def race_peers(table, workload, flops, rounds=None):
        workload = workload.scaled_to(flops)
        weights = workload.network().weights
        rivals = {name: peer.trainer(workload, weights, kind) for name, peer in peers.items()}
        ours = Training(workload, device, engine)
        race(table, workload.name, ours, rivals, per=workload.steps, rounds=rounds)

    return race_peers


@each(REFERENCE_WORKLOADS)
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_reference(race_peers, kind, workload):
    race_peers(REFERENCE[kind], workload, FLOPS[kind])


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_random(race_peers, kind, workload, pytestconfig):
    table = RANDOM[kind]
    table.title = f"{table.title.partition(',')[0]}, seed {pytestconfig.option.seed}"
    race_peers(table, workload, 3e9 if kind == "cpu" else FLOPS[kind], rounds=3)


@each(
    [
        Workload((13, 128, 1), 1024),
        Workload((13, 4096, 1), 1024),
        Workload((20, 64, 64, 1), 8192, "adam"),
        Workload((54, 512, 512, 7), 4096, "adam"),
        Workload((128, 1024, 1024, 1024, 1), 2048, "adam"),
    ]
)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_large(race_peers, kind, workload):
    race_peers(LARGE, workload, FLOPS[kind], rounds=3)


MIDDLING = Workload((32, 64, 64, 1), 128, "adam")


@each(
    [
        replace(MIDDLING, activation="tanh"),
        replace(MIDDLING, activation="sigmoid"),
        replace(MIDDLING, dtype="float64"),
        replace(MIDDLING, sizes=(32, 64, 1000)),
        replace(MIDDLING, batch_size=1),
        replace(MIDDLING, batch_size=50_000),
        Workload((13, 16, 1), 1),
        Workload((13, 16, 1), 50_000),
        Workload((13, 1024, 1), 64, activation="tanh"),
        Workload((54, 256, 256, 7), 256, "adam", dtype="float64"),
        Workload((784, 1024, 1024, 10), 256, "adam", "tanh"),
    ]
)
def test_cliffs(race_peers, workload):
    race_peers(CLIFFS, workload, 3e9, rounds=3)


@each(REFERENCE_WORKLOADS[-2:])
def test_sgemm(race, device, engine, workload):
    """The reference is a square product with as much arithmetic as all the steps' products."""
    workload = workload.scaled_to(5e10)
    side = round((workload.steps * workload.flops_per_step / 2) ** (1 / 3))
    a, b, out = np.random.default_rng(0).random((3, side, side), np.float32)
    floor = {"sgemm": lambda: np.matmul(a, b, out=out)}
    race(SGEMM, workload.name, Training(workload, device, engine), floor, per=workload.steps)


@each(REFERENCE_WORKLOADS)
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_eager(race, device, kind, workload):
    workload = workload.scaled_to(FLOPS[kind] / 5)
    workload = replace(workload, epochs=min(workload.epochs, 4))
    ours, eager = (Training(workload, device, engine) for engine in ("compiled", "eager"))
    race(EAGER[kind], workload.name, ours, {"eager": eager}, per=workload.steps, rounds=2)
