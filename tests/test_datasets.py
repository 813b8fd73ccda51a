import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import xpnet
from xpnet.datasets import DELIVERY_COLUMNS, make_deliveries


def test_table_has_thirteen_named_raw_columns():
    X, y = make_deliveries(500)
    table = dict(zip(DELIVERY_COLUMNS, X.T, strict=True))
    assert (X.shape, X.dtype, y.shape, y.dtype) == ((500, 13), np.float64, (500,), np.int64)
    assert 7 <= table["departure_hour"].min() < table["departure_hour"].max() <= 19
    assert table["distance_km"].min() > 0
    zones = [column for name, column in table.items() if name.startswith("zone_")]
    assert (np.sum(zones, axis=0) == 1).all()


def test_seed_fixes_the_table():
    first, again, other = (make_deliveries(50, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])


@pytest.mark.parametrize("seed", range(3))
def test_both_classes_are_common(seed):
    _, y = make_deliveries(2000, seed=seed)
    assert set(y) == {0, 1}
    assert 0.35 < y.mean() < 0.65


@pytest.mark.parametrize("seed", range(3))
def test_sixteen_neurons_beat_a_line(seed):
    """The line is even fitted to the test rows themselves."""
    X, y = make_deliveries(3600, seed=seed)
    network = xpnet.Network((13, 16, 1), seed=seed)
    network.fit(X[:1600], y[:1600], epochs=300, batch_size=64, optimizer=xpnet.SGD(0.1))
    X, y = X[1600:], y[1600:]
    # Large inputs need only small coefficients, so the penalty does not hold the line back.
    line = LogisticRegression(solver="newton-cholesky").fit(100 * X, y).score(100 * X, y)
    assert (network.predict(X) == y).mean() > max(line + 0.1, 0.88)


def test_bad_row_counts_are_refused():
    with pytest.raises(ValueError, match="n_rows must be at least 1, got 0"):
        make_deliveries(0)
    with pytest.raises(TypeError):
        make_deliveries(2.5)
