"""Layers, losses and updates as CUDA code, against PyTorch."""

import numpy as np
import pytest
from cuda_cases import shaped
from torch_twins import CAUCHY, CURVES, LOSSES, activation, assert_trains_as_torch, random_case

import xpnet
from xpnet.layers import Activation, Dense, Dropout, LayerNorm, Residual

BLOCK = Residual([LayerNorm(), Dense(9), Activation("gelu"), Dropout(0.2), Dense(6)])


def test_activations(gpu):
    """Side by side in one network, since each network costs three compilations."""
    branches = [Residual([Dense(4), activation(name)]) for name in CURVES]
    with shaped("one block"):
        assert_trains_as_torch(gpu, "compiled", branches, optimizer="sgd")


@pytest.mark.parametrize("loss", LOSSES)
def test_losses(gpu, loss):
    with shaped("staged"):
        assert_trains_as_torch(gpu, "compiled", [], loss)


@pytest.mark.parametrize(
    ("shape", "optimizer"), [("partial grid", "clipped sgd"), ("staged", "clipped adamw")]
)
def test_updates_of_a_residual_network(gpu, shape, optimizer):
    with shaped(shape):
        assert_trains_as_torch(gpu, "compiled", [Dense(6), BLOCK], "quantile", optimizer, l2=0.1)


@pytest.mark.parametrize("seed", [7])
def test_random_stacks(gpu, seed):
    assert_trains_as_torch(gpu, "compiled", **random_case(seed))


def test_host_data_needs_no_kernel_of_cupys(machine):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(40, 4)), rng.normal(size=40), rng.random(40)
    net = xpnet.Network((4, 5, 2), output=xpnet.losses.Gaussian(), device="cuda", seed=0)
    machine.log.clear()
    watched = {"validation": 0.2, "monitor": lambda y, outputs: np.abs(y - outputs[:, 0]).mean()}
    with shaped("staged"):
        net.fit(X, y, epochs=2, sample_weight=weight, **watched)
        assert net.input_gradients(X).shape == (40, 2, 4)
        net.with_head(1, output=CAUCHY).fit(X, y, epochs=1, frozen=1)
    assert machine.count("operation") == 0
