"""Intervals keep their coverage when few rows are held out."""

import numpy as np
import pytest

from xpnet.sklearn.tabular.intervals import Record


def test_noisy_quantiles_do_not_lower_the_coverage():
    rng, shares = np.random.default_rng(0), []
    for _ in range(100):
        y, zeros = rng.normal(size=(560, 1)), np.zeros((560, 1))
        quantiles = np.abs(rng.normal(size=(560, 3))) * [-1, 0, 1]
        record = Record(quantiles[:60], zeros[:60], y[:60], np.ones((60, 1)))
        bounds = record.bounds(quantiles[60:], zeros[60:], 0.9)
        shares.append(np.mean((bounds[:, 0] <= y[60:]) & (y[60:] <= bounds[:, 1])))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.02)
