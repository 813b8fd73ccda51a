"""The far values of one column: an input's bulk without them, and a target's wild values.

They are of two kinds. Strays lie beyond a wide gap: codes for "missing" such as -999, or slips of
the keyboard. A heavy tail thins out with no gap, as incomes do. All arrays are on the host.
"""

import re
from typing import NamedTuple

import numpy as np

SAMPLE = 1024
"""The rows from which quantiles are taken."""
FEWEST = 8
"""With fewer values away from the median, a column has no bulk to compare far values with."""
TAME = 3
"""The most that a column's deviation may exceed its median distance. A normal column has 1.5."""
GAP = 10
"""How many times farther from the median than all of the bulk a stray lies, at least."""
MOST_STRAYS, MOST_CODES = 0.1, 3
"""Beyond a gap, more than this share of rows is a second cluster, unless it has so few values."""
NORMAL_QUARTILE = 1.15
"""The distance from the median, in deviations, within which three normal values of four lie."""
SKEWED = 2
"""How many times farther from the median one quartile lies than the other, in a skewed column."""
TAIL = 20
"""The most spreads from the median at which the farthest twentieth of a heavy tail may begin."""
MOST_SLIPS = 5
"""The most strays that can be accidents. More are a part of the data, and will recur."""
FEW_STRAYS, RARE_STRAYS = 0.02, 0.005
"""The shares of the rows that can be spared: as a rule, and for a regression's stray inputs."""
HARM = 0.25
"""Far targets are kept unless they add this share to the others' variance."""
NEIGHBOURS = 20
"""The targets next below a gap, which show how heavy the tail is."""
HEAVIEST = 0.7
"""The heaviest tail that is believed, so that a thousandfold gap is never put down to it."""

_NINES = re.compile(r"-?9{2,}(\.9+)?")


class Evidence(NamedTuple):
    """What it takes for a target to count as wild."""

    gap: float
    """It is so many times as far from the median as the next value."""
    surprise: float
    """The tail leaves such a gap with a chance of exp(-surprise) at most."""


SLIP, STAND_IN = Evidence(4, 10), Evidence(2, 4)
"""For any value, and for one such as -999, which is suspect to begin with."""


class Bulk(NamedTuple):
    """One column without its strays."""

    mean: float
    deviation: float
    peak: float
    """Near its commonest values: the median, or in a skewed column the nearer quartile."""
    spread: float
    """The deviation that it would have without a heavy tail."""
    strays: np.ndarray
    """The strays' row numbers."""
    distances: np.ndarray
    """Each stray's distance from the median."""
    farthest: float
    """The greatest distance from the median, in strays and bulk alike."""


def sample_rows(rows: int, size: int = SAMPLE) -> np.ndarray:
    """Up to `size` row numbers. Steps of the golden ratio fall in with no period of the data."""
    if rows <= size:
        return np.arange(rows)
    return (np.arange(size) * 0.6180339887498949 % 1 * rows).astype(np.int64)


def find_bulk(
    values: np.ndarray, weight: np.ndarray, deviation: float, rounding: float
) -> Bulk | None:
    """The bulk of a column with that `deviation`, or None if the deviation describes it well.

    Rows of zero `weight` are ignored. Values that differ by less than `rounding` count as equal.
    Values at the median do not count as spread, so a column of mostly zeros is judged by the rest.
    """
    counted = np.flatnonzero(weight)
    sample = counted[sample_rows(len(counted))]
    (median,) = _quantiles(values[sample], weight[sample], 0.5)
    distance = np.abs(values - median)
    moved = sample[distance[sample] > max(rounding, 1e-15 * abs(median))]
    if len(moved) < FEWEST:
        return None
    (usual,) = _quantiles(distance[moved], weight[moved], 0.5)
    thinning = np.sqrt(weight[moved].sum() / weight[sample].sum())
    if deviation <= TAME * usual * thinning:
        return None

    edge = _edge(distance[counted], usual)
    far = distance[counted] > edge
    strays, kept, moved = counted[far], counted[~far], moved[distance[moved] <= edge]
    mean = np.average(values[kept], weights=weight[kept])
    variance = np.average((values[kept] - mean) ** 2, weights=weight[kept])
    quartile, tail = _quantiles(distance[moved], weight[moved], 0.75, 0.95)
    spread = thinning * max(quartile / NORMAL_QUARTILE, tail / TAIL)
    farthest = distance[counted].max()
    peak = _peak(*_quantiles(values[sample], weight[sample], 0.25, 0.5, 0.75))
    return Bulk(mean, np.sqrt(variance), peak, spread, strays, distance[strays], farthest)


def most_accidents(rows: int, share: float) -> int:
    """How many strays can be accidents. One always can."""
    return min(MOST_SLIPS, 1 + int(share * rows))


def wild_targets(values: np.ndarray, slips: bool = True) -> np.ndarray:
    """Which values are stand-ins, or else `slips`, that would take over the squared error.

    They lie beyond a gap that the tail below them does not explain, and are either all nines or
    very few. A heavy tail has no such gap, so its large values count in full, and keep its mean.
    """
    distances = np.abs(values - np.median(values))
    most_slips = most_accidents(len(values), FEW_STRAYS) if slips else 0
    most = max(most_slips, int(MOST_STRAYS * len(values)))
    far = np.sort(distances[distances > 0])[::-1][: most + NEIGHBOURS + 1]
    steps = -np.diff(np.log(far))
    found = np.zeros(len(values), bool)
    for last in np.flatnonzero(steps[:-NEIGHBOURS] > np.log(STAND_IN.gap))[::-1]:
        beyond = distances >= far[last]
        squares = np.minimum(distances / far[last], 1e100) ** 2
        if squares[beyond].sum() < HARM * squares[~beyond].sum():
            continue
        # In a tail that falls as a power, each step times its rank is exponential, and Hill's
        # estimate from the values below the gap is the mean of that.
        below = np.log(far[last + 1 : last + 2 + NEIGHBOURS])
        mean, ranked = min((below[:-1] - below[-1]).mean(), HEAVIEST), (last + 1) * steps[last]
        is_slip = steps[last] > np.log(SLIP.gap) and ranked > SLIP.surprise * mean
        if is_slip and last < most_slips:
            return found | beyond
        if ranked > STAND_IN.surprise * mean:
            found |= np.isin(values, list(filter(_is_nines, np.unique(values[beyond]))))
    return found


def _is_nines(value: float) -> bool:
    return bool(_NINES.fullmatch(np.format_float_positional(value, precision=3, trim="-")))


def _peak(low: float, median: float, high: float) -> float:
    if high - median > SKEWED * (median - low):
        return low
    return high if median - low > SKEWED * (high - median) else median


def _edge(distance: np.ndarray, usual: float) -> float:
    """The last distance before the gap that sets strays apart, or infinity if there is none.

    The farther a tail has already come, the wider the gaps that it has by chance.
    """
    outer = np.sort(distance[distance >= usual])
    widths = outer[1:] / outer[:-1]
    for gap in np.flatnonzero(widths > np.maximum(GAP, outer[:-1] / usual)):
        beyond = outer[gap + 1 :]
        if len(beyond) <= MOST_STRAYS * len(distance) or len(np.unique(beyond)) <= MOST_CODES:
            return outer[gap]
    return np.inf


def _quantiles(values: np.ndarray, weight: np.ndarray, *shares: float) -> list[float]:
    """As `np.quantile` with weights gives them, in a tenth of its time on short columns."""
    order = values.argsort()
    totals = weight[order].cumsum()
    return values[order[totals.searchsorted(np.multiply(shares, totals[-1]))]].tolist()
