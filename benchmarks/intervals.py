"""Coverage and interval score of `predict_interval`, beside conformalised quantile boosting.

    python -m benchmarks.intervals SUITE...

It takes the regression tables of `benchmarks.accuracy`'s suites, with the same splits.
"""

import sys
from statistics import geometric_mean

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from xpnet.sklearn import TabularRegressor

from . import tables
from .accuracy import for_peer

COVERAGE = 0.9
TAIL = (1 - COVERAGE) / 2


def boosted_bounds(X, y, X_test):
    """Romano, Patterson and Candès's method, calibrated on the last fifth of the rows."""
    cut = int(0.8 * len(y))
    models = [
        HistGradientBoostingRegressor(loss="quantile", quantile=level, random_state=0)
        for level in (TAIL, 1 - TAIL)
    ]
    low, high = (model.fit(X[:cut], y[:cut]).predict(X[cut:]) for model in models)
    misses = np.maximum(low - y[cut:], y[cut:] - high)
    margin = np.quantile(misses, COVERAGE * (1 + 1 / len(misses)), method="higher")
    return models[0].predict(X_test) - margin, models[1].predict(X_test) + margin


def interval_score(low, high, y):
    """The mean width, plus the distance of each miss over the share that a tail should have."""
    return np.mean(high - low + ((low - y).clip(0) + (y - high).clip(0)) / TAIL)


def measure(table):
    """The coverage of all test rows and of the low and high predictions, and the scores' ratio."""
    (train, test), (X, _) = table.split(), for_peer(table.X, "boosting")
    model, y = TabularRegressor(random_state=0).fit(table.X[train], table.y[train]), table.y[test]
    low, high = model.predict_interval(table.X[test], COVERAGE).T
    inside = (low <= y) & (y <= high)
    halves = np.array_split(inside[np.argsort(model.predict(table.X[test]))], 2)
    peer = interval_score(*boosted_bounds(X[train], table.y[train], X[test]), y)
    return inside.mean(), *map(np.mean, halves), interval_score(low, high, y) / peer


def main(suites):
    print("| table | coverage | low half | high half | score / boosting's |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios = []
    for suite in suites:
        for name, source in tables.find(suite).items():
            if not (table := source.load()).classes:
                figures = measure(table)
                ratios.append(figures[-1])
                print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |")
    print(f"| **geometric mean** | | | | **{geometric_mean(ratios):.3f}** |")


if __name__ == "__main__":
    main(sys.argv[1:] or ["raw"])
