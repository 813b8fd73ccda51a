"""The scaling policy: from training rows to each column's centre and scale.

`Network`, the MLP estimators and their streams all scale by it. A well-behaved column gets its
mean and deviation. Only one that looks suspect is brought to the host and looked at closely.
"""

from typing import NamedTuple

import numpy as np

from ..devices import device_of, to_host
from ..model.outputs import QUANTITIES
from ..model.types import Array
from .outliers import FEWEST, GAP, Bulk, find_bulk, sample_rows
from .scaling import Moments, Scaler, largest_mix, moments, nonzero_share

RARE = 0.25
"""The share of rows below which an otherwise constant column is scaled by its other values."""
HEAVY = 2
"""How many times its spread a column's deviation must be, for its tail to count as heavy."""
MOST_CROWDING = 2
"""How many times finer than its spread the scale of a very heavy-tailed column is."""
REACH = {"classes": (1e6, 1e3), "linear": (3e3, 30), "poisson": (10, 10)}
"""The largest scaled input that training bears, by the output: under Adam, and otherwise. A far
row's error grows without bound, a count's exponentially, and only Adam's steps do not follow it."""
FAR = 100
"""The deviations beyond which a stray input slows training enough for its row to be left out."""
MOST_SHRINKING = 3
"""How many times smaller than usual a column's bulk may be made, and still be learnt as well."""
FEW_STRAYS, MOST_LEFT_OUT = 0.02, 0.1
"""The shares of the rows that may be left out: for one column's sake, and for all columns'."""
ACCIDENTS, ACCIDENT_SHARE = 4, 0.004
"""More stray inputs than this, in number or in share, will recur when the model is used."""
OUT_OF_REACH = 10
"""How many times beyond `REACH` even those are left out, since they cannot be learnt."""
EVIDENCE = 4
"""The standard errors by which a relation between inputs and target must stand out from chance."""
PROBE = 64
"""The rows from which a column is first judged."""


class Columns(NamedTuple):
    """What the scalers are made from. Of the targets, only amounts are scaled."""

    x: Moments
    nonzero: np.ndarray
    """The share of rows in which an input is not zero, or not its own usual value."""
    y: Moments | None
    telling: np.ndarray | bool = False
    """Which inputs tell something of the target, although they vary as little as rounding does."""
    boost: np.ndarray | float = 1.0
    """For rows surveyed at once: each input's deviation with its far values, over that in `x`."""

    def merge(self, other: "Columns", share: float) -> "Columns":
        """The columns of both sets of rows, of whose weight `other` has `share`."""
        nonzero = self.nonzero + share * (other.nonzero - self.nonzero)
        y = self.y and other.y and self.y.merge(other.y, share)
        return Columns(self.x.merge(other.x, share), nonzero, y, self.telling | other.telling)

    def x_scaler(self, narrow: bool) -> Scaler:
        """Scale by the deviation, but for two kinds of column.

        One that varies only by rounding (float32's if `narrow`) is scaled by its size. One that
        departs from its usual value in few rows is scaled by its values there: with its tiny
        deviation, a rare word or category would drown out the common ones.
        """
        mean, deviation = self.x
        varies = (deviation > _rounding(self.x, narrow)) | self.telling
        spread = deviation / np.sqrt(np.minimum(self.nonzero / RARE + 1e-30, 1))
        return Scaler(mean, np.where(varies, spread, np.maximum(np.abs(mean), 1)))

    def y_scaler(self, output: str) -> Scaler | None:
        """Counts cannot be centred, so they are divided by their mean."""
        if self.y and output == "poisson":
            return Scaler(np.zeros_like(self.y.mean), np.where(self.y.mean > 0, self.y.mean, 1))
        return self.y and self.y.for_targets()


class Survey(NamedTuple):
    columns: Columns
    left_out: np.ndarray
    """The numbers of the rows that would wreck training. They have had no say in `columns`."""


def measure(x: Array, y: Array, weight: Array | None, output: str) -> Columns:
    """The plain moments. `x` is dense or CSR, and `weight` is a column or None."""
    target = moments(y, weight, "y") if output in QUANTITIES else None
    return Columns(moments(x, weight, "X"), nonzero_share(x, weight), target)


def survey(x: Array, y: Array, weight: Array | None, output: str, adam: bool) -> Survey:
    """Measure the training rows so that no far value sets a column's scale."""
    amounts, rows = output in QUANTITIES, _Rows(x, y, weight, output)
    reach = REACH[output if amounts else "classes"][0 if adam else 1]
    left_out = rows.left_out(OUT_OF_REACH * reach)
    if len(left_out):
        kept = rows.weights.copy()
        kept[left_out] = 0
        rows = _Rows(x, y, kept[:, None], output)
    mean, deviation = (array.copy() for array in rows.plain.x)
    for column, bulk in rows.bulks.items():
        mean[0, column], spread = _centre_and_spread(bulk, amounts)
        deviation[0, column] = np.clip(
            bulk.farthest / reach, spread, max(spread, deviation[0, column])
        )
    columns = Columns(Moments(mean, deviation), rows.unusual(), rows.plain.y, rows.telling())
    if rows.bulks:
        boost = rows.plain.x.deviation / np.where(deviation > 0, deviation, 1)
        columns = columns._replace(boost=np.maximum(boost, 1))
    if weight is not None and len(idle := np.flatnonzero(rows.weights == 0)):
        # A weight of zero does not cancel a loss that has overflowed.
        pairs = (x, columns.x_scaler(is_narrow(x))), (y, columns.y_scaler(output))
        far = [idle[_are_far(take_rows(table, idle), scaler)] for table, scaler in pairs if scaler]
        left_out = _union([left_out, *far])
    return Survey(columns, left_out)


