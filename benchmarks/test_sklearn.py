"""The estimators against scikit-learn's, at equal settings, dtype and number of epochs."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV

import xpnet.sklearn
from benchmarks.scoring import Table, Target

FIT = Table("MLP estimators: fit at the default width", "ms", 1e3, [Target(10)])
WIDE = Table("MLP estimators: fit of wide networks", "ms", 1e3, [Target(2)])
CALLS = Table("MLP estimators: partial_fit and predict", "µs a call", 1e6, [Target(2)])
SEARCH = Table("MLP estimators: a search of 50 candidates", "s", 1, [Target(2)])
OTHERS = Table("MLP estimators: iris, sparse input and L-BFGS", "ms", 1e3, [Target(1)])
COLD = Table("MLP estimators: a process's first fit", "ms", 1e3, [Target(1)])


def labelled(X, classes):
    """Classes, or for none an amount, from a random linear function."""
    z = X @ np.random.default_rng(1).normal(size=(X.shape[1], max(classes, 1)))
    return X, z.argmax(axis=1) if classes else z[:, 0].astype(X.dtype)


def dense(rows, columns, classes=2, dtype=np.float64):
    return labelled(np.random.default_rng(0).normal(size=(rows, columns)).astype(dtype), classes)


def scattered(rows, columns, each):
    return labelled(sparse.random_array((rows, columns), density=each / columns, rng=0).tocsr(), 2)


def iris():
    return load_iris(return_X_y=True)


def estimator(library, y, **settings):
    cls = library.MLPRegressor if y.dtype.kind == "f" else library.MLPClassifier
    return cls(random_state=0, tol=0, n_iter_no_change=10**6, **settings)


def contenders(make):
    """`make(library)` gives a function to time."""
    return make(xpnet.sklearn), {"scikit-learn": make(neural_network)}


FITS = {
    "2,000 x 20": (FIT, partial(dense, 2000, 20), {"max_iter": 50}),
    "2,000 x 20, float32": (FIT, partial(dense, 2000, 20, 2, np.float32), {"max_iter": 50}),
    "5,000 x 8, an amount": (FIT, partial(dense, 5000, 8, 0), {"max_iter": 20}),
    "5,000 x 20, sgd": (FIT, partial(dense, 5000, 20), {"max_iter": 20, "solver": "sgd"}),
    "5,000 x 20, early stopping": (
        FIT,
        partial(dense, 5000, 20),
        {"max_iter": 20, "early_stopping": True},
    ),
    "5,000 x 64, 10 classes": (FIT, partial(dense, 5000, 64, 10), {"max_iter": 10}),
    "100,000 x 20": (FIT, partial(dense, 100_000, 20), {"max_iter": 2}),
    "100-512-512-10": (
        WIDE,
        partial(dense, 2000, 100, 10),
        {"max_iter": 4, "hidden_layer_sizes": (512, 512)},
    ),
    "100-512-512-10, float32": (
        WIDE,
        partial(dense, 2000, 100, 10, np.float32),
        {"max_iter": 4, "hidden_layer_sizes": (512, 512)},
    ),
    "20-2048-1": (WIDE, partial(dense, 2000, 20), {"max_iter": 4, "hidden_layer_sizes": 2048}),
    "iris": (OTHERS, iris, {}),
    "iris, lbfgs": (OTHERS, iris, {"solver": "lbfgs", "max_iter": 50}),
    "2,000 x 20, lbfgs": (OTHERS, partial(dense, 2000, 20, 0), {"solver": "lbfgs", "max_iter": 30}),
    "sparse 2,000 x 100": (OTHERS, partial(scattered, 2000, 100, 10), {"max_iter": 10}),
    "sparse 2,000 x 2,000": (OTHERS, partial(scattered, 2000, 2000, 30), {"max_iter": 4}),
    "sparse 2,000 x 30,000": (OTHERS, partial(scattered, 2000, 30_000, 50), {"max_iter": 1}),
    "sparse 5,000 x 2,000, lbfgs": (
        OTHERS,
        partial(scattered, 5000, 2000, 30),
        {"solver": "lbfgs", "max_iter": 5},
    ),
}


@pytest.mark.parametrize("case", FITS)
def test_fit(race, case):
    table, data, settings = FITS[case]
    X, y = data()
    race(table, case, *contenders(lambda lib: partial(estimator(lib, y, **settings).fit, X, y)))


def repeatedly(calls, function, *arguments):
    def run():
        for _ in range(calls):
            function(*arguments)

    return run


@pytest.mark.parametrize("classes", [2, 0], ids=["classes", "amounts"])
@pytest.mark.parametrize(
    ("method", "rows"),
    [
        ("partial_fit", 200),
        ("partial_fit", 5000),
        ("predict", 1),
        ("predict", 1000),
        ("predict", 100_000),
    ],
)
def test_call(race, method, rows, classes):
    (X, y), calls = dense(max(rows, 1000), 20, classes), max(1, min(50, 25_000 // rows))
    arguments = (X[:rows],) if method == "predict" else (X[:rows], y[:rows])

    def make(library):
        model = estimator(library, y, max_iter=1).fit(X[:1000], y[:1000])
        return repeatedly(calls, getattr(model, method), *arguments)

    case = f"{method}, {rows:,} x 20, {'classes' if classes else 'amounts'}"
    race(CALLS, case, *contenders(make), per=calls)


@pytest.mark.parametrize("method", ["partial_fit", "predict"])
def test_call_with_a_frame(race, method):
    X, y = dense(200, 20)
    X, y = pd.DataFrame(X).add_prefix("x"), pd.Series(y)

    def make(library):
        model = estimator(library, y, max_iter=1).fit(X, y)
        return repeatedly(20, getattr(model, method), *([X] if method == "predict" else [X, y]))

    race(CALLS, f"{method}, 200 x 20, classes, pandas", *contenders(make), per=20)


def test_sparse_predict(race):
    X, y = scattered(20_000, 2000, 30)

    def make(library):
        return partial(estimator(library, y, max_iter=1).fit(X[:1000], y[:1000]).predict, X)

    race(OTHERS, "predict, sparse 20,000 x 2,000", *contenders(make))


def test_search(race):
    X, y = dense(2000, 20)
    grid = {"alpha": np.logspace(-5, -1, 5), "learning_rate_init": np.logspace(-4, -2, 5)}
    grid["hidden_layer_sizes"] = [50, 100]

    def make(library):
        return partial(GridSearchCV(estimator(library, y, max_iter=20), grid, cv=2).fit, X, y)

    race(SEARCH, "2,000 x 20, 2 folds of 20 epochs", *contenders(make), rounds=1)


FIRST_FIT = """
import warnings
from benchmarks.test_sklearn import *
from xpnet.bench.timing import seconds
warnings.simplefilter("ignore")
X, y = {data}
print(seconds(lambda: estimator({library}, y, solver={solver!r}).fit(X, y)))
"""


@pytest.mark.parametrize(
    ("case", "data", "solver"),
    [
        ("iris", "iris()", "adam"),
        ("iris, lbfgs", "iris()", "lbfgs"),
        ("2,000 x 20", "dense(2000, 20)", "adam"),
        ("10,000 x 20", "dense(10_000, 20)", "adam"),
    ],
)
def test_first_fit(record, case, data, solver):
    """The default 200 epochs, with the compiler's import and its work."""

    def first(library):
        script = FIRST_FIT.format(data=data, library=library, solver=solver)
        command = [sys.executable, "-c", script]
        return float(subprocess.check_output(command, cwd=Path(__file__).parents[1]))

    record(COLD, case, first("xpnet.sklearn"), {"scikit-learn": first("neural_network")})
