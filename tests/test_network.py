"""Making a network, and using it without training."""

import subprocess
import sys

import numpy as np
import pytest

import xpnet


@pytest.mark.parametrize(
    ("sizes", "count"), [((3, 4, 1), 21), ((3, 64, 64, 1), 4481), ((5, 2), 12)]
)
def test_parameter_counts(device, sizes, count):
    net = xpnet.Network(sizes, device=device)
    assert net.n_parameters == sum(W.size + b.size for W, b in net.weights) == count


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 300), ("tanh", 2 / 500)])
def test_initial_weights_are_hes_or_glorots_and_equal_on_every_device(device, activation, variance):
    here, on_cpu = (
        xpnet.Network((300, 200, 1), activation=activation, device=place, seed=5).weights[0]
        for place in (device, "cpu")
    )
    assert here[0].var() == pytest.approx(variance, rel=0.03)
    assert not here[1].any()
    assert np.array_equal(here[0], on_cpu[0])


@pytest.mark.parametrize(
    ("outputs", "output", "finish", "decide"),
    [
        (1, None, lambda z: 1 / (1 + np.exp(-z)), lambda z: z[:, 0] > 0),
        (3, "sigmoid", lambda z: 1 / (1 + np.exp(-z)), lambda z: z > 0),
        (3, None, lambda z: np.exp(z) / np.exp(z).sum(1, keepdims=True), lambda z: z.argmax(1)),
        (1, "linear", lambda z: z, lambda z: z[:, 0]),
        (3, "linear", lambda z: z, lambda z: z),
    ],
)
def test_forward_and_predict_follow_the_formula(backend, outputs, output, finish, decide):
    device, engine = backend
    rng = np.random.default_rng(0)
    X, W1, b1, W2, b2 = (rng.normal(size=s) for s in [(1500, 4), (4, 6), 6, (6, outputs), outputs])
    weights = [(W1, b1), (W2, b2)]
    net = xpnet.Network.from_weights(weights, output=output, dtype="float64", device=device)
    z = np.maximum(X @ W1 + b1, 0) @ W2 + b2
    np.testing.assert_allclose(net.forward(X, engine=engine), finish(z), atol=1e-12)
    np.testing.assert_allclose(net.predict(X, engine=engine), decide(z), atol=1e-12)


def test_nothing_is_shared_with_the_caller(backend):
    device, engine = backend
    W, b = np.ones((2, 1), np.float32), np.zeros(1, np.float32)
    net = xpnet.Network.from_weights([(W, b)], output="linear", device=device)
    first = net.forward([[1, 2]], engine=engine)
    W[:] = net.weights[0][0][:] = 7
    assert net.forward([[3, 4]], engine=engine) == 7
    assert first == 3


def test_importing_loads_nothing_heavy():
    heavy = {"cupy", "sklearn", "llvmlite", "matplotlib", "pandas", "tqdm"}
    check = f"import sys, xpnet; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
