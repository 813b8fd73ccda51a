"""The MLP estimators with device="cuda", against the CPU."""

import numpy as np
import pytest

from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(60, 3)), RNG.uniform(size=60)
X[7, 2] = -999
JOBS = [(MLPClassifier, (X[:, 0] > 0).astype(int)), (MLPRegressor, X[:, 0] + X[:, 1])]


@pytest.mark.parametrize(("cls", "y"), JOBS)
def test_arrays_on_a_card_are_scaled_and_scored_as_on_the_host(gpu, cls, y):
    settings = {"hidden_layer_sizes": 4, "max_iter": 2, "random_state": 0}
    expected = cls(**settings).fit(X, y).score(X, y, WEIGHT)
    model = cls(device="cuda", **settings).fit(gpu.asarray(X), gpu.asarray(y))
    score = model.score(*map(gpu.asarray, (X, y, WEIGHT)))
    assert type(score) is float
    assert score == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True, "standardize": False}], ids=str)
@pytest.mark.parametrize(("cls", "y"), JOBS)
def test_host_data_costs_no_cupy_operation(machine, cls, y, settings):
    """CuPy would compile a kernel for each."""
    model = cls(hidden_layer_sizes=4, max_iter=2, device="cuda", random_state=0, **settings)
    model.fit(X, y).partial_fit(X, y).score(X, y)  # the engine's trial
    before = machine.count("operation")
    model.fit(X, y, WEIGHT).partial_fit(X, y).score(X, y)
    assert machine.count("operation") == before
