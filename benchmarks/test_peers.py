"""The races are fair only if the peers compute what xpnet computes."""

from dataclasses import replace

import numpy as np
import pytest

from xpnet.bench.workloads import Workload

pytestmark = pytest.mark.parametrize(
    "workload",
    [
        Workload((5, 9, 1), 64, "sgd", rows=64, epochs=8),
        Workload((5, 9, 7, 3), 64, "adam", "tanh", rows=64, epochs=8),
        Workload((5, 9, 4), 64, "adam", "sigmoid", "float64", rows=64, epochs=8),
    ],
    ids=lambda workload: workload.name,
)
ON_BOTH = pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)


def loss_curve(workload, seed=0):
    """These workloads take one batch an epoch, so the order of the rows does not matter."""
    network = workload.network(seed=seed)
    return network.fit(*workload.data(), **workload.settings(), standardize=False).train_loss


@ON_BOTH
def test_same_loss_curve(workload, peers, kind):
    for name, peer in peers.items():
        curve = peer.trainer(workload, workload.network().weights, kind)()
        np.testing.assert_allclose(curve, loss_curve(workload), rtol=1e-5, err_msg=name)


@ON_BOTH
def test_same_curves_for_many(workload, jax, kind):
    weights = [workload.network(seed=seed).weights for seed in range(3)]
    curves = jax.many_trainer(workload, weights, kind)()
    np.testing.assert_allclose(curves.T, [loss_curve(workload, s) for s in range(3)], rtol=1e-5)


def test_same_outputs(workload, peers):
    workload = replace(workload, dtype="float32")
    network, (X, _) = workload.network(), workload.data()
    for name, peer in peers.items():
        outputs = peer.predictor(workload, network.weights)(X)
        assert outputs.dtype == workload.dtype, name
        np.testing.assert_allclose(outputs, network.forward(X), rtol=1e-5, err_msg=name)
