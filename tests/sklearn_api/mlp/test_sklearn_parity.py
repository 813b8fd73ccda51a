"""With scaling off, the estimators follow scikit-learn's own step for step."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import xpnet.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(230, 4))
TARGETS = {
    "binary": X[:, 0] + X[:, 1] ** 2 > 1,
    "text": np.array(["red", "green", "blue"])[X[:, :3].argmax(axis=1)],
    "multilabel": (X[:, :3] > 0.3).astype(int),
    "amount": X @ [2, 3, 0, 1],
    "amounts": X[:, :2] * X[:, 2:],
    "count": np.random.default_rng(1).poisson(np.exp(X[:, 0])),
    "counts": np.random.default_rng(1).poisson(np.exp(X[:, :2])),
}


def fit_both(target, weight=None, **settings):
    name = "MLPClassifier" if target in ("binary", "text", "multilabel") else "MLPRegressor"
    settings = {"hidden_layer_sizes": 9, "max_iter": 12, "random_state": 3} | settings
    settings |= {"loss": "poisson"} if "count" in target else {}
    ours = getattr(xpnet.sklearn, name)(standardize=False, **settings)
    theirs = getattr(neural_network, name)(**settings)
    return [model.fit(X, TARGETS[target], weight) for model in (ours, theirs)]


def assert_alike(ours, theirs):
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-6)
    for name in ("coefs_", "intercepts_"):
        for mine, other in zip(getattr(ours, name), getattr(theirs, name), strict=True):
            assert_allclose(mine, other, atol=1e-7, strict=True)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert (ours.loss_, ours.best_loss_) == pytest.approx((theirs.loss_, theirs.best_loss_))
    if hasattr(theirs, "classes_"):
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7, strict=True)
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_keep_their_order_and_defaults(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]
        for cls in (getattr(xpnet.sklearn, name), getattr(neural_network, name))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_target(target, solver):
    assert_alike(*fit_both(target, solver=solver, alpha=0.1))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "logistic", "hidden_layer_sizes": (5, 3)},
        {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-2},
        {"activation": "identity", "alpha": 0, "batch_size": 17},
        {"hidden_layer_sizes": ()},
        {"shuffle": False},
        {"batch_size": 230},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.1, "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.01, "max_iter": 200},
        {"tol": 0.01, "n_iter_no_change": 3, "max_iter": 200},
    ],
    ids=str,
)
def test_every_setting(settings):
    assert_alike(*fit_both("binary", **settings))


@pytest.mark.parametrize("target", ["text", "counts", "amounts"])
def test_fits_long_enough_to_be_compiled(target):
    ours, theirs = fit_both(target, batch_size=20, max_iter=45, tol=0)
    assert ours._weights.engine == "auto"
    assert_alike(ours, theirs)


@pytest.mark.parametrize("target", ["binary", "multilabel", "amount", "amounts"])
def test_early_stopping_holds_out_the_same_rows(target):
    ours, theirs = fit_both(target, early_stopping=True, max_iter=8, learning_rate_init=0.02)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-6)
    assert_allclose(ours.validation_scores_, theirs.validation_scores_, rtol=1e-6)


def test_row_weights_in_a_whole_batch():
    weight = np.random.default_rng(2).uniform(0, 9, len(X))
    assert_alike(*fit_both("text", weight, solver="sgd", batch_size=230, alpha=5))


@pytest.mark.parametrize("target", ["text", "count"])
def test_lbfgs_takes_the_same_path(target):
    ours, theirs = fit_both(target, solver="lbfgs", alpha=0.5, max_iter=8)
    assert (ours.n_iter_, ours.loss_) == (theirs.n_iter_, pytest.approx(theirs.loss_))
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-6)
