"""One column of a table, and its values as numbers."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from . import zones
from .calendars import first_year
from .clocks import DAY
from .guessing import CATEGORY, guess
from .levels import is_usable
from .parsing import Reading, unclear_share
from .values import Unreadable, is_absent, sample, seconds

YEAR = 365.2425 * DAY
RARE_SHARE, TELLING_VALUES = 0.1, 5
"""If percentages below 1 were this rare, a column of so many and no others holds shares of 1."""


@dataclass
class Column:
    label: str
    """Its name in messages: "column 'age' of X"."""
    values: np.ndarray
    declared: bool = False
    """Whether its dtype is a categorical one."""
    zone: datetime.tzinfo | None = None
    """The zone of its dtype, if it has one. The values are then in UTC."""

    def __post_init__(self) -> None:
        if self.values.ndim != 1 or self.values.dtype.kind in "cV":
            raise TypeError(f"{self.label} holds nested or complex values, which cannot be used")

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])

    def guess(self) -> Reading:
        """Text is read as numbers or dates, if nearly all of it can be."""
        if self.declared:
            return CATEGORY
        if self.values.dtype.kind in "biufm":
            return Reading("number")
        if self.values.dtype.kind == "M":
            times = seconds(self.values[~np.isnat(self.values)])
            years = {1970 + int(time // YEAR) for time in sample(times)}
            zone = zones.common_zone(self._moments(times))
            return Reading("date", zone=zone, first_year=first_year(years))
        with self.named_in_errors():
            return guess(self.distinct[0], len(self.values))

    def numbers(self, reading: Reading) -> np.ndarray:
        """The values, with NaN for missing ones. Dates and durations are in seconds."""
        values, dtype = self.values, self.values.dtype.kind
        if reading.small_percents < RARE_SHARE:
            self._refuse_shares(reading)
        if reading.kind == "number" and dtype in "biuf" and not reading.thousands:
            return values
        if (reading.kind, dtype) == ("number", "m"):
            return seconds(values)
        with self.named_in_errors():
            if (reading.kind, dtype) != ("date", "M"):
                distinct, places = self.distinct
                return np.array([reading.read(value) for value in distinct], np.float64)[places]
            if self.zone is None:
                return zones.unix_times(seconds(values), reading.zone)
            if reading.zone == zones.NO_ZONE:
                for moment in self._moments(seconds(values[~np.isnat(values)])):
                    zones.unix_time(moment, reading.zone)  # refuses all but UTC
            return seconds(values)

    @cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and each row's place among them."""
        if self.values.dtype != object:
            distinct, codes = np.unique(self.values, return_inverse=True)
            return list(distinct), codes
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(self.values))}
            kinds = set(map(type, places))
        except TypeError:  # a value cannot be hashed
            places, kinds = {}, set(map(type, self.values))
        if unusable := [kind.__name__ for kind in kinds if not is_usable(kind)]:
            raise TypeError(
                f"{self.label} holds values of type {min(unusable)}, which cannot be used. "
                "Drop it, or turn it into columns of numbers, text or dates."
            )
        return list(places), np.fromiter(map(places.get, self.values), np.intp, len(self.values))

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            raise ValueError(f"{self.label} {error}") from None

    def _refuse_shares(self, reading: Reading) -> None:
        """Raise if a column of percentages now seems to have 0.274 for 27.4%."""
        present = [value for value in self.distinct[0] if not is_absent(value)]
        if not (shares := list(filter(reading.is_bare_share, present))):
            return
        are_all_small = all(abs(reading.parse(value) or 0) <= 1 for value in present)
        if not reading.small_percents or (are_all_small and len(shares) >= TELLING_VALUES):
            with self.named_in_errors():
                raise unclear_share(shares[0])

    def _moments(self, times: np.ndarray) -> list[datetime.datetime]:
        """A sample of these Unix times in the column's zone. Empty if it has none."""
        usual = times[np.abs(times) < 1000 * YEAR] if self.zone else times[:0]
        return [datetime.datetime.fromtimestamp(time, self.zone) for time in sample(usual)]
