"""Sparse input gives the dense result, on each of its two paths, and is never dense whole."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from xpnet.engines import densify
from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 12)) * (RNG.uniform(size=(150, 12)) < 0.3)
X[:, 0], X[:, 1], X[:, 2] = 0, 7.3, 1.7e9 + 1000 * RNG.normal(size=150)
LABELS, WEIGHT = X[:, 3:6].argmax(axis=1), RNG.uniform(size=150)


@pytest.fixture(params=["in dense blocks", "as sparse products"])
def path(request, monkeypatch):
    monkeypatch.setattr(densify, "BLOCK", 12 * 64)
    monkeypatch.setattr(densify, "WIDEST", 12 if request.param == "in dense blocks" else 11)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.2, "early_stopping": True},
        {"solver": "sgd", "alpha": 0, "standardize": False},
        {"solver": "lbfgs"},
    ],
    ids=str,
)
def test_fit_gives_the_dense_result(settings):
    table = X if settings.get("standardize", True) else np.minimum(X, 9)
    model = MLPClassifier(7, batch_size=32, max_iter=4, random_state=0, **settings)
    dense = clone(model).fit(table, LABELS, WEIGHT)
    model.fit(sparse.csr_array(table), LABELS, WEIGHT)
    assert_allclose(model.loss_curve_, dense.loss_curve_, rtol=1e-7)
    assert model.validation_scores_ == pytest.approx(dense.validation_scores_)
    assert_allclose(model.predict_proba(sparse.csc_matrix(table)), dense.predict_proba(table), 1e-6)


@pytest.mark.usefixtures("path")
def test_a_stream_in_float32_gives_the_dense_result():
    table, model = X.astype(np.float32), MLPRegressor(hidden_layer_sizes=7, random_state=0)
    dense, y = clone(model), X[:, 3]
    for rows in np.split(np.arange(150), [1, 50]):
        model.partial_fit(sparse.csr_matrix(table[rows]), y[rows])
        dense.partial_fit(table[rows], y[rows])
    assert_allclose(
        model.predict(sparse.csr_array(table)), dense.predict(table), atol=1e-4, strict=True
    )


@pytest.mark.usefixtures("path")
def test_every_device_takes_it(device):
    settings = {"hidden_layer_sizes": 7, "batch_size": 32, "max_iter": 2, "random_state": 0}
    table, dense = sparse.csr_array(X), MLPClassifier(**settings).fit(X, LABELS)
    model = MLPClassifier(device=device, **settings).fit(table, LABELS)
    assert_allclose(model.predict_proba(table), dense.predict_proba(X), 1e-6)


def test_duplicate_entries_add_up_and_the_input_is_not_changed():
    table = sparse.csr_array(X)
    twice = (np.repeat(table.data / 2, 2), np.repeat(table.indices, 2), 2 * table.indptr)
    doubled = sparse.csr_array(twice, X.shape)
    model = MLPClassifier(7, solver="lbfgs", max_iter=3, random_state=0)
    assert_allclose(model.fit(doubled, LABELS).loss_, clone(model).fit(X, LABELS).loss_)
    assert doubled.nnz == 2 * table.nnz


def test_sparse_labels_come_back_sparse():
    labels = sparse.csr_array(X[:, 3:6] > 0)
    model = MLPClassifier(7, max_iter=2, random_state=0)
    expected = clone(model).fit(X, labels.toarray()).predict(X)
    assert_array_equal(model.fit(X, labels).predict(X).toarray(), expected)


def test_nan_is_refused_in_prediction():
    model = MLPClassifier(7, max_iter=1).fit(X, LABELS)
    with pytest.raises(ValueError, match="contains NaN"):
        model.predict(sparse.csr_array(np.where(X.min() == X, np.nan, X)))


@pytest.mark.parametrize(("rows", "columns"), [(4000, 50_000), (100_000, 300)])
def test_it_is_never_dense_whole(rows, columns):
    places = RNG.integers(columns, size=rows)
    table = sparse.csr_array((np.ones(rows), places, np.arange(rows + 1)), (rows, columns))
    tracemalloc.start()
    model = MLPClassifier(4, max_iter=1, learning_rate_init=0.05, random_state=0)
    predicted = model.fit(table, places % 2).predict(table)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * rows * columns / 5
    assert np.mean(predicted == places % 2) > 0.7


def test_scaling_does_not_let_rare_words_drown_out_common_ones():
    rng, frequency = np.random.default_rng(0), 1 / np.arange(10, 3010)
    topics = frequency * np.exp(0.5 * rng.normal(size=(3, 3000)))
    y = rng.integers(3, size=1200)
    counts = sparse.csr_array(rng.multinomial(50, (topics / topics.sum(1, keepdims=True))[y]))
    model = MLPClassifier(16, max_iter=20, learning_rate_init=0.003, random_state=0)
    scaled, raw = (
        model.set_params(standardize=flag).fit(counts[:800], y[:800]).score(counts[800:], y[800:])
        for flag in (True, False)
    )
    assert scaled > raw - 0.05 > 0.75
