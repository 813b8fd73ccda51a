"""From data as users hold it to the one form that engines read.

That form is a C-contiguous, native float32 or float64 matrix. Conversion goes a block of rows at
a time, so it never needs more memory than its result.
"""

import mmap
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .devices import CPU, Device, device_of, to_host
from .model.types import Array

BLOCK = 2**20
"""Elements converted or checked at once."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


class Table:
    """A user's matrix or vector of numbers, not yet converted.

    Attributes
    ----------
    shape : tuple
        A vector counts as one column; `ndim` tells which it was.
    columns : tuple of str or None
        A data frame's column names.
    origin : Device
        Where the data came from, and so where results go.
    """

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.columns: tuple[str, ...] | None = None
        self.origin = CPU
        self._order: list[int] | None = None
        if _library(data) in ("pandas", "polars", "cudf"):
            self._data = self._from_frame(data)
        else:
            self._data = _as_array(data, name)
            self.origin = device_of(self._data)
            self.ndim = self._data.ndim
            if self.ndim not in (1, 2):
                shape = tuple(self._data.shape)
                raise ValueError(f"{name} must be a table of rows, but has shape {shape}")
            if self.ndim == 1:
                self._data = self._data[:, None]
        self.shape: tuple[int, int] = self._data.shape
        if 0 in self.shape:
            raise ValueError(f"{name} is empty: it has shape {self.shape[: self.ndim]}")

    def align(self, columns: tuple[str, ...] | None) -> None:
        """Put a data frame's columns in the order of `columns`."""
        if columns is None or self.columns is None or self.columns == columns:
            return
        if max(Counter(columns).values()) > 1 or Counter(self.columns) != Counter(columns):
            missing = [name for name in columns if name not in self.columns]
            unknown = [name for name in self.columns if name not in columns]
            detail = f"missing {missing[:8]}, unknown {unknown[:8]}"
            raise ValueError(
                f"the columns of {self.name} are not those that the network was trained on: "
                + (detail if missing or unknown else "names are repeated, and the order differs")
            )
        places = {name: place for place, name in enumerate(self.columns)}
        self._order, self.columns = [places[name] for name in columns], columns

    def blocks(self, device: Device, width: int = 0) -> Iterator[tuple[int, Array]]:
        """Each block's first row number, and the block, converted and on `device`.

        Blocks are sized for rows of `width` elements, by default the table's own.
        """
        size = max(64, BLOCK // (width or self.shape[1]))
        for start in range(0, self.shape[0], size):
            yield start, device.asarray(self._convert(start, min(start + size, self.shape[0])))

    def matrix(self, device: Device) -> Array:
        """All rows, converted and on `device`. Data that is in that form already is not copied."""
        if self.is_ready(device):
            return self._data
        if self.origin != CPU:
            return device.asarray(self._convert(0, self.shape[0]))
        if device == CPU and _is_mapped(self._data):
            return self._spill()
        device.require_memory(
            4 * self.shape[0] * self.shape[1], self.name, "Fit it in parts, or map it from a file."
        )
        with device.active():
            for start, block in self.blocks(device):
                if start == 0:
                    matrix = device.xp.empty(self.shape, dtype=block.dtype, device=block.device)
                matrix[start : start + block.shape[0], ...] = block
        return matrix

    def is_ready(self, device: Device) -> bool:
        """Whether `matrix` would return the data itself."""
        if self.columns is not None or self.origin != device or _library(self._data) in _FRAMES:
            return False
        if device.kind == "cuda":
            return self._data.dtype in _FLOATS and self._data.flags.c_contiguous
        return is_plain(self._data)

    def check_finite(self, matrix: Array, first_row: int = 0) -> None:
        """Raise if `matrix`, which holds these rows from `first_row` on, has NaN or infinity."""
        xp = device_of(matrix).xp
        if found := find(matrix, lambda block: ~xp.isfinite(block)):
            row, column, value = found
            what = "a missing value (NaN)" if np.isnan(value) else "infinity"
            raise ValueError(f"{self.name} has {what} at {self.where(first_row + row, column)}")

    def where(self, row: int, column: int) -> str:
        if self.ndim == 1:
            return f"row {row}"
        return f"row {row}, column {repr(self.columns[column]) if self.columns else column}"

    def _from_frame(self, data: Any) -> Any:
        self.ndim = len(data.shape)
        frame = data.to_frame() if self.ndim == 1 else data
        if self.ndim == 2:
            self.columns = tuple(map(str, list(frame.columns)))
        if _library(frame) == "cudf":
            array = frame.to_cupy(dtype="float64", na_value=np.nan)
            self.origin = device_of(array)
            return array
        dtypes = list(frame.dtypes)
        for dtype in dict.fromkeys(dtypes):
            if not _holds_numbers(dtype):
                for place in (place for place, other in enumerate(dtypes) if other == dtype):
                    column = frame.iloc[:, place] if hasattr(frame, "iloc") else frame[:, place]
                    label = f"column {self.columns[place]!r} of " if self.columns else ""
                    _as_array(column.to_numpy(), label + self.name)
        self._narrow = all(str(dtype).lower() == "float32" for dtype in set(dtypes))
        return frame

    def _convert(self, start: int, stop: int) -> Array:
        data, library = self._data, _library(self._data)
        if library in _FRAMES:
            dtype = np.float32 if self._narrow else np.float64
            if library == "pandas":
                rows = data if stop - start == self.shape[0] else data.iloc[start:stop]
                block = rows.to_numpy(dtype=dtype, na_value=np.nan)
            else:
                polars = sys.modules["polars"]
                wide = polars.Float32 if self._narrow else polars.Float64
                block = data[start:stop].cast(wide).to_numpy()
        elif self.origin.kind in ("cpu", "cuda"):
            block = data[start:stop]
            dtype = np.float32 if np.can_cast(block.dtype, np.float32) else np.float64
        else:
            return Table(to_host(data[start:stop, ...]), self.name).matrix(CPU)
        with self.origin.active():
            block = block if self._order is None else block[:, self._order]
            unaligned = self.origin == CPU and not block.flags.aligned
            return block.astype(dtype, order="C", copy=unaligned)

    def _spill(self) -> np.ndarray:
        """Convert a memory map into a temporary file, since it may be larger than memory."""
        import tempfile

        with tempfile.TemporaryFile() as file:
            for _, block in self.blocks(CPU):
                file.write(block.data)
            file.flush()
            return np.asarray(np.memmap(file, block.dtype, "r", shape=self.shape))


_FRAMES = ("pandas", "polars")


def is_plain(data: object) -> bool:
    """Whether `data` is a NumPy matrix that generated code can read as it is."""
    return (
        type(data) is np.ndarray
        and data.ndim == 2
        and data.dtype in _FLOATS
        and (flags := data.flags).c_contiguous
        and flags.aligned
    )


def find(matrix: Array, test: Any) -> tuple[int, int, float] | None:
    """The row, column and value of the first element for which `test(block)` is true."""
    device, (rows, columns) = device_of(matrix), matrix.shape
    size = max(1, BLOCK * (64 if device.kind == "cuda" else 1) // columns)
    with device.active():
        for start in range(0, rows, size):
            block = matrix[start : min(start + size, rows), ...]
            if device.xp.any(hits := test(block)):
                row, column = map(int, np.argwhere(to_host(hits))[0])
                return start + row, column, float(block[row, column])
    return None


def _library(data: object) -> str:
    """The package that a data frame or series comes from, also if users have subclassed it."""
    if not hasattr(data, "to_numpy"):
        return ""
    packages = [cls.__module__.partition(".")[0] for cls in type(data).__mro__]
    return next((name for name in packages if name in ("pandas", "polars", "cudf")), "")


def _holds_numbers(dtype: Any) -> bool:
    """Whether a pandas or polars dtype is surely one of real numbers."""
    if hasattr(dtype, "is_numeric"):
        return dtype.is_numeric() or str(dtype) == "Boolean"
    return dtype.kind in "biuf"


def _as_array(data: Any, name: str) -> Array:
    """`data` as an array of real numbers, left on its device."""
    if hasattr(data, "detach"):  # PyTorch exports nothing that requires a gradient
        data = data.detach()
    if hasattr(data, "tocsr"):
        raise TypeError(f"{name} is sparse: pass {name}.toarray(), or use xpnet.sklearn")
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in _DLPACK_CUDA:
        import cupy

        with cupy.cuda.Device(data.__dlpack_device__()[1]):
            array = data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)
    elif hasattr(data, "__array_namespace__") and not hasattr(data.dtype, "kind"):
        return data
    else:
        array = _as_host_array(data, name)
    if array.dtype.kind not in "biuf":
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
        raise TypeError(f"{name} holds {kinds.get(array.dtype.kind, 'text')}, not real numbers")
    return array


def _as_host_array(data: Any, name: str) -> np.ndarray:
    if data is None:
        raise TypeError(f"{name} must be an array, a list of rows or a data frame, not None")
    if hasattr(data, "mask") and np.ma.is_masked(data):
        place = tuple(map(int, np.argwhere(np.ma.getmaskarray(data))[0]))
        raise ValueError(f"{name} has a masked value at {place}; fill it or drop its row")
    try:
        with warnings.catch_warnings(action="ignore"):  # a masked element becomes NaN
            array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {name} differ in length ({error})") from error
    return _from_objects(array, name) if array.dtype == object else array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Convert Python objects, without the parsing of text that NumPy would do."""
    kinds: Sequence[type] = list(set(map(type, array.flat)))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        text = next(item for item in array.flat if isinstance(item, str | bytes))
        raise TypeError(f"{name} holds text, such as {text[:40]!r}; encode it as numbers")
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise TypeError(f"{name} holds complex numbers, not real numbers")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} holds something that is not a number ({error})") from error


def _is_mapped(data: object) -> bool:
    while isinstance(data, np.ndarray):
        data = data.base
    return isinstance(data, mmap.mmap)
