"""Tables as users hold them: frames, Arrow tables, dictionaries, arrays and lists of rows.

Each gives its values by column, which is quick for many rows, and by row, which is quick for few.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from ....data.arrays import join_series
from ....data.frames import is_arrow_table, library
from ....data.records import holds_columns, is_mapping, is_records
from ....devices import to_host
from .columns import Column
from .zones import zone_named

EXACT_INTEGERS = 2**53
"""Floats hold integers exactly up to this size."""


class Source(ABC):
    """A table with at least one row and one column."""

    def __init__(self, data: Any, name: str, titles: Sequence[Any] | None, shape: tuple) -> None:
        if 0 in shape:
            raise ValueError(f"{name} is empty: it has shape {shape}")
        self.data, self.name, self.titles = data, name, titles
        self.count, self.width = shape
        self.names = () if titles is None else tuple(map(str, titles))

    def label(self, place: int) -> str:
        return f"column {place if self.titles is None else self.titles[place]!r} of {self.name}"

    @abstractmethod
    def column(self, place: int) -> Column: ...

    @abstractmethod
    def rows(self) -> Sequence[Sequence[Any]] | None:
        """Each row as Python's values. None if this table must be read by column."""


class Matrix(Source):
    def column(self, place: int) -> Column:
        return Column(self.label(place), self.data[:, place])

    def rows(self) -> Sequence[Sequence[Any]] | None:
        return self.data if self.data.dtype.kind in "mM" else self.data.tolist()


class PandasFrame(Source):
    """Not read through narwhals, which is far slower for a row and does not know periods."""

    def column(self, place: int) -> Column:
        return _pandas_column(self.label(place), self.data.iloc[:, place])

    def rows(self) -> Sequence[Sequence[Any]] | None:
        # pandas fails on some of Arrow's types, and rounds integer categories beside a gap.
        if any(
            hasattr(dtype, "pyarrow_dtype") or (self.count > 1 and hasattr(dtype, "categories"))
            for dtype in self.data.dtypes.tolist()
        ):
            return None
        return self.data.to_numpy(object).tolist()


class ArrowTable(Source):
    """A table or a record batch. Its rows come sooner without narwhals."""

    def column(self, place: int) -> Column:
        return _arrow_column(self.label(place), self.data.column(place))

    def rows(self) -> Sequence[Sequence[Any]] | None:
        return list(zip(*(column.to_pylist() for column in self.data.columns), strict=True))


class OtherFrame(Source):
    """A frame of polars, or of any other library that narwhals knows."""

    def column(self, place: int) -> Column:
        return _column(self.label(place), self.data.get_column(self.names[place]))

    def rows(self) -> Sequence[Sequence[Any]] | None:
        return self.data.rows()


class Records(Source):
    """A dictionary for each row. One that lacks a key is refused, since keys get misspelt."""

    def column(self, place: int) -> Column:
        title = self.titles[place]  # type: ignore[index]
        try:
            values = np.fromiter((row[title] for row in self.data), object, self.count)
        except KeyError:
            row = next(number for number, row in enumerate(self.data) if title not in row)
            raise ValueError(
                f"row {row} of {self.name} lacks {title!r}. Give None for a missing value."
            ) from None
        return Column(self.label(place), values)

    def rows(self) -> Sequence[Sequence[Any]] | None:
        """A key that is lacking gives a value that cannot be read, which `column` then explains."""
        return [[row.get(title, ()) for title in self.titles or ()] for row in self.data]


class Columns(Records):
    """A dictionary with a list, an array or a series for each column, which keeps its dtype."""

    def column(self, place: int) -> Column:
        label, values = self.label(place), self.data[self.titles[place]]  # type: ignore[index]
        match library(values):
            case "pandas":
                return _pandas_column(label, sys.modules["pandas"].Series(values))
            case "pyarrow":
                return _arrow_column(label, values)
            case "polars":
                return _column(label, nw.from_native(values, series_only=True))
        if isinstance(values, list | tuple):
            return Column(label, np.fromiter(values, object, self.count))
        return Column(label, _as_matrix(values[:, None], label)[:, 0])

    def rows(self) -> Sequence[Sequence[Any]] | None:
        if not all(isinstance(values, list | tuple) for values in self.data.values()):
            return None
        return list(zip(*self.data.values(), strict=True))


