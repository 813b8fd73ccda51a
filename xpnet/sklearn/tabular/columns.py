"""A table's columns as users hold them, and what each one holds: numbers, dates or categories."""

import datetime
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import cached_property
from numbers import Complex, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from ...devices import to_host

ABSENT = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})
"""Text that stands for a missing number or date."""
STRAY_SHARE = 0.1
"""The share of a column's distinct values that may be words, if the rest are numbers or dates."""

_CODE = re.compile(r"0\d+$|.*_")
"""Text that `float` would accept, but that is a code such as 02139 or 1_2."""


class Reading(NamedTuple):
    """How a column was understood in training, and so is read ever after."""

    kind: str
    """"number", "date" or "category"."""
    lenient: bool = False
    """Whether a value of another kind counts as missing, since training met such values."""


class Column:
    """One column. `declared` says that its dtype is a categorical one."""

    def __init__(self, label: str, values: np.ndarray, declared: bool = False) -> None:
        if values.ndim != 1 or values.dtype.kind in "cV":
            raise TypeError(f"{label} holds nested or complex values, which cannot be used")
        self.label, self.values, self.declared = label, values, declared

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.label, self.values[rows], self.declared)

    def guess(self) -> Reading:
        """Text is read as numbers or ISO 8601 dates, if nearly all of it can be."""
        if self.declared:
            return Reading("category")
        if self.values.dtype.kind in "biufmM":
            return Reading("date" if self.values.dtype.kind == "M" else "number")
        present = [value for value in self._distinct[0] if not _is_absent(value)]
        for kind, parse in _PARSERS.items():
            strays = 0
            for value in present:
                strays += parse(value) is None
                if strays > STRAY_SHARE * len(present):
                    break
            else:
                return Reading(kind, lenient=strays > 0)
        return Reading("category")

    def numbers(self, reading: Reading) -> np.ndarray:
        """The values, with NaN for missing ones. Dates and durations are in seconds."""
        values, dtype = self.values, self.values.dtype.kind
        if reading.kind == "number" and dtype in "biuf":
            return values
        if (reading.kind, dtype) in (("number", "m"), ("date", "M")):
            return _seconds(values)
        distinct, codes = self._distinct
        parsed = np.full(len(distinct), np.nan)
        for place, value in enumerate(distinct):
            if _is_absent(value):
                continue
            if (number := _PARSERS[reading.kind](value)) is not None:
                parsed[place] = number
            elif not reading.lenient:
                raise ValueError(
                    f"{self.label} held {reading.kind}s in training, but now has "
                    f"{str(value)[:40]!r}. If it holds categories, train with a categorical dtype."
                )
        return parsed[codes]

    def levels(self) -> tuple[list[str], np.ndarray]:
        """The distinct values as text, "" for a missing one, and each row's place among them."""
        distinct, codes = self._distinct
        return [_level(value) for value in distinct], codes

    @cached_property
    def _distinct(self) -> tuple[list[Any], np.ndarray]:
        if self.values.dtype != object:
            distinct, codes = np.unique(self.values, return_inverse=True)
            return list(distinct), codes
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(self.values))}
            kinds = set(map(type, places))
        except TypeError:  # a value cannot be hashed
            places, kinds = {}, set(map(type, self.values))
        unusable = [kind.__name__ for kind in kinds if not _is_usable(kind)]
        if unusable:
            raise TypeError(
                f"{self.label} holds values of type {min(unusable)}, which cannot be used. "
                "Drop it, or turn it into columns of numbers, text or dates."
            )
        return list(places), np.fromiter(map(places.get, self.values), np.intp, len(self.values))


def split(X: Any, name: str = "X") -> list[Column]:
    """The columns of a pandas or polars data frame, an array or a list of rows."""
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise TypeError(f"{name} is a lazy frame: pass {name}.collect()")
    if not (hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "get_columns"))):
        array = _as_matrix(X, name)
        return [Column(f"column {i} of {name}", values) for i, values in enumerate(array.T)]
    if 0 in X.shape:
        raise ValueError(f"{name} is empty: it has shape {X.shape}")
    pairs = X.items() if hasattr(X, "iloc") else zip(X.columns, X.get_columns(), strict=True)
    return [
        Column(f"column {title!r} of {name}", _values(series), _is_categorical(series.dtype))
        for title, series in pairs
    ]


def _as_matrix(X: Any, name: str) -> np.ndarray:
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    elif hasattr(X, "__dlpack__"):
        X = to_host(X)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name=name)


def _values(series: Any) -> np.ndarray:
    dtype = series.dtype
    if not hasattr(series, "iloc") or isinstance(dtype, np.dtype):
        return series.to_numpy()
    if dtype.kind in "biuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    if hasattr(dtype, "tz"):
        return series.dt.tz_convert(None).to_numpy()
    if hasattr(dtype, "freq"):
        return series.dt.to_timestamp().to_numpy()
    return series.to_numpy(object)


def _is_categorical(dtype: Any) -> bool:
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def _is_usable(kind: type) -> bool:
    if issubclass(kind, str | bytes | Real):
        return True
    return kind.__hash__ is not None and not issubclass(kind, Collection | Complex)


def _is_absent(value: Any) -> bool:
    return str(value).strip().lower() in ABSENT


def _level(value: Any) -> str:
    """One text for 3, 3.0 and "3", since a column's dtype can change from batch to batch."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if _is_absent(value) else str(value)


def _seconds(values: Any) -> Any:
    """Durations in seconds, or dates in seconds since 1970."""
    since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return since / np.timedelta64(1, "s")


def _number(value: Any) -> float | None:
    match value:
        case np.timedelta64():
            return _seconds(value)
        case Real() | Decimal() | np.bool_():
            return float(value)
        case datetime.timedelta():
            return value.total_seconds()
        case datetime.time():
            return 3600 * value.hour + 60 * value.minute + value.second
        case str() if not _CODE.match(text := value.strip().lower()):
            try:
                return float({"true": "1", "false": "0"}.get(text, text))
            except ValueError:
                return None
    return None


def _date(value: Any) -> float | None:
    """A time without a zone is taken as UTC."""
    if isinstance(value, np.datetime64):
        return _seconds(value)
    if not isinstance(value, str | datetime.date) or str(value).isdecimal():
        return None
    try:
        moment = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


_PARSERS: dict[str, Callable[[Any], float | None]] = {"number": _number, "date": _date}
