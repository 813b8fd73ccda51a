"""Rows from after the training period.

Random holdouts favour the sharp networks, which can learn each week's quirks, but the future may
suit another kind. So a scout of each kind trains on the past and is judged on the latest rows. Rows
beyond training's last moment take a matching share of their prediction from the other kinds.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import is_sorted
from .encoder import Number, ReadRows
from .layout import VALUE

LATEST = 0.2
"""The share of the rows on which the scouts are compared."""
LEAST_ROWS, LEAST_MOMENTS = 100, 3
YEARS = 1800, 2200
"""A column of numbers that all lie between these is taken for years."""
SCOUT_LENGTH = 0.4
"""The share of the epochs that a scout takes, if Muon trains it."""
HEAD_START = 5.0
"""The usual blend counts so many times as much as another kind whose scout does equally well."""
LEAST_LOSS = 1e-6
MARGIN = 1e-4
"""Beyond training's last input, so that rounding never moves a row of training's last moment."""


class Clock(NamedTuple):
    """The passing of time in a table."""

    input: int
    """The input that rises with it."""
    last: float
    """That input's largest value in training."""
    latest: np.ndarray
    """The numbers of the latest rows."""
    rising: np.ndarray
    """All inputs that go on rising after training's last moment. Ramps do not."""


def find_clock(rows: ReadRows) -> Clock | None:
    """The columns by which the rows are sorted, or else the most recent one of dates or years."""
    encoder = rows.encoder
    series = {
        place: values.astype(np.float64)
        for place, values in zip(encoder.readings, rows.values, strict=True)
        if isinstance(number := encoder.features.get((place, VALUE)), Number) and number.bins
    }
    if rows.count < LEAST_ROWS:
        return None
    if places := [place for place, values in series.items() if is_sorted(values)]:
        place = max(places, key=lambda place: len(np.unique(series[place])))
    else:
        dates = [place for place in series if encoder.readings[place].kind == "date"]
        places = dates or [place for place, values in series.items() if _are_years(values)]
        if not places:
            return None
        places = [place := max(places, key=lambda place: np.nanmedian(series[place]))]

    times = series[place]
    known = np.unique(times[np.isfinite(times)])
    if len(known) < LEAST_MOMENTS:
        return None
    cut = min(np.quantile(times[np.isfinite(times)], 1 - LATEST, method="lower"), known[-2])
    rising = {each: encoder.layout.input_of((each, VALUE)) for each in places}
    last = float(rows.take(np.array([np.nanargmax(times)])).inputs().matrix[0, rising[place]])
    return Clock(
        rising[place], last + MARGIN, np.flatnonzero(times > cut), np.array([*rising.values()])
    )


def later_shares(losses: np.ndarray, usual: int) -> np.ndarray:
    """A share for each kind, from its scout's loss. The usual blend takes that of kind `usual`."""
    merits = ((losses.min() + LEAST_LOSS) / (losses + LEAST_LOSS)) ** 2
    merits[usual] *= HEAD_START
    return merits / merits.sum()


def _are_years(values: np.ndarray) -> bool:
    return bool(YEARS[0] <= np.nanmin(values) and np.nanmax(values) <= YEARS[1])
