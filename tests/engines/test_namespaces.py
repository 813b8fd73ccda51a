"""The network is written once: PyTorch and JAX run it, and get NumPy's numbers."""

import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xpnet
from xpnet.devices import device_of
from xpnet.sklearn import MLPClassifier, MLPRegressor, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(1e6, 2, (24, 3))  # float32 would lose most of the digits
X.flags.writeable = False
CODES, AMOUNTS = X.argmax(axis=1), X[:, 0] - X[:, 1]


@pytest.fixture(params=["torch", "jax.numpy"])
def other(request):
    return xpnet.Device(pytest.importorskip(request.param))


def test_torch_and_its_wrapper_are_one_device():
    torch = pytest.importorskip("torch")
    wrapped = xpnet.Device(importlib.import_module("array_api_compat.torch"))
    assert wrapped == xpnet.Device(torch, "cpu") == device_of(torch.ones(1))
    assert wrapped.xp is xpnet.Device(torch).xp


@pytest.mark.parametrize(
    ("settings", "y", "optimizer"),
    [
        ({"sizes": (3, 3, 3), "dtype": "float64"}, CODES, xpnet.Adam(0.01)),
        ({"sizes": (3, 3, 1), "activation": "silu"}, CODES == 1, xpnet.SGD(0.1, 0.9)),
        ({"sizes": (3, 3, 1), "activation": "tanh", "output": "linear"}, AMOUNTS, xpnet.SGD(0.1)),
        ({"sizes": (3, 3, 1), "activation": "sigmoid", "output": "poisson"}, CODES, xpnet.SGD(0.1)),
    ],
    ids=["softmax", "sigmoid", "linear", "poisson"],
)
def test_a_network_trains_as_on_numpy(other, settings, y, optimizer):
    def results(device):
        net = xpnet.Network(**settings, device=device, seed=0)
        options = {"batch_size": 12, "dropout": 0.2, "l2": 0.1, "sample_weight": 1.0 + CODES}
        history = net.fit(X, y, epochs=3, optimizer=optimizer, validation=(X, y), **options)
        assert net.device == device
        found = [history.train_loss, history.val_loss, net.forward(X), net.predict(X)]
        return [*found, net.loss(X, y), net.gradients(X, y)[1][0], net.layer_values(X)[0][1]]

    tolerance = 1e-8 if "dtype" in settings else 1e-4
    for found, expected in zip(results(other), results("cpu"), strict=True):
        assert type(found) is type(expected)
        assert np.asarray(found).dtype == np.asarray(expected).dtype
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_a_network_is_stored_moved_and_given_the_namespaces_arrays(other, tmp_path):
    net = xpnet.Network((3, 3, 3), device=other, dtype="float64", seed=0)
    net.fit(other.asarray(X), other.asarray(CODES), epochs=1, batch_size=12)
    net.save(tmp_path / "net")
    expected = net.to("cpu").forward(X)
    for twin in (pickle.loads(pickle.dumps(net)), xpnet.load(tmp_path / "net", other)):
        assert twin.device == other
        assert_allclose(found := twin.forward(other.asarray(X)), expected)
        assert found.flags.writeable
    with pytest.raises(ValueError, match="missing value"):
        net.forward([[1, np.nan, 3]])


def test_rows_of_several_batches_are_joined(other):
    net, rows = xpnet.Network((3, 2**13, 1), seed=0), X - 1e6
    assert_allclose(net.to(other).forward(rows), net.forward(rows, engine="eager"), rtol=1e-4)


def test_a_perceptron_learns_as_on_numpy(other):
    pair = [xpnet.Perceptron(3, device=device) for device in (other, "cpu")]
    mistakes = [each.fit(X - 1e6, CODES == 0, epochs=2).mistakes for each in pair]
    assert mistakes[0] == mistakes[1]
    assert_array_equal(*(each.predict(X - 1e6) for each in pair))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPClassifier(3, max_iter=3, early_stopping=True, validation_fraction=0.5), CODES),
        (MLPRegressor(hidden_layer_sizes=3, solver="lbfgs", max_iter=3), AMOUNTS),
    ],
    ids=["adam", "lbfgs"],
)
def test_an_estimator_trains_as_on_numpy(other, model, y):
    there = clone(clone(model).set_params(device=other, random_state=0))
    there.fit(other.asarray(X), other.asarray(y))
    here = clone(model).set_params(random_state=0).fit(X, y)
    found, expected = (getattr(m, "predict_proba", m.predict) for m in (there, here))
    assert_allclose(found(other.asarray(X)), expected(X), rtol=1e-3, atol=1e-4)


def test_a_tabular_estimator_trains_on_torch():
    model = TabularRegressor(n_members=1, hidden_layer_sizes=2, epochs=1, random_state=0)
    there = clone(model).set_params(device=xpnet.Device(pytest.importorskip("torch")))
    assert_allclose(there.fit(X, AMOUNTS).predict(X), model.fit(X, AMOUNTS).predict(X), atol=1e-3)


def test_jax_keeps_its_own_precision_outside():
    jnp = pytest.importorskip("jax.numpy")
    xpnet.Network((3, 1), device=xpnet.Device(jnp), dtype="float64").forward(X)
    assert jnp.asarray(X).dtype == np.float32


def test_a_tensor_with_a_gradient_or_of_bfloat16_is_read():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X - 1e6, dtype=torch.bfloat16, requires_grad=True)
    plain = rows.detach().float().numpy()
    model = MLPRegressor(hidden_layer_sizes=3, max_iter=3, random_state=0)
    expected = clone(model).fit(plain, plain[:, 0]).predict(plain)
    assert_array_equal(model.fit(rows, rows[:, 0]).predict(rows), expected)
