"""Data frames: their column names, and their rows as floats. No frame library is imported here."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np


class PandasFrame:
    """A pandas frame, which slices to a float matrix with NaN for each missing value."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, frame.shape
        self.dtypes = frame.dtypes.tolist()
        self.dtype = np.float32 if set(self.dtypes) == {np.dtype(np.float32)} else np.float64

    def doubtful_columns(self) -> Iterator[tuple[int, np.ndarray]]:
        """The place and values of each column whose dtype does not promise real numbers."""
        for place, dtype in enumerate(self.dtypes):
            if dtype.kind not in "biuf":
                yield place, to_numpy(self.frame.iloc[:, place])

    def __getitem__(self, rows: slice) -> np.ndarray:
        part = self.frame if rows == slice(0, self.shape[0]) else self.frame.iloc[rows]
        return part.to_numpy(dtype=self.dtype, na_value=np.nan)


class PolarsFrame:
    """The same for polars."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape, self.polars = frame, frame.shape, sys.modules["polars"]
        kinds = {kind.__name__ for kind in set(map(type, frame.dtypes))}
        self.dtype = np.float32 if kinds == {"Float32"} else np.float64
        self.plain = kinds <= {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "Boolean"}
        """Whether polars finds an exact common type by itself, which is quicker than a cast."""

    def doubtful_columns(self) -> Iterator[tuple[int, np.ndarray]]:
        for place, dtype in enumerate(() if self.plain else self.frame.dtypes):
            if not (dtype.is_numeric() or dtype == self.polars.Boolean):
                yield place, to_numpy(self.frame[:, place])

    def __getitem__(self, rows: slice) -> np.ndarray:
        part = self.frame[rows]
        return (part if self.plain else part.cast(self.polars.Float64)).to_numpy()


FRAMES: dict[str, type[PandasFrame | PolarsFrame]] = {"pandas": PandasFrame, "polars": PolarsFrame}


def library(data: Any) -> str:
    """The package that a data frame or series comes from, also if users have subclassed it."""
    return _library(data.__class__) if hasattr(data, "to_numpy") else ""


@functools.lru_cache(maxsize=64)
def _library(cls: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in cls.__mro__]
    return next((name for name in packages if name in (*FRAMES, "cudf", "pyarrow")), "")


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of any library's table, as text. Arrow's `columns` are the values, not names."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(data), attribute):
            names = getattr(data, attribute)
            return tuple(map(str, names.tolist() if hasattr(names, "tolist") else names))
    return None


def places_of(wanted: tuple[str, ...], given: tuple[str, ...], name: str) -> list[int]:
    """Where each `wanted` column is among the `given` ones of the table `name`."""
    expected, found = Counter(wanted), Counter(given)
    if len(expected) < len(wanted) or found != expected:
        missing, unknown = list(expected - found), list(found - expected)
        detail = f"missing {missing[:8]}, unknown {unknown[:8]}"
        raise ValueError(
            f"the columns of {name} are not those that the network was trained on: "
            + (detail if missing or unknown else "names are repeated, and the order differs")
        )
    places = {column: place for place, column in enumerate(given)}
    return [places[column] for column in wanted]


def to_numpy(column: Any) -> np.ndarray:
    """A pandas, polars, Arrow or cuDF column, with NaN, None or NA for each missing value.

    Without missing values, integers and booleans stay such, even from a nullable or a categorical
    column. Types that NumPy lacks come as Python objects.
    """
    source = library(column)
    if source == "cudf":
        return to_numpy(column.to_pandas())
    if source == "pandas" and hasattr(column.dtype, "pyarrow_dtype"):
        return to_numpy(sys.modules["pyarrow"].array(column))
    if source == "pyarrow":
        if sys.modules["pyarrow"].types.is_primitive(column.type):
            return column.to_numpy(zero_copy_only=False)
        # Arrow's own conversion turns the nulls of a chunked dictionary into one of its values.
        return np.fromiter(column.to_pylist(), object)
    if source == "polars" and str(column.dtype) in ("Int128", "UInt128"):
        return np.fromiter(column.to_list(), object)
    return np.asarray(column)


def columns_of(frame: Any) -> list[Any]:
    """The columns of a pandas, polars, Arrow or cuDF table."""
    if library(frame) == "cudf":
        frame = frame.to_pandas()
    if library(frame) == "pandas":
        return [column for _, column in frame.items()]
    return frame.get_columns() if library(frame) == "polars" else frame.columns


def is_arrow_table(data: Any) -> bool:
    return _library(data.__class__) == "pyarrow" and hasattr(data, "column_names")


def has_rare_types(data: Any) -> bool:
    """Whether `data` is a table that only `to_numpy`, column by column, is sure to convert."""
    if library(data) in FRAMES and len(data.shape) == 2:
        dtypes = set(data.dtypes)
        return any(hasattr(d, "pyarrow_dtype") or str(d).endswith("Int128") for d in dtypes)
    return is_arrow_table(data)


def select_columns(frame: Any, places: list[int]) -> Any:
    """The table with the columns at these `places`, in that order."""
    if is_arrow_table(frame):
        return frame.select(places)
    return frame.iloc[:, places] if hasattr(frame, "iloc") else frame[:, places]
