"""Synthetic data for examples and tests."""

import operator

import numpy as np

DELIVERY_COLUMNS = (
    "distance_km",
    "departure_hour",
    "weight_kg",
    "stops_before",
    "rain_mm",
    "courier_years",
    "weekend",
    "express",
    "by_bicycle",
    "zone_centre",
    "zone_suburb",
    "zone_industrial",
    "zone_rural",
)


def make_deliveries(n_rows: int = 2000, *, seed: int | None = 0) -> tuple[np.ndarray, np.ndarray]:
    """Make a synthetic table of a courier's deliveries, and say which were delayed.

    Nothing in it was observed. A delivery is delayed when a simulated journey, noise included,
    overruns the promised time. The causes interact: rush hour costs vans time by the kilometre,
    most of all in the centre, while bicycles pass the queues but suffer from rain and weight.
    A linear model cannot express that; a small network can.

    Parameters
    ----------
    n_rows : int
        Number of deliveries.
    seed : int or None
        The same seed gives the same table. ``None`` gives a new one each time.

    Returns
    -------
    X : ndarray of float64, shape (n_rows, 13)
        Unscaled columns, named by `DELIVERY_COLUMNS`. The four zones are one-hot.
    y : ndarray of int64, shape (n_rows,)
        1 where the delivery was delayed, otherwise 0.

    Examples
    --------
    >>> from xpnet.datasets import make_deliveries
    >>> X, y = make_deliveries(100)
    >>> X.shape, y.shape
    ((100, 13), (100,))
    """
    if operator.index(n_rows) < 1:
        raise ValueError(f"n_rows must be at least 1, got {n_rows}")
    rng = np.random.default_rng(seed)
    zone = rng.choice(4, n_rows, p=(0.35, 0.3, 0.2, 0.15))
    table = {
        "distance_km": np.round(0.5 + rng.gamma(3.0, 2.5, n_rows), 1),
        "departure_hour": np.round(rng.uniform(7, 19, n_rows), 2),
        "weight_kg": np.round(0.1 + rng.gamma(2.0, 3.0, n_rows), 1),
        "stops_before": rng.poisson(4, n_rows),
        "rain_mm": np.round(rng.gamma(3.0, 1.2, n_rows) * (rng.random(n_rows) < 0.35), 1),
        "courier_years": np.round(rng.uniform(0, 10, n_rows), 1),
        "weekend": rng.random(n_rows) < 2 / 7,
        "express": rng.random(n_rows) < 0.25,
        "by_bicycle": rng.random(n_rows) < 0.4,
        **{name: zone == code for code, name in enumerate(DELIVERY_COLUMNS[-4:])},
    }
    X = np.column_stack([table[name] for name in DELIVERY_COLUMNS])
    delayed = _minutes_late(table) + rng.normal(0, 1.5, n_rows) > 0
    return X, delayed.astype(np.int64)


def _minutes_late(table: dict[str, np.ndarray]) -> np.ndarray:
    """Time lost on the way, less the slack in the promise."""
    distance, centre = table["distance_km"], table["zone_centre"]
    rush = np.clip(np.abs(table["departure_hour"] - 13) / 2 - 0.75, 0, 1.5)  # none around 13:00
    traffic = rush * np.where(table["weekend"], 0.6, 1.0) * (1 + 1.5 * centre)
    by_van = traffic * (4 + distance) + 8 * centre
    by_bicycle = 2.5 * table["rain_mm"] + 0.7 * table["weight_kg"] + 1.2 * distance * ~centre
    on_the_road = np.where(table["by_bicycle"], by_bicycle, by_van)
    at_stops = table["stops_before"] * (1 - 0.05 * table["courier_years"])
    return on_the_road + at_stops - np.where(table["express"], 14, 17)
