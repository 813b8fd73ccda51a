"""Every layer, loss and update, against PyTorch's autograd and optimisers."""

import pytest
from torch_twins import (
    CURVES,
    LOSSES,
    OPTIMIZERS,
    activation,
    assert_trains_as_torch,
    random_case,
    torch,
)

import xpnet
from xpnet.layers import Activation, Dense, Dropout, LayerNorm, Residual
from xpnet.model.activations import ACTIVATIONS

BLOCK = Residual([LayerNorm(), Dense(9), Activation("gelu"), Dropout(0.2), Dense(6)])


def test_every_activation_has_a_twin():
    assert set(ACTIVATIONS) <= set(CURVES)


@pytest.mark.parametrize("name", CURVES)
def test_activations(backend, name):
    assert_trains_as_torch(*backend, [Dense(5), activation(name)])


@pytest.mark.parametrize("loss", LOSSES)
def test_losses(backend, loss):
    assert_trains_as_torch(*backend, [Dense(5), Activation("tanh")], loss)


@pytest.mark.parametrize("loss", ["quantile", "gaussian"])
def test_a_single_target(backend, loss):
    assert_trains_as_torch(*backend, [], loss, targets=1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_updates_of_a_residual_network(backend, optimizer):
    assert_trains_as_torch(*backend, [Dense(6, bias=False), BLOCK], optimizer=optimizer, l2=0.1)


def test_freezing_up_to_the_middle_of_a_block(backend):
    assert_trains_as_torch(*backend, [Dense(6), BLOCK], optimizer="clipped adamw", frozen=2)


@pytest.mark.parametrize("loss", ["huber", "quantile", "gaussian", "cauchy"])
def test_pytorch_as_the_namespace(loss):
    hidden = [Dense(6), BLOCK, *map(activation, CURVES)]
    assert_trains_as_torch(xpnet.Device(torch), "eager", hidden, loss, "clipped sgd")


@pytest.mark.parametrize("seed", range(9))
def test_random_stacks(backend, seed):
    assert_trains_as_torch(*backend, **random_case(seed))
