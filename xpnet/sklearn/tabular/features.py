"""From columns to a network's inputs: all centred, and of about one size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ...devices import CPU
from ...tables import BLOCK
from .columns import Column
from .parsing import Reading

BINS = 4, 24
"""The least and the most bins for a number."""
RAMPS_IN_ROW = 512
"""A wide table's numbers keep to this total where they can, and so do its categories."""
ONE_HOT = 32
"""The levels of a category that get a plain input each."""
MORE_LEVELS, LEAST_ROWS = 224, 5
"""The most further levels that get a ramp each, and the rows that such a level needs."""
SMOOTHING = 10.0
"""The rows of a level at which its own mean target counts as much as the table's."""
LEAST_DEVIATION = 0.25
"""Scaling treats a smaller deviation as this one, so that a rare value stays moderate."""
DAY = 86_400

Series = dict[tuple[int, int], np.ndarray]
"""The values or codes that each feature reads, with the keys of `Encoder.features`."""


class Inputs(NamedTuple):
    """Encoded rows: `plain` columns for every network, then ramps for those that want detail."""

    matrix: np.ndarray
    plain: int

    def select(self, ramps: bool) -> np.ndarray:
        return self.matrix if ramps else np.ascontiguousarray(self.matrix[:, : self.plain])


def squash(z: np.ndarray) -> np.ndarray:
    """Leave small values nearly as they are, and bend large ones towards -3 and 3."""
    z = np.clip(z, -1e6, 1e6)
    return z / np.sqrt(1 + (z / 3) ** 2)


