"""The scaling policy: from training rows to each column's centre and scale.

`Network`, the MLP estimators and their streams all scale by it. A well-behaved column gets its
mean and deviation. Only one that looks suspect is brought to the host and looked at closely.
"""

from typing import NamedTuple

import numpy as np

from ..devices import device_of, to_host
from ..model.types import Array
from .arrays import is_sparse
from .outliers import (
    FEW_STRAYS,
    FEWEST,
    GAP,
    RARE_STRAYS,
    Bulk,
    find_bulk,
    most_accidents,
    sample_rows,
    wild_targets,
)
from .scaling import Moments, Scaler, largest_mix, moments, nonzero_share

RARE = 0.25
"""The share of rows below which an otherwise constant column is scaled by its other values."""
HEAVY = 2
"""How many times its spread a column's deviation must be, for its tail to count as heavy."""
MOST_CROWDING = 8
"""How many times finer than its spread the scale of a very heavy-tailed column is."""
REACH = {"linear": (3e3, 30), "median": (3e3, 30), "poisson": (10, 10)}
"""The largest scaled input that a regression bears, by its output: under Adam, and otherwise. A far
row's error grows without bound, a count's exponentially, and only Adam's steps do not follow it."""
CLASS_REACH = (1e6, 1e3)
"""The same for classes, whose errors have bounded slopes."""
OUT_OF_REACH = 4
"""How many times beyond `REACH` a stray must be, for its column to be lost if it is kept."""
FAR = 100
"""The deviations beyond which a stray input upsets weights that were not prepared for it."""
MOST_LEFT_OUT = 0.1
"""The share of the rows' weight that may be left out."""
EVIDENCE = 4
"""The standard errors by which a relation between inputs and target must stand out from chance."""
PROBE = 64
"""The rows from which a column is first judged."""

_NONE = np.arange(0)


class Columns(NamedTuple):
    """What the scalers are made from. Of the targets, only amounts are scaled."""

    x: Moments
    nonzero: np.ndarray
    """The share of rows in which an input is not zero, or not its own usual value."""
    y: Moments | None
    telling: np.ndarray | bool = False
    """Which inputs tell something of the target, although they vary as little as rounding does."""
    boost: np.ndarray | float = 1.0
    """Each input's deviation with its tail, and in a regression its strays, over that in `x`."""
    floor: np.ndarray | float = 0.0
    """Each input's least deviation, at which its farthest value is within reach."""

    def merge(self, other: "Columns", share: float) -> "Columns":
        """The columns of both sets of rows, of whose weight `other` has `share`."""
        nonzero = self.nonzero + share * (other.nonzero - self.nonzero)
        y = self.y and other.y and self.y.merge(other.y, share)
        boost, floor = np.maximum(self.boost, other.boost), np.maximum(self.floor, other.floor)
        mean, deviation = self.x.merge(other.x, share)
        x = Moments(mean, np.maximum(deviation, floor))
        return Columns(x, nonzero, y, self.telling | other.telling, boost, floor)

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
    """The columns, and the numbers of the rows that would wreck training and have had no say."""

    columns: Columns
    stray_inputs: np.ndarray
    stray_targets: np.ndarray
    idle: np.ndarray
    """Far rows that have no weight. A weight of zero does not cancel a loss that has overflowed."""

    @property
    def wild(self) -> np.ndarray:
        """The rows that users are told of."""
        return _union([self.stray_inputs, self.stray_targets])

    @property
    def left_out(self) -> np.ndarray:
        return _union([self.stray_inputs, self.stray_targets, self.idle])


def measure(x: Array, y: Array, weight: Array | None, output: str) -> Columns:
    """The plain moments. `x` is dense or CSR, and `weight` is a column or None."""
    target = moments(y, weight, "y") if output in REACH else None
    return Columns(moments(x, weight, "X"), nonzero_share(x, weight), target)


def survey(
    x: Array,
    y: Array,
    weight: Array | None,
    output: str,
    adam: bool,
    fresh: bool = False,
    recurring: tuple[bool, bool] = (False, False),
) -> Survey:
    """Measure the training rows so that no far value sets a column's scale.

    `output` is a key of `REACH`, or anything else for classes. `fresh` weights can be prepared for
    far inputs. `recurring` says whether stray inputs, and stray targets, are known to be no
    accidents.
    """
    rows, reach = _Rows(x, y, weight, output), REACH.get(output, CLASS_REACH)[0 if adam else 1]
    # A regression predicts wildly from a stray that it never learnt, so it learns those it can.
    learnable = OUT_OF_REACH * reach if fresh and output in REACH else 0
    inputs = _NONE if recurring[0] else rows.stray_inputs(learnable)
    targets = _NONE if output == "median" else rows.stray_targets(slips=not recurring[1])
    if len(inputs) or len(targets):
        kept = rows.weights.copy()
        kept[inputs] = kept[targets] = 0
        if kept.sum() >= (1 - MOST_LEFT_OUT) * rows.weights.sum():
            rows = _Rows(x, y, kept[:, None], output)
        else:
            inputs = targets = _NONE
    columns, far = rows.columns(reach), []
    if weight is not None and len(idle := np.flatnonzero(_column(weight, 0) == 0)):
        pairs = (x, columns.x_scaler(is_narrow(x))), (y, columns.y_scaler(output))
        far = [idle[_are_far(take_rows(table, idle), scaler)] for table, scaler in pairs if scaler]
    return Survey(columns, inputs, targets, _union(far))


def may_have_strays(x: Array, y: Array, scalers: tuple[Scaler, Scaler | None]) -> bool:
    """A quick test of dense rows under a known scaling, for whether to `survey` them again."""
    return not all(
        largest_mix(table, scaler) < max(limit, 8 * np.sqrt(table.shape[1]))  # or by chance
        for table, scaler, limit in zip((x, y), scalers, (FAR, GAP), strict=True)
        if scaler
    )


