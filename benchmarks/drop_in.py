"""Does changing the import make a job worse? Ordinary calls, scored with both libraries' MLPs.

    python -m benchmarks.drop_in [WORD ...]

runs every call on every table, or those pairs whose names contain all the words. It prints the
mean test scores, and fails if one of xpnet's is more than `MARGIN` below scikit-learn's.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale, scale

import xpnet.sklearn

MARGIN = 0.03
SEEDS = range(3)
CHUNK = 50
"""The rows in each call of `partial_fit`."""


def rescaled(load, inputs=np.asarray, target=np.asarray):
    X, y = load()
    return inputs(X), target(y)


def with_sentinels(load, value, share):
    """The first column has `value`, which stands for "missing", in a share of the rows."""
    X, y = load()
    X[np.random.default_rng(0).random(len(X)) < share, 0] = value
    return X, y


def plane(rows=1000, noise=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5))
    return X, X @ [1, 0.7, -0.5, 0, 0] + noise * rng.normal(size=rows)


def lognormal(X):
    return np.exp(2 * X)


def positive(y):
    return y > 0


def digits():
    X, y = datasets.load_digits(return_X_y=True)
    return X[:800], y[:800]


def words():
    rng, frequency = np.random.default_rng(0), 1 / np.arange(10, 310)
    topics = frequency * np.exp(0.5 * rng.normal(size=(3, 300)))
    y = rng.integers(3, size=500)
    counts = rng.multinomial(30, (topics / topics.sum(axis=1, keepdims=True))[y])
    return sparse.csr_array(counts.astype(float)), y


iris, wine, cancer, diabetes = (
    partial(getattr(datasets, f"load_{name}"), return_X_y=True)
    for name in ("iris", "wine", "breast_cancer", "diabetes")
)
linear = partial(datasets.make_regression, 200, 20, random_state=0)
friedman = partial(datasets.make_friedman1, 600, noise=1, random_state=0)
noisy = partial(datasets.make_classification, 600, flip_y=0.2, random_state=0)
halves = partial(rescaled, plane, target=positive)

CLASSES = {
    "iris": iris,
    "wine": wine,
    "cancer, standardised": partial(rescaled, cancer, scale),
    "digits": digits,
    "moons": partial(datasets.make_moons, 400, noise=0.3, random_state=0),
    "blobs": partial(datasets.make_blobs, 400, centers=5, cluster_std=1.5, random_state=0),
    "noisy labels": noisy,
    "noisy labels, from 0 to 1": partial(rescaled, noisy, minmax_scale),
    "word counts": words,
    "lognormal classes": partial(rescaled, halves, lognormal),
    "classes, 1% of 9999": partial(with_sentinels, halves, 9999, 0.01),
    "classes, 15% of -999": partial(with_sentinels, halves, -999, 0.15),
}
AMOUNTS = {
    "make_regression": linear,
    "make_regression, noisy": partial(
        datasets.make_regression, 1000, 10, noise=100, random_state=0
    ),
    "make_regression, three targets": partial(linear, n_targets=3, noise=10),
    "diabetes": diabetes,
    "diabetes, standardised": partial(rescaled, diabetes, scale),
    "diabetes, target standardised": partial(rescaled, diabetes, target=scale),
    "diabetes, from 0 to 1": partial(rescaled, diabetes, minmax_scale, minmax_scale),
    "friedman": friedman,
    "friedman, standardised": partial(rescaled, friedman, scale),
    "plane": plane,
    "prices": partial(rescaled, plane, target=lambda y: 300_000 + 50_000 * y),
    "skewed target": partial(rescaled, plane, target=np.exp),
    "lognormal amounts": partial(rescaled, plane, lognormal),
    "amounts, 5% of -999": partial(with_sentinels, plane, -999, 0.05),
}
TABLES = CLASSES | AMOUNTS

CALLS = {
    "defaults": {},
    "max_iter=20": {"max_iter": 20},
    "max_iter=1000": {"max_iter": 1000},
    "tol=0.01": {"max_iter": 500, "tol": 0.01},
    "tol=0.1": {"max_iter": 2000, "tol": 0.1},
    "early_stopping": {"early_stopping": True, "max_iter": 500},
    "early_stopping, tol=0.01": {"early_stopping": True, "tol": 0.01, "learning_rate_init": 0.01},
    "rate 0.01": {"learning_rate_init": 0.01},
    "rate 0.0001": {"learning_rate_init": 0.0001},
    "alpha=1": {"alpha": 1, "max_iter": 500},
    "two layers": {"hidden_layer_sizes": (64, 32), "max_iter": 300},
    "tanh": {"activation": "tanh", "hidden_layer_sizes": 20, "max_iter": 500},
    "sgd": {"solver": "sgd"},
    "sgd, adaptive": {"solver": "sgd", "learning_rate": "adaptive", "learning_rate_init": 0.01},
    "lbfgs": {"solver": "lbfgs", "hidden_layer_sizes": 30},
    "lbfgs, alpha=1": {"solver": "lbfgs", "hidden_layer_sizes": 10, "alpha": 1, "max_iter": 500},
    "one pass": {"passes": 1},
    "one sorted pass": {"passes": 1, "sort": True},
    "20 passes": {"passes": 20},
}
"""The estimator's parameters. With `passes` the rows go through `partial_fit`, chunk by chunk."""


def score(library, table, call, seed):
    """Accuracy or R² on 40% of the rows, after training on the others. Divergence is -inf."""
    settings = dict(CALLS[call], random_state=seed)
    passes, sort = settings.pop("passes", 0), settings.pop("sort", False)
    X, X_test, y, y_test = train_test_split(*TABLES[table](), test_size=0.4, random_state=seed)
    model = (library.MLPClassifier if table in CLASSES else library.MLPRegressor)(**settings)
    known = {"classes": np.unique(y)} if table in CLASSES else {}
    order = np.argsort(y.reshape(len(y), -1)[:, 0], kind="stable") if sort else np.arange(len(y))
    with warnings.catch_warnings(action="ignore"):
        try:
            if not passes:
                model.fit(X, y)
            for rows in passes * np.array_split(order, len(y) // CHUNK):
                model.partial_fit(X[rows], y[rows], **known)
            return model.score(X_test, y_test)
        except ValueError as error:
            if "Solver produced" not in str(error) and "NaN" not in str(error):
                raise
            return -np.inf


def mean_score(library, table, call):
    return float(np.mean([score(library, table, call, seed) for seed in SEEDS]))


def main(wanted):
    pairs = [(t, c) for t in TABLES for c in CALLS if all(word in f"{t} {c}" for word in wanted)]
    misses = 0
    print(f"{'table':32}{'call':26}{'xpnet':>10}{'scikit-learn':>14}")
    for table, call in pairs:
        ours, theirs = (mean_score(lib, table, call) for lib in (xpnet.sklearn, neural_network))
        missed = ours < theirs - MARGIN
        misses += missed
        print(f"{table:32}{call:26}{ours:10.3g}{theirs:14.3g}{'  worse' if missed else ''}")
    print(f"{misses} of {len(pairs)} are more than {MARGIN} below scikit-learn.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
