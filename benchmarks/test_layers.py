"""Warm `fit` of residual networks, and of a user's own activation and loss, against the peers."""

import numpy as np
import pytest

from benchmarks.scoring import Table, Target
from benchmarks.stacks import Custom, Residual
from xpnet.bench.timing import Training

NARROW = [
    Residual.of(13, 32, 1, 64),
    Residual.of(32, 64, 5, 128),
    Residual.of(20, 128, 1, 256),
    Custom((13, 64, 1), 64),
    Custom((32, 64, 64, 1), 128, "adam"),
    Custom((20, 128, 128, 1), 256, "adam"),
]
WIDE = [
    Residual.of(54, 256, 7, 256),
    Residual.of(100, 512, 10, 256),
    Custom((54, 256, 256, 1), 256, "adam"),
    Custom((100, 512, 512, 1), 256, "adam"),
]
TARGETS = [
    Target(2, label="Up to 128 wide", only=lambda row: row.case in {w.name for w in NARROW}),
    Target(1.25, label="Wider", only=lambda row: row.case in {w.name for w in WIDE}),
]
LAYERS = Table("fit: residual networks, and users' own functions", "µs a step", 1e6, TARGETS)


@pytest.fixture
def rivals(peers):
    """scikit-learn has no such networks."""
    return {name: peer for name, peer in peers.items() if name != "sklearn"}


@pytest.mark.parametrize("workload", NARROW + WIDE, ids=lambda workload: workload.name)
def test_fit(race, rivals, device, engine, workload):
    workload = workload.scaled_to(1e10)
    weights = workload.network().weights
    theirs = {name: peer.trainer(workload, weights, "cpu") for name, peer in rivals.items()}
    race(LAYERS, workload.name, Training(workload, device, engine), theirs, per=workload.steps)


@pytest.mark.parametrize(
    "workload",
    [Residual.of(5, 9, 3, 64, rows=64, epochs=8), Custom((5, 9, 7, 1), 64, rows=64, epochs=8)],
    ids=lambda workload: workload.name,
)
def test_the_peers_give_the_same_loss_curve(rivals, workload):
    ours = workload.network().fit(*workload.data(), **workload.settings(), standardize=False)
    for name, peer in rivals.items():
        curve = peer.trainer(workload, workload.network().weights, "cpu")()
        np.testing.assert_allclose(curve, ours.train_loss, rtol=1e-5, err_msg=name)