def is_narrow(x: Array) -> bool:
    """Whether a dense or sparse matrix is float32."""
    return x.dtype == (np if is_sparse(x) else device_of(x).xp).float32


def _centre_and_spread(bulk: Bulk, amounts: bool) -> tuple[float, float]:
    """Far values keep some say if the target is an amount, whose error grows with them."""
    centre, spread = bulk.mean, bulk.deviation
    if spread > HEAVY * bulk.spread:
        # The heavier the tail, the more the other values crowd near the peak.
        crowding = min(spread / bulk.spread, MOST_CROWDING)
        centre = bulk.peak
        spread = np.sqrt(spread * bulk.spread) if amounts else bulk.spread / crowding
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
        self.bulks = self._bulks()

    def columns(self, reach: float) -> Columns:
        """Each input by its bulk, but with no value farther out than `reach`."""
        plain = self.plain._replace(nonzero=self.unusual(), telling=self.telling())
        if not self.bulks:
            return plain
        mean, deviation = plain.x.mean.copy(), plain.x.deviation.copy()
        amounts = plain.y is not None
        floor, boost = np.zeros_like(mean), np.ones_like(mean)
        for column, bulk in self.bulks.items():
            whole = deviation[0, column]
            floor[0, column] = min(bulk.farthest / reach, whole)
            mean[0, column], spread = _centre_and_spread(bulk, amounts)
            deviation[0, column] = spread = max(spread, floor[0, column])
            boost[0, column] = max((whole if amounts else bulk.deviation) / spread, 1)
        return plain._replace(x=Moments(mean, deviation), boost=boost, floor=floor)

    def stray_inputs(self, learnable: float) -> np.ndarray:
        """Rows with a far stray, if a column has few and they are not all `learnable`."""
        found, share = [], RARE_STRAYS if learnable else FEW_STRAYS
        for bulk in self.bulks.values():
            far = bulk.strays[bulk.distances > FAR * bulk.deviation]
            if not len(far) or bulk.farthest <= learnable * bulk.deviation:
                continue
            if self.plain.y:
                is_code = len(np.unique(bulk.distances)) < len(bulk.strays)  # and so will recur
                spare = len(bulk.strays) <= most_accidents(self.size, share) and not is_code
            else:
                spare = len(far) <= 1 + FEW_STRAYS * self.size and not self._mark_a_class(far)
            if spare:
                found.append(far)
        return _union(found)

    def stray_targets(self, slips: bool) -> np.ndarray:
        """Rows with a wild target that their inputs do not explain."""
        if self.plain.y is None:
            return _NONE
        found = []
        for column in self._suspects(self.y, self.plain.y, None):
            counted = self._counted()
            rows = counted[wild_targets(_column(self.y, column)[counted], slips)]
            if len(rows) and not self._inputs_explain(rows):
                found.append(rows)
        return _union(found)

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
        mean = np.ravel(take_rows(self.x, rows).mean(axis=0))
        stand_out = np.abs(mean - centre) * np.sqrt(len(rows)) > EVIDENCE * scale
        return len(rows) > 1 and bool(stand_out.any())

    def _mark_a_class(self, rows: np.ndarray) -> bool:
        """Whether `rows` are much of a rare class, or share one beyond chance, as frauds do."""
        theirs, all_rows = take_rows(self.y, rows), take_rows(self.y, self._counted())
        if theirs.shape[1] == 1:  # codes, which become a column for each class
            classes = np.unique(theirs)
            theirs, all_rows = theirs == classes, all_rows == classes
        found, members = theirs.sum(axis=0), all_rows.sum(axis=0)
        share = members / self.size
        expected = len(rows) * share
        beyond_chance = found - expected > EVIDENCE * np.sqrt(np.abs(expected * (1 - share)))
        return bool(((found > RARE * members) | (beyond_chance & (found > 1))).any())

    def _counted(self) -> np.ndarray:
        return np.arange(self.size) if self.counted is None else self.counted

    def _sample(self, *size: int) -> np.ndarray:
        rows = sample_rows(self.size, *size)
        return rows if self.counted is None else self.counted[rows]

    def _bulks(self) -> dict[int, Bulk]:
        """The bulk of each suspect input whose deviation does not describe it."""
        if not len(self.suspects):
            return {}
        plain, residue = self.plain.x, _residue(self.plain.x, is_narrow(self.x))
        table = self.x.tocsc() if is_sparse(self.x) else self.x
        bulks = {
            int(j): find_bulk(_column(table, j), self.weights, plain.deviation[0, j], residue)
            for j in self.suspects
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
    # einsum calls no BLAS, whose threads would keep spinning beside those of the fit
    sizes = abs(rows) @ gain if is_sparse(rows) else np.einsum("ij,j", abs(rows), gain)
    return np.abs(sizes - np.abs(scaler.centre[0]) @ gain) > FAR


def _union(parts: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(parts)) if any(map(len, parts)) else _NONE


def _dense(table: Array) -> np.ndarray:
    return table.toarray() if is_sparse(table) else table


def take_rows(table: Array, rows: np.ndarray) -> Array:
    """Some rows, on the host. Those of a sparse table stay sparse."""
    if is_sparse(table) or isinstance(table, np.ndarray):
        return table[rows]
    device = device_of(table)
    with device.active():
        return to_host(device.xp.take(table, device.asarray(rows), axis=0))


def _column(table: Array, column: int) -> np.ndarray:
    """One column, as a float64 vector on the host."""
    part = table[:, int(column) : int(column) + 1]
    return (part.toarray() if is_sparse(part) else to_host(part))[:, 0].astype(np.float64)