def may_have_strays(
    x: Array, y: Array, scalers: tuple[Scaler, Scaler | None], output: str, adam: bool
) -> bool:
    """A quick test of dense rows under a known scaling, for whether to `survey` them again."""
    return not all(
        largest_mix(table, scaler) < max(limit, 8 * np.sqrt(table.shape[1]))  # or by chance
        for table, scaler, limit in zip((x, y), scalers, (FAR, GAP), strict=True)
        if scaler
    )


def is_narrow(x: Array) -> bool:
    """Whether a dense or sparse matrix is float32."""
    return x.dtype == (np if _is_sparse(x) else device_of(x).xp).float32


def _centre_and_spread(bulk: Bulk, amounts: bool) -> tuple[float, float]:
    """Far values keep some say if the target is an amount, whose error grows with them."""
    centre, spread = bulk.mean, bulk.deviation
    if spread > HEAVY * bulk.spread:
        # The heavier the tail, the more the other values crowd near the peak.
        crowding = np.clip(spread / bulk.spread / HEAVY**2, 1, MOST_CROWDING)
        centre = bulk.peak
        spread = np.sqrt(spread * bulk.spread) if amounts else bulk.spread / crowding
    if amounts and len(bulk.strays):
        spread = np.clip(bulk.farthest / FAR, spread, MOST_SHRINKING * spread)
    return centre, spread


def _rounding(x: Moments, narrow: bool) -> np.ndarray:
    """For each column, the deviation that rounding errors alone could have given it."""
    size = np.abs(x.mean)
    # A sum of shares may have been worked out in float32, whatever it is stored in.
    sums = np.minimum(1e-6 * size, 1e-6)
    return np.maximum(np.maximum((2e-7 if narrow else 1e-15) * size, sums), _residue(x, narrow))


def _residue(x: Moments, narrow: bool) -> float:
    """What may be left when a table's larger numbers cancel, as in a total less its parts."""
    largest = float((np.abs(x.mean) + x.deviation).max())
    return min(1e-6 * largest, 5e-7) if narrow else min(1e-13 * largest, 1e-10)


