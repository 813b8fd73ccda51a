"""The forward and backward pass, against a worked example and finite differences."""

import numpy as np
import pytest

import xpnet
from xpnet.model.activations import ACTIVATIONS
from xpnet.model.losses import OUTPUTS

WORKED = [([[0.8, -0.4], [0.5, 0.9]], [0.1, 0.2]), ([[1.2], [-0.7]], [-0.3])]


def test_the_worked_example(backend):
    device, engine = backend
    net, x, y = xpnet.Network.from_weights(WORKED, device=device), [[1.0, 1.5]], [1]
    assert net.forward(x, engine=engine)[0, 0] == pytest.approx(0.706, abs=5e-4)
    (dW1, _), (dW2, _) = net.gradients(x, y)
    np.testing.assert_allclose(dW2, [[-0.485], [-0.338]], atol=5e-4)
    np.testing.assert_allclose(dW1, [[-0.353, 0.206], [-0.530, 0.309]], atol=5e-4)
    net.fit(x, y, epochs=1, optimizer=xpnet.SGD(0.5), engine=engine)
    assert net.forward(x, engine=engine)[0, 0] == pytest.approx(0.949, abs=5e-4)


def finite_differences(weights, loss, step=1e-6):
    slopes = []
    for array in (array for layer in weights for array in layer):
        for index in np.ndindex(array.shape):
            middle, sides = array[index], []
            for array[index] in (middle + step, middle - step, middle):
                sides.append(loss(weights))
            slopes.append((sides[0] - sides[1]) / (2 * step))
    return slopes


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_match_finite_differences(device, activation, output):
    """After a fit, so that the scaling is part of what is differentiated."""
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(1, 2, (9, 2)), rng.dirichlet([1, 1], 9), rng.random(9)
    kind = {"activation": activation, "output": output, "dtype": "float64"}
    net = xpnet.Network((2, 3, 2, 2), device=device, seed=1, **kind)
    net.fit(X, y, epochs=2, optimizer=xpnet.Adam(0.05))

    def loss(weights):
        return xpnet.Network.from_weights(weights, **kind).loss(X, y, weight)

    expected = finite_differences(net.weights, loss)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(flat(net.gradients(X, y, weight)), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("output", "y", "expected"),
    [
        ("sigmoid", [[1, 0]], np.log1p(np.exp(-1)) + np.log1p(np.exp(-2))),
        ("softmax", [1], 2 + np.log(np.exp(1) + np.exp(-2))),
        ("linear", [[0, 1]], (1 + 9) / 2),
    ],
)
def test_a_rows_loss_is_summed_over_its_outputs(device, output, y, expected):
    net = xpnet.Network.from_weights([([[1, -2]], [0, 0])], output=output, device=device)
    assert net.loss([[1], [1]], y + y) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("output", "y"), [("sigmoid", [[0, 1]]), ("softmax", [1])])
def test_saturated_outputs_have_a_finite_loss_and_still_learn(backend, output, y):
    device, engine = backend
    net = xpnet.Network.from_weights([([[1e4, -1e4]], [0, 0])], output=output, device=device)
    history = net.fit([[1]], y, epochs=2, optimizer=xpnet.SGD(1), engine=engine)
    assert history.train_loss == pytest.approx([20_000, 19_996])
