"""Rows from after the training period.

A network may put down to time what other columns would explain, and then carries the last weeks'
quirks into the future. Or time may hold a real trend. Two scouts tell which it is: they train on
the past, one without the clock, and are compared on the latest rows. Rows beyond training's last
moment then take a matching share of their prediction from a network that never saw the clock.
"""

from typing import NamedTuple

import numpy as np

from .encoder import Number, ReadRows
from .layout import VALUE

LATEST = 0.2
"""The share of the rows on which the scouts are compared."""
LEAST_ROWS, LEAST_MOMENTS = 100, 3
YEARS = 1800, 2200
"""A column of numbers that all lie between these is taken for years."""
DECISIVENESS, LEAST_SHARE = 4, 0.1
"""Shares go as the scouts' losses to minus this power. A smaller share than the least is none."""
ESSENTIAL = 4.0
"""The clock stays if even rows of training have so many times the loss without it."""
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
    inputs: np.ndarray
    """All inputs that tell the time. A date's place in the week or the year is not among them."""
    rising: np.ndarray
    """Those of them that are not ramps, and so go on rising after training's last moment."""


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
    if places := [place for place, values in series.items() if _is_sorted(values)]:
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
    inputs = [encoder.layout.inputs_of((each, VALUE)) for each in places]
    if sum(map(len, inputs)) == encoder.width:
        return None
    own = int(encoder.layout.inputs_of((place, VALUE))[0])
    last = rows.take(np.array([np.nanargmax(times)])).inputs().matrix[0, own]
    latest, rising = np.flatnonzero(times > cut), np.array([each[0] for each in inputs])
    return Clock(own, float(last) + MARGIN, latest, np.concatenate(inputs), rising)


def timeless_share(sharp: float, scout: float, timeless_scout: float, timeless: float) -> float:
    """The share of the network without the clock, given four networks' losses on the latest rows.

    The scouts have not seen those rows, and the other two have.
    """
    if not scout or timeless > ESSENTIAL * sharp:
        return 0.0
    share = 1 / (1 + min(timeless_scout / scout, 1e6) ** DECISIVENESS)
    return share if share >= LEAST_SHARE else 0.0


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _are_years(values: np.ndarray) -> bool:
    return bool(YEARS[0] <= np.nanmin(values) and np.nanmax(values) <= YEARS[1])
