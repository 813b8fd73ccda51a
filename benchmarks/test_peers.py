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


class Frozen(Workload):
    """Nothing is learnt, so an epoch's loss shows whether it took each row once."""

    learning_rate = 1e-30


def loss_curve(workload, seed=0):
    network = workload.network(seed=seed)
    return network.fit(*workload.data(), **workload.settings(), standardize=False).train_loss


@ON_BOTH
def test_same_loss_curve(workload, peers, kind):
    """With one batch an epoch, it does not matter that the libraries shuffle differently."""
    for name, peer in peers.items():
        curve = peer.trainer(workload, workload.network().weights, kind)()
        np.testing.assert_allclose(curve, loss_curve(workload), rtol=1e-5, err_msg=name)


@ON_BOTH
def test_same_progress_in_small_batches(workload, peers, kind):
    """The loss falls as far as in xpnet, by a margin that half the steps would miss."""
    workload = replace(workload, rows=512, batch_size=32, epochs=2)
    start = workload.network().loss(*workload.data())
    fall = pytest.approx(start - loss_curve(workload)[-1], rel=0.1)
    assert start - loss_curve(replace(workload, batch_size=64))[-1] != fall
    for name, peer in peers.items():
        assert start - peer.trainer(workload, workload.network().weights, kind)()[-1] == fall, name


def test_same_rows_in_small_batches(workload, peers, kind):
    workload = Frozen(**vars(replace(workload, batch_size=16, epochs=3)))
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