@dataclass
class Number:
    """A robustly scaled value, and a ramp from 0 to 1 across each bin between `edges`."""

    median: float
    spread: float
    edges: np.ndarray
    mean: float = 0.0
    gain: float = 1.0
    ramp_means: np.ndarray | float = 0.0
    ramp_gain: float = 1.0
    width = 1

    @classmethod
    def learn(cls, series: np.ndarray, bins: int) -> "Number | None":
        """None for a constant. Missing values are filled with the median."""
        known = _bounded(series)
        known = known[~np.isnan(known)]
        distinct, counts = np.unique(known, return_counts=True)
        if len(distinct) < 2:
            return None
        low, median, high = np.quantile(known, [0.25, 0.5, 0.75])
        spread = high - low or 2 * np.median(np.abs(known[known != median] - median))
        self = cls(median, spread, _edges(distinct, counts, bins))
        z, shares = self.plain(distinct)[:, 0], counts / len(known)
        self.mean = shares @ z
        deviation = max(np.sqrt(shares @ (z - self.mean) ** 2), LEAST_DEVIATION)
        self.gain = 1 / (np.ptp(z) if len(distinct) == 2 else deviation)
        if self.bins:
            ramps = self.ramps(np.sort(known)[:: 1 + len(known) // 4096])
            self.ramp_means = ramps.mean(axis=0)
            self.ramp_gain = 1 / max(float(np.sqrt(ramps.var(axis=0).sum())), LEAST_DEVIATION)
        return self

    @property
    def bins(self) -> int:
        return len(self.edges) - 1 if len(self.edges) > 2 else 0

    def plain(self, series: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = squash((self._filled(series) - self.median) / self.spread)
        return ((z - self.mean) * self.gain)[:, None]

    def ramps(self, series: np.ndarray) -> np.ndarray:
        steps = np.arange(self.bins + 1, dtype=np.float32)
        place = np.interp(self._filled(series), self.edges, steps).astype(np.float32)
        return (np.clip(place[:, None] - steps[:-1], 0, 1) - self.ramp_means) * self.ramp_gain

    def _filled(self, series: np.ndarray) -> np.ndarray:
        values = _bounded(series)
        return np.where(np.isnan(values), self.median, values)


@dataclass
class Category:
    """One input for each of the commonest levels, and if there are more, the level's mean target.

    The next commonest levels are its ramps. A level that training saw only once shares the last
    code with those that it never saw.
    """

    codes: dict[str, int]
    """The level 02139 is also found as 2139, which is what a later file may be read as."""
    shares: np.ndarray
    """The share of the rows that each level with an input has."""
    means: np.ndarray
    """A row for each code, and a column for each target. No columns up to `ONE_HOT` levels."""

    @classmethod
    def learn(cls, column: Column) -> "Category | None":
        """None for a constant or an identifier."""
        names, places = column.levels()
        counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(places).tolist(), strict=True):
            counts[name] += count
        common = sorted((n for n in counts if counts[n] > 1), key=lambda n: (-counts[n], n))
        if not common or len(counts) == 1:
            return None
        codes = {name: code for code, name in enumerate(common)}
        unpadded = {str(int(n)): codes[n] for n in common if n[:1] == "0" and n.isdecimal()}
        inputs = max(ONE_HOT, sum(counts[name] >= LEAST_ROWS for name in common))
        shares = np.array([counts[name] for name in common[:inputs]]) / len(places)
        return cls(unpadded | codes, shares, np.empty((len(common) + 1, 0)))

    def learn_means(self, codes: np.ndarray, targets: np.ndarray, seed: int) -> np.ndarray:
        """Return the training rows' means, each taken from other rows so that no target leaks."""
        folds, every = KFold(5, shuffle=True, random_state=seed), np.arange(len(self.means))
        encoder = TargetEncoder([every], target_type="continuous", smooth=SMOOTHING, cv=folds)
        encoder.set_output(transform="default")
        crossed, means = [], []
        for target in targets.T:
            crossed.append(encoder.fit_transform(codes[:, None], target))
            means.append(encoder.transform(every[:, None]))
        self.means = squash(2 * np.hstack(means))
        return squash(2 * np.hstack(crossed))

    @property
    def width(self) -> int:
        return len(self.shares[:ONE_HOT]) + self.means.shape[1]

    @property
    def bins(self) -> int:
        return len(self.shares[ONE_HOT:])

    def read(self, column: Column) -> np.ndarray:
        names, places = column.levels()
        return np.array([self.codes.get(name, len(self.means) - 1) for name in names])[places]

    def plain(self, codes: np.ndarray) -> np.ndarray:
        return np.hstack([self._one_hot(codes, slice(ONE_HOT)), self.means[codes]])

    def ramps(self, codes: np.ndarray) -> np.ndarray:
        return self._one_hot(codes, slice(ONE_HOT, None))

    def _one_hot(self, codes: np.ndarray, levels: slice) -> np.ndarray:
        return (codes[:, None] == np.arange(len(self.shares))[levels]) - self.shares[levels]


class Encoder:
    """Learns how to turn a table into inputs. Constants and identifiers give none."""

    def __init__(self) -> None:
        self.readings: dict[int, Reading] = {}
        """For each column in use, by its place."""
        self.features: dict[tuple[int, int], Number | Category] = {}
        """By the column's place and the place of the series among its `_parts`."""

    def learn(self, columns: Sequence[Column], targets: np.ndarray, seed: int) -> "Rows":
        """Return the training rows. `targets` has standardised columns."""
        readings = [column.guess() for column in columns]
        series: Series = {}
        crossed: Series = {}
        for place, (column, reading) in enumerate(zip(columns, readings, strict=True)):
            if reading.kind != "category":
                parts = enumerate(_parts(column, reading))
                series |= {(place, part): values for part, values in parts}
            elif category := Category.learn(column):
                key = place, 0
                self.features[key], series[key] = category, category.read(column)
                if len(category.means) - 1 > ONE_HOT:
                    crossed[key] = category.learn_means(series[key], targets, seed)
        numbers = {key: values for key, values in series.items() if key not in self.features}
        large = [f for f in self.features.values() if isinstance(f, Category) and f.bins]
        more = min(RAMPS_IN_ROW // max(len(large), 1), MORE_LEVELS)
        for category in large:
            category.shares = category.shares[: ONE_HOT + more]
        room = RAMPS_IN_ROW // max(sum(map(_has_three_values, numbers.values())), 1)
        bins = min(max(room, BINS[0]), BINS[1])
        for key, values in numbers.items():
            if number := Number.learn(values, bins):
                self.features[key] = number
        self.readings = {place: readings[place] for place, _ in self.features}
        return Rows(self, len(targets), {key: series[key] for key in self.features}, crossed)

    @property
    def plain(self) -> int:
        """The number of plain inputs. A table with nothing to use gets one, always zero."""
        return max(1, sum(feature.width for feature in self.features.values()))

    @property
    def width(self) -> int:
        return self.plain + sum(feature.bins for feature in self.features.values())

    def read(self, columns: Sequence[Column]) -> "Rows":
        series = {}
        for place, reading in self.readings.items():
            if isinstance(category := self.features.get((place, 0)), Category):
                series[place, 0] = category.read(columns[place])
            else:
                parts = enumerate(_parts(columns[place], reading))
                series |= {(place, part): values for part, values in parts}
        return Rows(self, len(columns[0].values), {key: series[key] for key in self.features}, {})


@dataclass
class Rows:
    """Rows that have been read. Their inputs are far larger, and so are made only on request."""

    encoder: Encoder
    count: int
    series: Series
    crossed: Series
    """For training rows, what stands in for a large category's means."""

    def take(self, rows: np.ndarray | slice) -> "Rows":
        count = len(range(self.count)[rows] if isinstance(rows, slice) else rows)
        series, crossed = ({key: s[key][rows] for key in s} for s in (self.series, self.crossed))
        return Rows(self.encoder, count, series, crossed)

    def inputs(self, ramps: bool = True) -> Inputs:
        width = self.encoder.width if ramps else self.encoder.plain
        CPU.require_memory(4 * self.count * width, "The encoded table", "Use fewer rows.")
        matrix, start = np.empty((self.count, width), np.float32), 0
        for block, _ in self.blocks(ramps):
            matrix[start : start + len(block)] = block
            start += len(block)
        return Inputs(matrix, self.encoder.plain)

    def blocks(self, ramps: bool = True) -> Iterator[Inputs]:
        features, size = self.encoder.features, max(256, BLOCK // self.encoder.width)
        for start in range(0, self.count, size):
            block = self.take(slice(start, start + size))
            plain = {key: feature.plain(block.series[key]) for key, feature in features.items()}
            for key, means in block.crossed.items():
                plain[key][:, ONE_HOT:] = means
            parts = list(plain.values()) or [np.zeros((block.count, 1))]
            parts += [f.ramps(block.series[key]) for key, f in features.items() if ramps and f.bins]
            yield Inputs(np.hstack(parts, dtype=np.float32), self.encoder.plain)


def _parts(column: Column, reading: Reading) -> list[np.ndarray]:
    """The value and whether it is missing. A date adds its place in the day, week, month, year."""
    values = column.numbers(reading)
    missing = np.isnan(values)
    if reading.kind == "number":
        return [values, missing]
    days, seconds = np.divmod(np.where(missing, 0, values), DAY)
    dates = days.astype(np.int64).astype("datetime64[D]")
    into = [(dates - dates.astype(f"datetime64[{unit}]")).astype(np.int64) for unit in "MY"]
    weekday = (days + 3) % 7  # 1970 began on a Thursday
    return [values, missing, *(np.where(missing, np.nan, p) for p in (seconds, weekday, *into))]


def _bounded(series: np.ndarray) -> np.ndarray:
    """As float64, with infinity as an outlier that arithmetic can take."""
    return np.clip(series.astype(np.float64), -1e300, 1e300)


def _has_three_values(series: np.ndarray) -> bool:
    return bool(((series > np.fmin.reduce(series)) & (series < np.fmax.reduce(series))).any())


def _edges(distinct: np.ndarray, counts: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles, except that a common value, such as zero, cannot use up the others' bins."""
    if len(distinct) <= bins + 1:
        return distinct
    reached = np.cumsum(np.minimum(counts, max(1, (counts.sum() - counts.max()) // bins)))
    places = np.searchsorted(reached, np.arange(bins + 1) * reached[-1] // bins)
    return distinct[np.unique(places)]
