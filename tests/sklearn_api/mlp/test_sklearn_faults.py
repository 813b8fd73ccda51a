"""Faults of scikit-learn 1.9.1's MLP, each with its right value."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV

import xpnet
from xpnet.sklearn import MLPClassifier, MLPRegressor
from xpnet.sklearn.mlp.descent import Descent

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(200, 4))
y = X @ [2, 3, 0, 1]


def test_a_target_in_large_units():
    prices = 300_000 + 20_000 * y
    model, plain = (MLPRegressor(random_state=0).fit(X, target) for target in (prices, y))
    assert model.score(X, prices) > 0.95
    assert_allclose(model.loss_curve_, plain.loss_curve_, rtol=1e-6)


def test_counts_in_large_units():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    model, plain = (MLPRegressor("poisson", random_state=0).fit(X, k * counts) for k in (1e6, 1))
    assert plain.score(X, counts) > 0.6
    assert_allclose(model.loss_curve_, plain.loss_curve_, rtol=1e-6)
    assert_allclose(model.predict(X), 1e6 * plain.predict(X), rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_learns_a_rare_class(seed):
    X = np.random.default_rng(seed).normal(size=(1000, 4))
    rare = X[:, 0] > 1.645
    stopped, full = (
        MLPClassifier(early_stopping=early, random_state=seed).fit(X, rare)
        for early in (True, False)
    )
    assert recall_score(rare, stopped.predict(X)) > recall_score(rare, full.predict(X)) - 0.1 > 0.7
    assert stopped.best_validation_score_ == max(stopped.validation_scores_) > 0.95


def test_early_stopping_with_many_rare_classes():
    labels = np.r_[np.arange(30), np.repeat([30, 31], 85)]
    model = MLPClassifier(early_stopping=True, max_iter=2, random_state=0).fit(X, labels)
    assert model.t_ == 2 * 180


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("early", [True, False])
def test_divergence_is_an_error(seed, early):
    model = MLPRegressor(solver="sgd", learning_rate_init=10, standardize=False)
    model.set_params(early_stopping=early, random_state=seed)
    with pytest.raises(ValueError, match="lower learning_rate_init from 10") as caught:
        model.fit(1e6 * X, 1e6 * y)
    assert caught.type is xpnet.DivergenceError
    assert not hasattr(model, "coefs_")


def test_divergence_that_stays_finite_is_an_error():
    model = MLPRegressor(solver="sgd", learning_rate_init=10, max_iter=3, random_state=0)
    with pytest.raises(xpnet.DivergenceError, match="exploding"):
        model.fit(X, y)


def test_a_loss_that_is_large_from_the_start_is_no_divergence():
    model = MLPRegressor(standardize=False, max_iter=3, random_state=0)
    assert model.fit(1e6 * X, y).loss_ > 1e9
    assert model.fit(X, 1e6 * y).loss_ > 1e9


@pytest.mark.parametrize("early", [False, True])
def test_batches_without_weight(early):
    weight = np.arange(200) < 20
    spoilt = np.where(weight, y, 1e3)
    model = MLPRegressor(batch_size=8, early_stopping=early, max_iter=60, random_state=0)
    model.set_params(learning_rate_init=0.01).fit(X, spoilt, sample_weight=weight)
    assert model.score(X[:20], y[:20]) > 0.8


@pytest.mark.parametrize("how", ["sample_weight", "class_weight", "one row a call"])
def test_weights_count_in_batches_of_one(how):
    labels = np.arange(200) % 2  # which the inputs say nothing about
    model = MLPClassifier(4, batch_size=1, max_iter=5, learning_rate_init=0.01, random_state=0)
    assert clone(model).fit(X, labels).predict_proba(X)[:, 1].mean() < 0.6
    if how == "sample_weight":
        model.fit(X, labels, sample_weight=1 + 99 * labels)
    elif how == "class_weight":
        model.set_params(class_weight={1: 100}).fit(X, labels)
    else:
        for row in np.tile(np.arange(200), 2):
            model.partial_fit(X[[row]], labels[[row]], [1 + 99 * labels[row]], classes=[0, 1])
    assert model.predict_proba(X)[:, 1].mean() > 0.9


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.2},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 10, "n_iter_no_change": 2},
    ],
    ids=str,
)
def test_ten_calls_equal_ten_epochs(settings, standardize):
    model = MLPRegressor(batch_size=32, standardize=standardize, random_state=0, **settings)
    whole = clone(model).set_params(max_iter=10).fit(X, y)
    warm, stream = clone(model).set_params(max_iter=1, warm_start=True), clone(model)
    for _ in range(10):
        warm.fit(X, y)
        stream = pickle.loads(pickle.dumps(stream.partial_fit(X, y)))
    halves = clone(model).set_params(max_iter=5).fit(X, y).set_params(warm_start=True).fit(X, y)
    for other in (warm, stream, halves):
        assert_allclose(other.loss_curve_, whole.loss_curve_, rtol=1e-10)
        assert_allclose(other.predict(X), whole.predict(X), atol=1e-10)
        assert other.t_ == whole.t_


def test_ten_warm_fits_equal_ten_epochs_with_early_stopping():
    model = MLPRegressor(batch_size=32, learning_rate_init=0.1, early_stopping=True, random_state=0)
    whole = clone(model).set_params(max_iter=10).fit(X, y)
    assert (np.diff(whole.validation_loss_curve_) > 0).any()
    for _ in range(10):
        model.set_params(max_iter=1, warm_start=True).fit(X, y)
    assert_allclose(model.validation_loss_curve_, whole.validation_loss_curve_, rtol=1e-9)
    assert_allclose(model.predict(X), whole.predict(X), atol=1e-9)


def test_a_warm_start_that_begins_higher_is_not_held_to_the_old_loss():
    model = MLPRegressor(warm_start=True, random_state=0).fit(X, y)
    assert model.fit(X, -y).score(X, -y) > 0.9
    model.coefs_[1] *= 0
    assert model.fit(X, -y).score(X, -y) > 0.9


@pytest.mark.parametrize("still_early", [True, False])
def test_partial_fit_after_early_stopping(still_early):
    model = MLPClassifier(early_stopping=True, max_iter=20, random_state=0).fit(X, y > 0)
    before, epochs = log_loss(y > 0, model.predict_proba(X)), len(model.loss_curve_)
    model.set_params(early_stopping=still_early).partial_fit(X, y > 0)
    assert len(model.loss_curve_) == epochs + 1
    assert 0.9 * before < log_loss(y > 0, model.predict_proba(X)) < before


@pytest.fixture
def interrupt_third_epoch(monkeypatch):
    def span(self, run, suggested):
        if len(self.solution.losses) == 2:
            raise KeyboardInterrupt
        return 1

    monkeypatch.setattr(Descent, "span", span)


@pytest.mark.usefixtures("interrupt_third_epoch")
def test_ctrl_c_propagates_and_keeps_the_finished_epochs():
    model = MLPRegressor(random_state=0)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"alpha": [0.1, 1]}).fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_array_equal(model.predict(X), clone(model).set_params(max_iter=2).fit(X, y).predict(X))


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_a_failed_call_changes_nothing(call):
    model = MLPRegressor(solver="sgd", max_iter=5, batch_size=8, random_state=0).fit(X, y)
    kept = copy.deepcopy(model)
    with pytest.raises(ValueError, match=r"inconsistent numbers|features"):
        getattr(model, call)(X[:, :2], y[:5])
    with pytest.raises(xpnet.DivergenceError):
        getattr(model.set_params(learning_rate_init=1e9), call)(X, y)
    assert_array_equal(model.predict(X), kept.predict(X))
    assert model.loss_curve_ == kept.loss_curve_


def test_lbfgs_has_a_loss_curve():
    model = MLPRegressor(solver="lbfgs", max_iter=15, random_state=0).fit(X, y)
    assert len(model.loss_curve_) == model.n_iter_ == 15
    assert model.loss_curve_ == sorted(model.loss_curve_, reverse=True)
    assert model.loss_curve_[-1] == model.loss_ < 0.01


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_predicting_takes_no_memory_for_rows_times_width(dtype):
    model = MLPClassifier(1000, max_iter=1, random_state=0).fit(X, y > 0)
    many = np.tile(X, (250, 1)).astype(dtype)
    model.predict(many[:1000])
    tracemalloc.start()
    model.predict(many)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(many) * 1000 / 20
