"""`forward` from a NumPy array to a NumPy array, input checks included."""

from dataclasses import replace
from itertools import count

import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training
from xpnet.bench.workloads import REFERENCE_WORKLOADS, Workload

FORWARD = Table("forward", "µs a call", 1e6, [Target(1.1, mean=2)])
NEW_COUNTS = Table("forward: a new row count in each call", "µs a call", 1e6, [Target(0.8)])

SHAPES = [REFERENCE_WORKLOADS[index] for index in (0, 2, 5, 6, 7)]
CASES = [replace(shape, rows=rows) for shape in SHAPES for rows in (1, 1000, 1_000_000)]
CASES.pop()  # a million rows through the widest network take the peers minutes


def trained(workload, device):
    """A network that has learnt its scaling, as a user's has."""
    training = Training(replace(workload, rows=workload.batch_size), device, "eager")
    training()
    return training.networks[0]


@pytest.mark.parametrize("workload", CASES, ids=lambda w: f"{w.shape}/{w.rows}")
def test_forward(race, peers, device, workload):
    network, (X, _) = trained(workload, device), workload.data()
    calls = min(max(10**9 // (network.n_parameters * max(len(X), 16)), 1), 500)

    def repeatedly(forward):
        def run():
            for _ in range(calls):
                forward(X)

        return run

    weights = network.weights
    rivals = {name: repeatedly(peer.predictor(workload, weights)) for name, peer in peers.items()}
    case = f"{workload.shape} on {len(X):,}"
    race(FORWARD, case, repeatedly(network.forward), rivals, per=calls, rounds=2 + 3 * (calls > 1))


def test_new_row_counts(race, device):
    workload = Workload((32, 64, 64, 1), 128, rows=4096)
    network, (X, _) = trained(workload, device), workload.data()
    unseen = count(2000)

    def new():
        return [network.forward(X[: next(unseen)]) for _ in range(20)]

    def same():
        return [network.forward(X[:2050]) for _ in range(20)]

    race(NEW_COUNTS, f"{workload.shape} on about 2,000", new, {"one row count": same}, per=20)
