"""Single values as numbers or dates, and which way of reading suits a column's values."""

import datetime
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

ABSENT = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})
"""Text that stands for a missing number or date."""
STRAY_SHARE = 0.1
"""The share of a column's distinct values that may be words, if the rest are numbers or dates."""
LONGEST = 64
"""Longer text is no amount or date."""

_PADDED = re.compile(r"0\d+")
_AMOUNT = re.compile(r"([-+]?)([$€£¥₹]?)\s*([-+]?\d(?:[\d.,'\s]*\d)?)\s*(\D*)")
_DIGITS = {
    ".": re.compile(r"([-+]?(?:\d+|[1-9]\d{0,2}(?:[,'\s]\d{3})+))(?:\.(\d+))?"),
    ",": re.compile(r"([-+]?(?:\d+|[1-9]\d{0,2}(?:[.'\s]\d{3})+))(?:,(\d+))?"),
}
"""By decimal mark: the whole part, perhaps in groups of three, and the fraction."""
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*([ap]m)?")
_MOMENT = re.compile(
    r"(\w+)[\s,./-]+(\w+)(?:[\s,./-]+(\d+))?"
    rf"(?:,?[\st]+{_CLOCK.pattern}\s*(?:z|utc|gmt|([-+]\d\d):?(\d\d))?)?"
)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: n for n, name in enumerate(_NAMES.split(), 1) for end in (3, 4, None)}
_ORDERS = {
    "Ynn": "ymd", "nMY": "dmy", "nMn": "dmy", "MnY": "mdy", "Yn": "ym", "nY": "my", "MY": "my"
}  # fmt: skip
"""The shapes that leave no doubt. Y has four digits, n has one or two, and M is a month's name."""


class Reading(NamedTuple):
    """How a column was understood in training, and so is read ever after."""

    kind: str
    """"number", "date" or "category"."""
    style: str = ""
    """A number's decimal mark, or the order of a date's parts. Empty if training did not tell."""
    unit: str = ""
    """What may stand beside a number, such as "$" or "kg"."""
    lenient: bool = False
    """Whether a value of another kind counts as missing, since training met such values."""

    def parse(self, value: Any) -> float | None:
        """None for a value of another kind. Dates and durations are in seconds."""
        if isinstance(value, str) and len(value.strip()) > LONGEST:
            return None
        if self.kind == "date":
            return _date(value, self.style)
        return _number(value, self.style or ".", self.unit)


def guess(distinct: Sequence[Any]) -> Reading:
    """The first reading that leaves the fewest values unread, if those are few enough."""
    present = [value for value in distinct if not is_absent(value)]
    best, allowed = Reading("category"), int(STRAY_SHARE * len(present))
    if _are_codes(present):
        return best
    for reading in _candidates(present):
        strays = 0
        for value in present:
            if (strays := strays + (reading.parse(value) is None)) > allowed:
                break
        else:
            best, allowed = reading._replace(lenient=strays > 0), strays - 1
    return best


def is_absent(value: Any) -> bool:
    return str(value).strip().lower() in ABSENT


def seconds(values: Any) -> Any:
    """NumPy's durations in seconds, or its dates in seconds since 1970."""
    since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return since / np.timedelta64(1, "s")


def _are_codes(values: Sequence[Any]) -> bool:
    """Whether zeros pad them to one width, as with postcodes, or lead more than a few of them."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    padded, few = [text for text in texts if _PADDED.fullmatch(text)], STRAY_SHARE * len(values)
    if not padded or len(padded) > few:
        return bool(padded)
    return sum(len(text) == len(padded[0]) for text in texts) >= len(values) - few


def _candidates(values: Sequence[Any]) -> Iterator[Reading]:
    """A unit counts only if nearly all values have it, so "500" and "10k" are not compared."""
    sample = [str(value).strip().lower()[:LONGEST] for value in values[:: 1 + len(values) // 200]]
    units = Counter(amount[2] + amount[4] for amount in map(_AMOUNT.fullmatch, sample) if amount)
    unit = next((unit for unit in units if units[unit] >= (1 - STRAY_SHARE) * units.total()), "")
    yield from (Reading("number", mark, unit) for mark in _DIGITS)
    dotted = any(text.count(".") == 2 for text in sample)
    yield from (
        Reading("date", order) for order in ("", *sorted(("dmy", "mdy"), reverse=not dotted))
    )


def _number(value: Any, mark: str, unit: str) -> float | None:
    match value:
        case str():
            return _written_number(value.strip().lower(), mark, unit)
        case np.timedelta64():
            return seconds(value)
        case Real() | Decimal() | np.bool_():
            return float(value)
        case datetime.timedelta():
            return value.total_seconds()
        case datetime.time():
            return 3600 * value.hour + 60 * value.minute + value.second
    return None


def _written_number(text: str, mark: str, unit: str) -> float | None:
    if "_" not in text and (mark == "." or "." not in text):
        with suppress(ValueError):
            return float({"true": "1", "false": "0"}.get(text, text))
    if clock := _CLOCK.fullmatch(text):
        return _time_of_day(*clock.groups())
    amount = _AMOUNT.fullmatch(text)
    if not amount or amount[2] + amount[4] not in (unit, ""):
        return None
    digits = _DIGITS[mark].fullmatch(amount[1] + amount[3])
    return float(re.sub(r"[.,'\s]", "", digits[1]) + "." + (digits[2] or "")) if digits else None


def _time_of_day(hour: str, minute: str, second: str | None, half: str | None) -> float:
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return 3600 * hours + 60 * int(minute) + float(second or 0)


def _date(value: Any, order: str) -> float | None:
    """A time without a zone is taken as UTC."""
    if isinstance(value, np.datetime64):
        return seconds(value)
    if not isinstance(value, str | datetime.date) or (text := str(value).strip()).isdecimal():
        return None
    with suppress(ValueError):
        moment = datetime.datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    parts = _MOMENT.fullmatch(text.lower())
    if not parts or (midnight := _midnight(parts.group(1, 2, 3), order)) is None:
        return None
    clock = _time_of_day(*parts.group(4, 5, 6, 7)) if parts[4] else 0
    zone = 3600 * int(parts[8]) + 60 * int(parts[8][0] + parts[9]) if parts[8] else 0
    return midnight + clock - zone


def _midnight(words: Sequence[str | None], order: str) -> float | None:
    """Without an `order`, a day that could be read in two ways is not read."""
    given = [word for word in words if word]
    shape = "".join(map(_shape, given))
    fields = order if shape in ("nnY", "nnn") else _ORDERS.get(shape)
    if not fields or (fields[-1] == "y" and len(given[-1]) < 2):
        return None
    parts = dict(zip(fields, (_MONTHS.get(word) or int(word) for word in given), strict=True))
    year = parts["y"] if "Y" in shape else 1969 + (parts["y"] - 69) % 100
    try:
        day = datetime.datetime(year, parts["m"], parts.get("d", 1), tzinfo=datetime.UTC)
    except ValueError:
        return None
    return day.timestamp()


def _shape(word: str) -> str:
    if word.isdecimal():
        return {1: "n", 2: "n", 4: "Y"}.get(len(word), "?")
    return "M" if word in _MONTHS else "?"
