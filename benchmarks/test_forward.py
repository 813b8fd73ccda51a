"""`forward`, input checks included: on the CPU, and on a card from either side."""

from dataclasses import replace
from itertools import count

import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import Training
from xpnet.bench.workloads import REFERENCE_WORKLOADS, Workload

FORWARD = Table("forward", "µs a call", 1e6, [Target(1.1, mean=2)])
NEW_COUNTS = Table("forward: a new row count in each call", "µs a call", 1e6, [Target(0.8)])
ON_CUDA = Table("forward on CUDA", "µs a call", 1e6, [Target(1)])
ONE_ROW = Table("forward on CUDA: one row that is on the card", "µs a call", 1e6, [Target(1)])

SHAPES = [REFERENCE_WORKLOADS[index] for index in (0, 2, 5, 6, 7)]
CASES = [replace(shape, rows=rows) for shape in SHAPES for rows in (1, 1000, 1_000_000)]
CASES.pop()  # a million rows through the widest network take the peers minutes


def trained(workload, device):
    """A network that has learnt its scaling, as a user's has."""
    training = Training(replace(workload, rows=workload.batch_size), device)
    training()
    return training.networks[0]


def race_calls(race, table, case, network, X, rivals):
    """Race `forward(X)` against `rivals`, each a function and its input, over many calls."""
    calls = min(max(10**9 // (network.n_parameters * max(len(X), 16)), 1), 500)

    def repeatedly(forward, X):
        def run():
            for _ in range(calls):
                forward(X)

        return run

    rivals = {name: repeatedly(*rival) for name, rival in rivals.items()}
    rounds = 5 if calls > 1 else 2
    return race(table, case, repeatedly(network.forward, X), rivals, per=calls, rounds=rounds)


each_case = pytest.mark.parametrize("workload", CASES, ids=lambda w: f"{w.shape}/{w.rows}")


@each_case
def test_forward(race, peers, device, workload):
    network, (X, _) = trained(workload, device), workload.data()
    rivals = {name: (peer.predictor(workload, network.weights), X) for name, peer in peers.items()}
    race_calls(race, FORWARD, f"{workload.shape} on {len(X):,}", network, X, rivals)


@each_case
@pytest.mark.parametrize("source", ["host", "card"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_on_a_card(race, record, peers, device, workload, source):
    """Each call ends with its result ready, where its input came from."""
    if "torch" not in peers:
        pytest.skip("PyTorch is not installed for CUDA")
    import torch

    network, (X, _) = trained(workload, device), workload.data()
    model = peers["torch"].probabilities(workload, network.weights, "cuda")
    if source == "host":
        rival = lambda X: model(torch.from_numpy(X).cuda()).cpu().numpy(), X
    else:
        rival = lambda X: (model(X), torch.cuda.synchronize()), torch.from_numpy(X).cuda()
        X = device.asarray(X)
    case = f"{workload.shape} on {len(X):,}, from the {source}"
    row = race_calls(race, ON_CUDA, case, network, X, {"torch": rival})
    if source == "card" and len(X) == 1:
        record(ONE_ROW, workload.shape, row.cost, {"limit": 45e-6})


def test_new_row_counts(race, device):
    workload = Workload((32, 64, 64, 1), 128, rows=4096)
    network, (X, _) = trained(workload, device), workload.data()
    unseen = count(2000)

    def new():
        return [network.forward(X[: next(unseen)]) for _ in range(20)]

    def same():
        return [network.forward(X[:2050]) for _ in range(20)]

    race(NEW_COUNTS, f"{workload.shape} on about 2,000", new, {"one row count": same}, per=20)