def open_table(X: Any, name: str = "X") -> Source:
    """Recognise how `X` holds its table. Values are converted only when they are asked for."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return Matrix(X, name, None, X.shape)
    if _is_row_of_frame(X):
        X = [X.to_dict()]
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.names:
        X = {field: X[field] for field in X.dtype.names}
    if is_mapping(X):
        if holds_columns(X, name):
            return Columns(X, name, list(X), (len(next(iter(X.values()))), len(X)))
        X = [X]
    if is_records(X):
        titles = list(X[0] if len(X) == 1 else dict.fromkeys(key for row in X for key in row))
        return Records(X, name, titles, (len(X), len(titles)))
    if is_arrow_table(X):
        return ArrowTable(X, name, X.schema.names, X.shape)
    if isinstance(X, str | os.PathLike | Iterator):
        raise TypeError(f"{name} must be a table or a list of rows, not a {type(X).__name__}")
    if hasattr(type(X), "collect_schema") and not hasattr(type(X), "shape"):
        raise TypeError(f"{name} is a lazy frame: pass {name}.collect()")
    X = join_series(X)
    if library(X) == "cudf":
        X = X.to_pandas()
    if library(X) == "pandas" and X.ndim == 2:
        return PandasFrame(X, name, X.columns.tolist(), X.shape)
    if isinstance(frame := nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame):
        return OtherFrame(frame, name, frame.columns, frame.shape)
    matrix = _as_matrix(X, name)
    return Matrix(matrix, name, _fields(X), matrix.shape)


def _is_row_of_frame(X: Any) -> bool:
    """Whether `X` is a pandas series whose index holds names, as `frame.iloc[0]` is."""
    is_series = library(X) == "pandas" and X.ndim == 1 and hasattr(X, "index")
    return is_series and X.index.is_unique and X.index.inferred_type == "string"


def _fields(X: Any) -> Sequence[str] | None:
    """The names in a list of named tuples, unless some stand in for others, as `_1` does."""
    if not isinstance(X, list | tuple):
        return None
    fields, *others = {getattr(row, "_fields", ()) for row in X}
    return fields if fields and not others and not any(f.startswith("_") for f in fields) else None


def _as_matrix(X: Any, name: str) -> np.ndarray:
    if isinstance(X, list | tuple):
        if not X:
            raise ValueError(f"{name} is empty: it has no rows")
        X = np.array(X, dtype=object)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    elif hasattr(X, "__dlpack_device__"):
        X = to_host(X)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name=name)


def _pandas_column(label: str, series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return Column(label, series.to_numpy())
    if hasattr(dtype, "categories"):  # with a gap, `to_numpy` would turn integers into floats
        levels = np.append(dtype.categories.to_numpy(object), np.array([None]))
        return Column(label, levels[series.array.codes], declared=True)
    if hasattr(dtype, "pyarrow_dtype") and dtype.kind not in "biuf":
        return _arrow_column(label, series.array.__arrow_array__())
    if dtype.kind in "biuf" and _fit_floats(floats := series.to_numpy(float, na_value=np.nan)):
        return Column(label, floats)
    if hasattr(dtype, "tz"):
        return Column(label, series.dt.tz_convert(None).to_numpy(), zone=dtype.tz)
    if hasattr(dtype, "freq"):
        return Column(label, series.dt.to_timestamp().to_numpy())
    return Column(label, series.to_numpy(object))


def _arrow_column(label: str, values: Any) -> Column:
    table = sys.modules["pyarrow"].table({"values": values})
    return _column(label, nw.from_native(table).get_column("values"))


def _column(label: str, series: nw.Series) -> Column:
    dtype = series.dtype
    declared = isinstance(dtype, nw.Categorical | nw.Enum)
    # polars cannot give Int128 to NumPy, and Arrow fills a category's gaps with its first level.
    if not (dtype == nw.Int128 or dtype == nw.UInt128 or (declared and series.null_count())):
        values = series.to_numpy()
        if not dtype.is_integer() or values.dtype.kind != "f" or _fit_floats(values):
            zone = getattr(dtype, "time_zone", None)
            return Column(label, values, declared, zone_named(zone) if zone else None)
    return Column(label, np.fromiter(series.to_list(), object, len(series)), declared)


def _fit_floats(values: np.ndarray) -> bool:
    """Whether integers that became floats because of a gap are still exact."""
    return not (np.abs(values) >= EXACT_INTEGERS).any()
