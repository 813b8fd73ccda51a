"""A table's columns as users hold them, and what each one holds: numbers, dates or categories."""

from collections.abc import Collection
from functools import cached_property
from numbers import Complex, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ...devices import to_host
from ...frames import FRAMES, library
from .parsing import Reading, guess, is_absent, seconds


class Column:
    """One column. `declared` says that its dtype is a categorical one."""

    def __init__(self, label: str, values: np.ndarray, declared: bool = False) -> None:
        if values.ndim != 1 or values.dtype.kind in "cV":
            raise TypeError(f"{label} holds nested or complex values, which cannot be used")
        self.label, self.values, self.declared = label, values, declared

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.label, self.values[rows], self.declared)

    def guess(self) -> Reading:
        """Text is read as numbers or dates, if nearly all of it can be."""
        if self.declared:
            return Reading("category")
        if self.values.dtype.kind in "biufmM":
            return Reading("date" if self.values.dtype.kind == "M" else "number")
        return guess(self._distinct[0])

    def numbers(self, reading: Reading) -> np.ndarray:
        """The values, with NaN for missing ones. Dates and durations are in seconds."""
        values, dtype = self.values, self.values.dtype.kind
        if reading.kind == "number" and dtype in "biuf":
            return values
        if (reading.kind, dtype) in (("number", "m"), ("date", "M")):
            return seconds(values)
        distinct, codes = self._distinct
        parsed = np.full(len(distinct), np.nan)
        for place, value in enumerate(distinct):
            if is_absent(value):
                continue
            if (number := reading.parse(value)) is not None:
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
    if library(X) not in FRAMES or len(X.shape) != 2:
        array = _as_matrix(X, name)
        return [Column(f"column {i} of {name}", values) for i, values in enumerate(array.T)]
    if 0 in X.shape:
        raise ValueError(f"{name} is empty: it has shape {X.shape}")
    pairs = X.items() if library(X) == "pandas" else X.to_dict().items()
    return [
        Column(f"column {title!r} of {name}", _values(series), _is_categorical(series.dtype))
        for title, series in pairs
    ]


def _as_matrix(X: Any, name: str) -> np.ndarray:
    first = X[0] if isinstance(X, list) and X else X
    if type(first) is dict or hasattr(X, "column_names"):
        raise TypeError(f"make a pandas or polars frame of {name}, which is a {type(X).__name__}")
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    elif hasattr(X, "__dlpack__"):
        X = to_host(X)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name=name)


def _values(series: Any) -> np.ndarray:
    dtype = series.dtype
    if library(series) == "polars" or isinstance(dtype, np.dtype):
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


def _level(value: Any) -> str:
    """One text for 3, 3.0 and "3", since a column's dtype can change from batch to batch."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if is_absent(value) else str(value)
