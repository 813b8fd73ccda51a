"""The perceptron against the rule written as a loop, and against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal

import xpnet

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
AND, OR, XOR = [0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0]


def by_hand(X, y, rate, epochs):
    w, b, mistakes = np.zeros(X.shape[1]), 0.0, []
    while len(mistakes) < epochs and mistakes[-1:] != [0]:
        mistakes.append(0)
        for row, target in zip(X, y, strict=True):
            error = int(target) - int(row @ w + b > 0)
            w, b = w + rate * error * row, b + rate * error
            mistakes[-1] += abs(error)
    return w, b, mistakes


@pytest.mark.parametrize(
    ("truth", "mistakes", "weights", "bias"),
    [(AND, [1, 3, 3, 2, 1, 0], [2, 1], -2), (OR, [1, 2, 1, 0], [1, 1], 0)],
    ids=["and", "or"],
)
def test_it_learns_a_gate(backend, truth, mistakes, weights, bias):
    device, engine = backend
    perceptron = xpnet.Perceptron(2, device=device)
    history = perceptron.fit(CORNERS, truth, engine=engine)
    assert (history.mistakes, history.converged, history.engine) == (mistakes, True, engine)
    assert repr(history) == f"<converged in epoch {len(mistakes)}>"
    assert (perceptron.weights.tolist(), perceptron.bias) == (weights, bias)
    assert_array_equal(perceptron.predict(CORNERS, engine=engine), np.array(truth), strict=True)


def test_it_says_that_xor_did_not_converge(device):
    history = xpnet.Perceptron(2, device=device).fit(CORNERS, XOR, epochs=12)
    assert (len(history.mistakes), history.converged) == (12, False)
    assert "did not converge" in repr(history)


@pytest.mark.parametrize(("features", "dtype"), [(1, "f8"), (5, "f4"), (16, "f8"), (131, "f8")])
def test_it_follows_the_rule(backend, features, dtype):
    device, engine = backend
    rng = np.random.default_rng(features)
    X, y = rng.normal(size=(30, features)).astype(dtype), rng.random(30) < 0.5
    w, b, mistakes = by_hand(X.astype(float), y, 0.25, 4)
    perceptron = xpnet.Perceptron(features, learning_rate=0.25, device=device)
    assert perceptron.fit(X, y, epochs=4, engine=engine).mistakes == mistakes
    assert_allclose([*perceptron.weights, perceptron.bias], [*w, b], atol=1e-12)


def test_it_matches_scikit_learn_on_many_rows_in_compiled_code():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 5))
    y = X.sum(axis=1) + rng.normal(size=len(X)) > 0
    y[0] = True  # at x.w + b = 0 scikit-learn updates for either label, Rosenblatt for a 1
    peer = sklearn.linear_model.Perceptron(max_iter=3, tol=None, shuffle=False).fit(X, y)
    perceptron = xpnet.Perceptron(5)
    assert perceptron.fit(X, y, epochs=3).engine == "compiled"
    assert_allclose([*perceptron.weights, perceptron.bias], [*peer.coef_[0], *peer.intercept_])
    assert_array_equal(perceptron.predict(X), peer.predict(X))


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("features", [3, 9])
def test_once_converged_it_predicts_every_label_even_on_the_boundary(engine, features):
    rng = np.random.default_rng(0)
    for _ in range(25):
        X = rng.integers(-1, 2, (12, features))
        y = X @ rng.integers(-2, 3, features) > 0
        perceptron = xpnet.Perceptron(features, learning_rate=0.1)
        assert perceptron.fit(X, y, engine=engine).converged
        assert_array_equal(perceptron.predict(X, engine=engine), y)


def test_a_second_fit_carries_on_also_after_pickling(device):
    perceptron = xpnet.Perceptron(2, device=device)
    assert perceptron.fit(CORNERS, AND, epochs=2).mistakes == [1, 3]
    assert pickle.loads(pickle.dumps(perceptron)).fit(CORNERS, AND).mistakes == [3, 2, 1, 0]


def test_columns_are_matched_by_name():
    frame, perceptron = pd.DataFrame(CORNERS, columns=["a", "b"]), xpnet.Perceptron(2)
    perceptron.fit(frame, frame["a"])
    assert_array_equal(perceptron.predict(frame[["b", "a"]]), frame["a"])


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (CORNERS, [-1, -1, -1, 1], "pass y > 0"),
        (CORNERS, [0, 0, 0.5, 1], "0.5 at row 2, not 0 or 1"),
        (CORNERS, [0, 1], "4 rows, but y has 2"),
        ([[0, 1], [np.nan, 1]], [1, 1], "missing value"),
        ([[1, 2, 3]], [1], "3 columns"),
    ],
)
def test_bad_data_is_refused(device, X, y, cause):
    perceptron = xpnet.Perceptron(2, device=device)
    with pytest.raises(ValueError, match=cause):
        perceptron.fit(X, y)
    assert not perceptron.weights.any()


def test_a_missing_value_gets_no_prediction(backend):
    with pytest.raises(ValueError, match="missing value"):
        xpnet.Perceptron(2, device=backend[0]).predict(np.array([[0, np.nan]]), engine=backend[1])


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="n_features"):
        xpnet.Perceptron(0)
    with pytest.raises(ValueError, match="learning_rate"):
        xpnet.Perceptron(2, learning_rate=0)
    with pytest.raises(ValueError, match="epochs"):
        xpnet.Perceptron(2).fit(CORNERS, AND, epochs=0)


def test_overflow_keeps_finite_weights(backend):
    perceptron = xpnet.Perceptron(2, learning_rate=1e200, device=backend[0])
    with pytest.raises(xpnet.DivergenceError, match="epoch 1"):
        perceptron.fit([[1e200, 0]], [1], engine=backend[1])
    assert not perceptron.weights.any()