class _Rows:
    """A data set, with its plain moments and the bulks of those inputs that they misdescribe."""

    def __init__(self, x: Array, y: Array, weight: Array | None, output: str) -> None:
        self.x, self.y, self.plain = x, y, measure(x, y, weight, output)
        rows = x.shape[0]
        self.weights = np.broadcast_to(1.0, rows) if weight is None else _column(weight, 0)
        self.counted = None if weight is None else np.flatnonzero(self.weights)
        self.size = rows if self.counted is None else len(self.counted)
        self.suspects = self._suspects(x, self.plain.x, self.plain.nonzero)
        self.bulks = self._bulks(x, self.plain.x, self.suspects)

    def are_few(self, rows: np.ndarray) -> bool:
        return 0 < len(rows) <= 1 + FEW_STRAYS * self.size

    def left_out(self, reach: float) -> np.ndarray:
        """Rows with a stray target or a far stray input, if they are few and unexplained."""
        found = []
        for bulk in self.bulks.values():
            # An amount that was never learnt for a recurring stray would be predicted wildly.
            recur = self.plain.y and len(bulk.strays) > min(
                ACCIDENTS, 1 + ACCIDENT_SHARE * self.size
            )
            far = bulk.strays[bulk.distances > (reach if recur else FAR) * bulk.deviation]
            if self.are_few(far) and not self._targets_explain(far):
                found.append(far)
        if y := self.plain.y:
            bulks = self._bulks(self.y, y, self._suspects(self.y, y, None))
            strays = (bulk.strays for bulk in bulks.values() if self.are_few(bulk.strays))
            found += [rows for rows in strays if not self._inputs_explain(rows)]
        rows = _union(found)
        return rows if len(rows) <= 1 + MOST_LEFT_OUT * self.size else rows[:0]

    def unusual(self) -> np.ndarray:
        """The share of rows that are not zero, or not at another value that nearly all have."""
        shares = self.plain.nonzero.copy()
        for column in self.suspects[shares[0, self.suspects] > 1 - RARE]:
            values = _column(self.x, column)
            usual = np.median(values[self._sample(PROBE)])
            shares[0, column] = np.average(values != usual, weights=self.weights)
        return shares

    def telling(self) -> np.ndarray | bool:
        """Which inputs vary no more than rounding does, and yet are correlated with a target."""
        mean, deviation = self.plain.x
        faint = (deviation > 0) & (deviation <= _rounding(self.plain.x, is_narrow(self.x)))
        if not faint.any():
            return False
        rows, columns = self._sample(), np.flatnonzero(faint)
        x, y = (
            _dense(take_rows(self.x, rows)[:, columns]) - mean[:, columns],
            take_rows(self.y, rows),
        )
        x, y = x - x.mean(axis=0), y - y.mean(axis=0, dtype=np.float64)
        errors = np.sqrt((x * x).T @ (y * y))
        faint[0, columns] = (np.abs(x.T @ y) > EVIDENCE * errors).any(axis=1)
        return faint

    def _inputs_explain(self, rows: np.ndarray) -> bool:
        """Whether several rows share unusual inputs. Columns with strays are no witnesses."""
        centre, scale = self.plain.x_scaler(is_narrow(self.x))
        scale[0, [column for column, bulk in self.bulks.items() if len(bulk.strays)]] = np.inf
        return _stand_out(take_rows(self.x, rows), centre, scale)

    def _targets_explain(self, rows: np.ndarray) -> bool:
        """Whether several rows share an unusual class, as frauds do."""
        return not self.plain.y and _stand_out(
            take_rows(self.y, rows), *moments(self.y, None, "y").for_targets()
        )

    def _sample(self, *size: int) -> np.ndarray:
        rows = sample_rows(self.size, *size)
        return rows if self.counted is None else self.counted[rows]

    def _bulks(self, table: Array, plain: Moments, suspects: np.ndarray) -> dict[int, Bulk]:
        """The bulk of each of the `suspects` whose deviation does not describe it."""
        if not len(suspects):
            return {}
        residue = _residue(plain, is_narrow(table))
        if _is_sparse(table):
            table = table.tocsc()
        bulks = {
            int(j): find_bulk(_column(table, j), self.weights, plain.deviation[0, j], residue)
            for j in suspects
        }
        return {column: bulk for column, bulk in bulks.items() if bulk}

    def _suspects(self, table: Array, plain: Moments, nonzero: np.ndarray | None) -> np.ndarray:
        """The columns that a quick look at some rows cannot clear. Most have none."""
        if self.size <= FEWEST:
            return np.arange(0)
        mean, deviation = plain.mean[0], plain.deviation[0]
        varies = deviation > 0
        gappy = np.zeros_like(varies) if nonzero is None else nonzero[0] < 0.6
        suspect = np.zeros_like(varies)
        if len(full := np.flatnonzero(varies & ~gappy)):
            probe = np.sort(_dense(take_rows(table, self._sample(PROBE))[:, full]), axis=0)
            low, median, high = (probe[len(probe) * quarter // 4] for quarter in (1, 2, 3))
            narrower = np.minimum(median - low, high - median)
            suspect[full] = deviation[full] > 4 * narrower  # a normal column has 1.5
        if nonzero is not None and (varies & gappy).any():
            sizes = abs(take_rows(table, self._sample()))
            total, count = (np.ravel(a.sum(axis=0)) for a in (sizes, sizes > 0))
            root_mean_square = np.hypot(mean, deviation) / np.sqrt(nonzero[0] + 1e-30)
            uneven = root_mean_square * count > 1.6 * total  # equal values have 1
            suspect |= varies & gappy & uneven & (count >= FEWEST)
        return np.flatnonzero(suspect)


def _are_far(rows: Array, scaler: Scaler) -> np.ndarray:
    """Which dense or sparse rows have scaled values whose sizes add up to more than `FAR`."""
    gain = 1 / scaler.scale[0]
    return np.abs(abs(rows) @ gain - np.abs(scaler.centre[0]) @ gain) > FAR


def _stand_out(rows: Array, centre: np.ndarray, scale: np.ndarray) -> bool:
    """Whether there are several `rows`, whose mean in some column is farther out than by chance."""
    count, mean = rows.shape[0], np.ravel(rows.mean(axis=0))
    return count > 1 and bool((np.abs(mean - centre) * np.sqrt(count) > EVIDENCE * scale).any())


def _union(parts: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(parts)) if parts else np.arange(0)


def _is_sparse(table: Array) -> bool:
    return hasattr(table, "indptr")


def _dense(table: Array) -> np.ndarray:
    return table.toarray() if _is_sparse(table) else table


def take_rows(table: Array, rows: np.ndarray) -> Array:
    """Some rows, on the host. Those of a sparse table stay sparse."""
    if _is_sparse(table) or isinstance(table, np.ndarray):
        return table[rows]
    device = device_of(table)
    with device.active():
        return to_host(device.xp.take(table, device.asarray(rows), axis=0))


def _column(table: Array, column: int) -> np.ndarray:
    """One column, as a float64 vector on the host."""
    part = table[:, int(column) : int(column) + 1]
    return (part.toarray() if _is_sparse(part) else to_host(part))[:, 0].astype(np.float64)
