"""The public interface with device="cuda", on both engines, against the CPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_cases import examples, shaped

import xpnet
from xpnet.devices import device_of, to_host

SIZES = (4, 6, 3)
X, Y = examples(SIZES, 50)
FIT = {"epochs": 3, "batch_size": 16, "validation": (X[:11], Y[:11])}
engines = pytest.mark.parametrize("engine", ["eager", "compiled"])


def network(device, seed=0):
    return xpnet.Network(SIZES, device=device, dtype="float64", seed=seed)


def assert_alike(net, reference):
    for found, expected in zip(net.weights, reference.weights, strict=True):
        np.testing.assert_allclose(np.vstack(found), np.vstack(expected), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("engine", "shape", "path"),
    [
        ("eager", "one block", "array API"),
        ("compiled", "one block", "team of 1 block"),
        ("compiled", "grid", "team of 4 blocks, 2 x 2"),
        ("compiled", "staged", "staged, CUDA graph"),
    ],
)
def test_fit_and_forward(gpu, engine, shape, path):
    net, reference = network("cuda"), network("cpu")
    with shaped(shape):
        history = net.fit(X, Y, engine=engine, **FIT)
        outputs = net.forward(X, engine=engine)
    expected = reference.fit(X, Y, engine="eager", **FIT)
    assert (history.engine, history.path) == (engine, path)
    np.testing.assert_allclose(history.train_loss, expected.train_loss, rtol=1e-9)
    np.testing.assert_allclose(history.val_loss, expected.val_loss, rtol=1e-9)
    assert_alike(net, reference)
    assert type(outputs) is np.ndarray
    np.testing.assert_allclose(outputs, reference.forward(X, engine="eager"), rtol=1e-9)
    assert net.loss(X, Y) == pytest.approx(reference.loss(X, Y))
    np.testing.assert_allclose(net.gradients(X, Y)[0][0], reference.gradients(X, Y)[0][0])


def test_training_carries_on_across_engines_devices_and_pickles(gpu):
    net, reference = network("cuda"), network("cpu")
    for engine in ("compiled", "eager", "compiled"):
        net.fit(X, Y, engine=engine, **FIT)
    net = pickle.loads(pickle.dumps(net)).to("cpu")
    net.fit(X, Y, engine="eager", **FIT)
    reference.fit(X, Y, engine="eager", **{**FIT, "epochs": 12})
    assert_alike(net, reference)


@engines
def test_device_arrays_stay_on_the_card_and_are_not_modified(gpu, engine):
    net, reference = network("cuda"), network("cpu")
    x, y = gpu.asarray(np.asfortranarray(X)), gpu.asarray(Y)
    net.fit(x, y, engine=engine, **FIT)
    reference.fit(X, Y, engine="eager", **FIT)
    first, second = net.forward(x, engine=engine), net.forward(x[::-1], engine=engine)
    assert device_of(first) == device_of(net.predict(x, engine=engine)) == gpu
    np.testing.assert_allclose(to_host(first), reference.forward(X, engine="eager"), rtol=1e-9)
    np.testing.assert_allclose(to_host(second), to_host(first)[::-1], rtol=1e-12)
    np.testing.assert_array_equal(to_host(x), X)
    assert device_of(reference.forward(x, engine="eager")) == gpu


@engines
def test_missing_values_are_named(gpu, engine):
    bad = X.copy()
    bad[7, 2] = np.nan
    net = network("cuda")
    with pytest.raises(ValueError, match=r"NaN.*row 7, column 2"):
        net.fit(gpu.asarray(bad), Y, engine=engine)
    with pytest.raises(ValueError, match=r"NaN.*row 7, column 2"):
        net.forward(gpu.asarray(bad), engine=engine)


@engines
def test_fit_many_with_early_stopping_and_a_network_that_diverges(gpu, engine):
    rates = [1e200, 0.01, 0.3, 2.0]
    settings = {**FIT, "epochs": 8, "patience": 1}
    nets = [network("cuda", seed) for seed in range(4)]
    with pytest.warns(RuntimeWarning, match=r"Networks \[0\] diverged"):
        histories = xpnet.fit_many(
            nets, X, Y, optimizer=[xpnet.SGD(rate) for rate in rates], engine=engine, **settings
        )
    assert len({len(history.val_loss) for history in histories[1:]}) > 1
    for seed in range(1, 4):
        alone = network("cpu", seed)
        expected = alone.fit(X, Y, optimizer=xpnet.SGD(rates[seed]), engine="eager", **settings)
        np.testing.assert_allclose(histories[seed].val_loss, expected.val_loss, rtol=1e-9)
        assert_alike(nets[seed], alone)


@pytest.mark.parametrize("shape", ["one block", "grid", "staged"])
def test_forward_from_several_threads(gpu, shape):
    net, parts = network("cuda"), [X[start:] for start in range(8)]
    with shaped(shape), ThreadPoolExecutor(4) as pool:
        net.forward(X, engine="compiled")
        found = list(pool.map(lambda part: net.forward(part, engine="compiled"), parts))
    for part, outputs in zip(parts, found, strict=True):
        np.testing.assert_allclose(outputs, network("cpu").forward(part, engine="eager"), rtol=1e-9)


@engines
def test_the_perceptron(gpu, engine):
    rows = np.random.default_rng(0).integers(-3, 4, (20, 5))
    labels = rows @ [1, -2, 0, 3, 1] > 0
    found, expected = xpnet.Perceptron(5, device="cuda"), xpnet.Perceptron(5)
    history = found.fit(rows, labels, engine=engine)
    assert history.mistakes == expected.fit(rows, labels, engine="eager").mistakes
    np.testing.assert_array_equal(found.weights, expected.weights)
    np.testing.assert_array_equal(found.predict(rows, engine=engine), labels)
