"""`coefs_` and `intercepts_` are in raw units, and edits to them take effect."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Z = np.random.default_rng(0).normal(size=(100, 3))
X, y = Z * [100, 1, 0.01] + 5, 1000 + 50 * Z.sum(axis=1)


def by_hand(model, X):
    (W0, W1), (b0, b1) = model.coefs_, model.intercepts_
    z = (np.maximum(X @ W0 + b0, 0) @ W1 + b1)[:, 0]
    return np.exp(z) if model.out_activation_ == "exp" else z


@pytest.fixture(params=["squared_error", "poisson"])
def model(request):
    return MLPRegressor(request.param, 8, max_iter=5, random_state=0).fit(X, y)


def test_they_are_in_raw_units(model):
    assert_allclose(model.predict(X), by_hand(model, X))


def edit_in_place(model):
    model.coefs_[0][1] = 0


def replace_an_item(model):
    model.intercepts_[1] = model.intercepts_[1] + 1


def assign(model):
    model.coefs_ = [W * 0.999 for W in model.coefs_]


def prune(model):
    model.coefs_ = [model.coefs_[0][:, :5], model.coefs_[1][:5]]
    model.intercepts_[0] = model.intercepts_[0][:5]
    model.set_params(hidden_layer_sizes=5)


@pytest.mark.parametrize("edit", [edit_in_place, replace_an_item, assign, prune])
def test_edits_reach_predictions_pickles_and_training(model, edit):
    before = model.predict(X)
    edit(model)
    expected, restored = by_hand(model, X), pickle.loads(pickle.dumps(model))
    assert not np.allclose(expected, before)
    assert_allclose(model.predict(X), expected)
    restored.set_params(learning_rate_init=1e-14).partial_fit(X, y)
    assert_allclose(restored.predict(X), expected)


def test_an_array_that_was_kept_can_be_edited_again(model):
    W = model.coefs_[1]
    for factor in (0.5, 0):
        W *= factor
        assert_allclose(model.predict(X), by_hand(model, X))


def test_assigning_to_a_shallow_copy_leaves_the_original(model):
    before = model.predict(X)
    assign(copy.copy(model))
    assert_array_equal(model.predict(X), before)


def test_reading_them_costs_no_precision():
    stamps = (Z * [1, 1, 30] + [0, 0, 1.7e9]).astype(np.float64)
    model = MLPRegressor(hidden_layer_sizes=8, max_iter=5, random_state=0).fit(stamps, y)
    before = model.predict(stamps)
    model.coefs_ = [W.copy() for W in model.coefs_]
    assert_array_equal(model.predict(stamps), before)


@pytest.mark.parametrize(
    ("coefs", "message"),
    [
        ([np.ones((3, 8))], "coefs_ has 1 layers"),
        ([np.ones((2, 8)), np.ones((8, 1))], "must have 3 inputs"),
        ([np.ones((3, 7)), np.ones((8, 1))], "layer 0 needs shapes"),
        ([np.ones((3, 8)), np.full((8, 1), np.nan)], "NaN"),
    ],
)
def test_weights_that_do_not_fit_are_refused(model, coefs, message):
    model.coefs_ = coefs
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_a_model_of_scikit_learn_can_be_carried_over():
    labels = np.array(["a", "b", "c"])[Z.argmax(axis=1)]
    theirs, ours = neural_network.MLPClassifier(max_iter=5).fit(Z, labels), MLPClassifier()
    for name in ("coefs_", "intercepts_", "classes_", "out_activation_", "n_outputs_"):
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.predict_proba(Z), theirs.predict_proba(Z))
    ours.out_activation_ = theirs.out_activation_ = "identity"
    assert_allclose(ours.predict_proba(Z), theirs.predict_proba(Z))


def test_predictions_are_float32_unless_that_would_blur_them():
    narrow = Z.astype(np.float32)
    model = MLPRegressor(max_iter=100, random_state=0)
    assert model.fit(narrow, y).predict(narrow).dtype == np.float32
    assert model.fit(narrow, 1.7e9 + y).score(narrow, 1.7e9 + y) > 0.9
