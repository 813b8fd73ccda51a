"""`Reading`: how the values of one column become numbers."""

import math
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from . import amounts, dates, zones
from .clocks import duration
from .fractions import with_decimals
from .values import FLAGS, LONGEST, Unreadable, as_text, is_absent, seconds

WORD = "word"
"""The form of every value that is no amount or date, however it is read."""


class Reading(NamedTuple):
    """How a column was understood in training, and so is read ever after."""

    kind: str
    """"number", "date" or "category"."""
    style: str = ""
    """A number's decimal mark, or the order of a date's parts. Empty if training did not tell."""
    unit: str = ""
    """What numbers are counted in, such as "kg" or "%"."""
    strays: tuple[str, ...] = ()
    """The `form` of each value that training could not read. Such values count as missing."""
    currency: str = ""
    magnitudes: bool = False
    """Whether 19m is nineteen million, since training had values such as 850k."""
    thousands: bool = False
    """Whether training had only whole numbers such as 1.234, which a CSV reader would misread."""
    zone: str = "UTC"
    """Where a time without a zone is: a name, `zones.NO_ZONE` or `zones.SEVERAL_ZONES`."""
    first_year: int = dates.FIRST_YEAR
    """The start of the century that two-digit years are in."""
    only: str = ""
    """If not empty, a pattern that text must match. All that cannot be read is then missing."""
    fractions: bool = False
    """Whether training had values such as 12 1/4, so that 3/4 is a number too."""
    small_percents: float = 1.0
    """For percentages, the share of training's distinct values that were below 1%, but not 0."""

    def read(self, value: Any) -> float:
        """The number, or NaN for a missing value. Dates and durations are in seconds."""
        if not self.small_percents and self.is_bare_share(value):
            raise unclear_share(value)
        if isinstance(value, float | np.floating) and self.kind == "number":
            if self.thousands and -1000 < value < 1000 and not value.is_integer():
                raise Unreadable(
                    f"had dots between thousands in training, but now has the fraction {value}. "
                    'Read it as text, or with thousands="." and decimal=",".'
                )
            return float(value)
        if is_absent(value := as_text(value)):
            return math.nan
        if self.only and isinstance(value, str) and not re.fullmatch(self.only, value.lower()):
            return math.nan
        if (number := self.parse(value)) is not None:
            return number
        if self.only or (self.strays and self.form(value) in self.strays):
            return math.nan
        example = " such as 2024-03-25" if self.kind == "date" else ""
        raise Unreadable(
            f"held {self.kind}s in training, but now has {str(value)[:40]!r}. Write it as in "
            f"training, or as plain {self.kind}s{example}. If it holds categories, train with a "
            "categorical dtype."
        )

    def is_bare_share(self, value: Any) -> bool:
        """Whether the value is like 0.274, which among percentages may well stand for 27.4%."""
        if self.unit in str(value := as_text(value)):
            return False
        return 0 < abs(self.parse(value) or 0) < 1

    def parse(self, value: Any) -> float | None:
        """The number for a value that is present, or None if it is not of this kind."""
        if self.kind == "date":
            return self._date(value)
        if isinstance(value, str):
            return self._amount(value) if len(value) <= LONGEST else None
        if isinstance(value, int | Real | Decimal | np.bool_) and type(value) is not np.timedelta64:
            return float(value)
        return duration(value)

    def form(self, value: Any) -> str:
        """`WORD`, or for an amount or date that is written in another way, that way: "€0,0".

        So a column that had the word "unknown" does not take all that it cannot read for missing.
        """
        if not isinstance(value, str):
            return type(value).__name__
        return re.sub(r"\d+", "0", value.lower()) if is_amount(value) or is_date(value) else WORD

    def _amount(self, text: str) -> float | None:
        mark = self.style or "."
        if self.fractions:
            text = with_decimals(text, mark)
        if "_" not in text and (mark == "." or "." not in text):
            with suppress(ValueError):
                return float(text)
        if amount := amounts.split_amount(text):
            factor, digits = self._factor(amount), amounts.read_digits(amount.digits, mark)
            if factor and digits is not None:
                return factor * digits
        if terms := amounts.terms(text):
            factors = [amounts.conversion(unit, self.unit) for _, unit in terms]
            if all(factors):
                return float(np.dot([float(digits) for digits, _ in terms], np.array(factors)))
        return FLAGS.get(text.lower(), duration(text))

    def _factor(self, amount: amounts.Amount) -> float | None:
        """What the digits are multiplied by. None for another currency, or an unrelated unit."""
        has_own_unit = amount.after.strip().lower() == self.unit.lower()
        after = "" if has_own_unit else amount.after
        written = amounts.notation(amount.before, after)
        if written is None and self.currency:
            before = amount.before.replace(self.currency, amounts.ANY_CURRENCY, 1)
            written = amounts.notation(before, after)
        allowed = "", self.currency, amounts.ANY_CURRENCY
        if written is None or (self.currency and written.currency not in allowed):
            return None
        magnitude, unit = written.magnitude, written.unit
        if written.doubtful and not self.magnitudes:
            magnitude, unit = 1, f"{written.doubtful} {unit}".strip()
        elif magnitude != 1 and self.unit.lower() in amounts.MAGNITUDES:
            return None  # after 19m alone, 850k may be 0.85 or 850,000
        size = amounts.conversion(unit, self.unit) if unit else 1
        return size and written.sign * magnitude * size

    def _date(self, value: Any) -> float | None:
        if isinstance(value, np.datetime64):
            return zones.unix_times(np.array([seconds(value)]), self.zone).item()
        moment = dates.as_datetime(value)
        if moment is None and isinstance(value, str) and (written := dates.split_date(value)):
            if written.strange_zone and self.zone != zones.NO_ZONE:
                return None
            moment = dates.read_date(written, self.style, self.first_year)
        return None if moment is None else zones.unix_time(moment, self.zone)


def unclear_share(value: Any) -> Unreadable:
    return Unreadable(
        f"held percentages in training, but now has {value}, which may be {value}% or a share of "
        "1. Write it as text with the % sign, or multiply shares by 100."
    )


def is_amount(text: str) -> bool:
    """Whether the text is an amount with some decimal mark, in some currency or unit."""
    amount = amounts.split_amount(text) if len(text) <= LONGEST else None
    if amount is None or amounts.notation(amount.before, amount.after) is None:
        return False
    return any(amounts.read_digits(amount.digits, mark) is not None for mark in ".,")


def is_date(text: str) -> bool:
    """Whether the text is a date, with its numbers in some order."""
    if dates.as_datetime(text):
        return True
    written = dates.split_date(text)
    orders = "mdy", "dmy", "ymd"
    return written is not None and any(dates.read_day(written.day, order) for order in orders)
