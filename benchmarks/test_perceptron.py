"""`Perceptron.fit` on 100,000 rows that no line separates, against scikit-learn's."""

import numpy as np
import pytest

import xpnet
from benchmarks.scoring import Table

PERCEPTRON = Table("Perceptron: 10 epochs of 100,000 rows", "ms", 1e3)
ROWS, EPOCHS = 100_000, 10


@pytest.mark.parametrize("features", [2, 20, 200])
def test_fit(race, features):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, features))
    y = (X.mean(axis=1) * features**0.5 + rng.normal(0, 0.2, ROWS) > 0).astype(int)
    peer = linear_model.Perceptron(max_iter=EPOCHS, tol=None, shuffle=False)

    def ours():
        assert len(xpnet.Perceptron(features).fit(X, y, epochs=EPOCHS).mistakes) == EPOCHS

    race(PERCEPTRON, f"{features} features", ours, {"sklearn": lambda: peer.fit(X, y)}, rounds=3)
