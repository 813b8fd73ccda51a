"""A warm fit of `TabularRegressor` on a card, where all its networks train at once."""

import pytest
from sklearn.datasets import make_friedman1

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import seconds
from xpnet.sklearn import TabularRegressor

FIT = Table("TabularRegressor on CUDA", "s", 1, [Target(1)])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_fit(record, device):
    """The table has the size of the public protein table, and the size decides the work."""
    X, y = make_friedman1(36_000, 9, noise=1, random_state=0)
    model = TabularRegressor(device=device, random_state=0, progress=False).fit(X, y)
    cost = min(seconds(lambda: model.fit(X, y)) for _ in range(3))
    record(FIT, "36,000 rows of 9 numbers", cost, {"limit": 0.7})
