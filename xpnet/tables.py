"""From data as users hold it to the one form that engines read.

That form is a C-contiguous, native float32 or float64 matrix. Conversion goes a block of rows at
a time, so it never needs more memory than its result.
"""

import mmap
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .devices import CPU, Device, device_of, to_host
from .frames import FRAMES, column_names, columns_of, is_arrow_table, library, to_numpy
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
        data = _join_rows(data)
        self.name, self.origin = name, CPU
        self._order: list[int] | None = None
        self._is_frame = library(data) in FRAMES
        if self._is_frame:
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
        self.columns = column_names(data)
        if 0 in self.shape:
            raise ValueError(f"{name} is empty: it has shape {self.shape[: self.ndim]}")

    def align(self, columns: tuple[str, ...] | None) -> None:
        """Put a data frame's columns in the order of `columns`."""
        if columns is None or self.columns is None or self.columns == columns:
            return
        wanted, given = Counter(columns), Counter(self.columns)
        if len(wanted) < len(columns) or given != wanted:
            missing, unknown = list(wanted - given), list(given - wanted)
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
        size = BLOCK // (width or self.shape[1])
        if self._is_frame:  # each block costs a call for each column, so a wide frame gets few
            size = max(size, min(8 * size, 8192))
        size = max(size, 64)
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
        size = self.shape[0] * self.shape[1] * np.dtype(self._float()).itemsize
        device.require_memory(size, self.name, "Fit it in parts, or map it from a file.")
        if device == CPU and size <= BLOCK:
            return self._convert(0, self.shape[0])
        with device.active():
            for start, block in self.blocks(device):
                if start == 0:
                    matrix = device.xp.empty(self.shape, dtype=block.dtype, device=block.device)
                matrix[start : start + block.shape[0], ...] = block
        return matrix

    def is_ready(self, device: Device) -> bool:
        """Whether `matrix` would return the data itself."""
        if self._order is not None or self.origin != device:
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
        frame = FRAMES[library(data)](data.to_frame() if self.ndim == 1 else data)
        for place, values in frame.doubtful_columns():
            label = f"column {str(data.columns[place])!r} of " if self.ndim == 2 else ""
            column = Table(values, label + self.name)
            if column.ndim != 1:
                raise TypeError(f"{column.name} holds several values in each row")
            column.check_finite(column.matrix(CPU))
        return frame

    def _convert(self, start: int, stop: int) -> Array:
        if self.origin.kind not in ("cpu", "cuda"):
            return Table(to_host(self._data[start:stop, ...]), self.name).matrix(CPU)
        block, dtype = self._data[start:stop], self._float()
        with self.origin.active():
            block = block if self._order is None else block[:, self._order]
            unaligned = self.origin == CPU and not block.flags.aligned
            return block.astype(dtype, order="C", copy=unaligned)

    def _float(self) -> type[np.floating]:
        """The narrower float that holds these NumPy or CuPy values exactly."""
        return np.float32 if np.can_cast(self._data.dtype, np.float32) else np.float64

    def _spill(self) -> np.ndarray:
        """Convert a memory map into a temporary file, since it may be larger than memory."""
        import tempfile

        with tempfile.TemporaryFile() as file:
            for _, block in self.blocks(CPU):
                file.write(block.data)
            file.flush()
            return np.asarray(np.memmap(file, block.dtype, "r", shape=self.shape))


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


def host_array(data: Any, name: str) -> np.ndarray:
    """A list, or any library's array, column or table, as a NumPy array of whatever it holds."""
    if is_arrow_table(data) or (library(data) and len(getattr(data, "shape", ())) == 2):
        return np.column_stack([to_numpy(column) for column in columns_of(data)])
    if library(data):
        return to_numpy(data)
    refuse_masked(data, name)
    if is_foreign(data):
        return to_host(data)
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {name} differ in length ({error})") from error


def is_foreign(data: object) -> bool:
    """Whether `data` is an array of CuPy, PyTorch, JAX or another namespace that is not NumPy."""
    if isinstance(data, np.ndarray | np.generic | list | tuple):
        return False
    from array_api_compat import is_array_api_obj

    return is_array_api_obj(data) and hasattr(data, "__dlpack__")


def refuse_masked(data: Any, name: str) -> None:
    """Raise if `data`, or a row in a list, has a masked value. NumPy would use what it hides."""
    data = _join_rows(data)
    if hasattr(data, "mask") and np.ma.is_masked(data):
        place = tuple(map(int, np.argwhere(np.ma.getmaskarray(data))[0]))
        raise ValueError(f"{name} has a masked value at {place}; fill it or drop its row")


def _join_rows(data: Any) -> Any:
    """Keep the names or masks of a list's rows, which NumPy would drop."""
    if isinstance(data, list | tuple) and data:
        if library(data[0]) == "pandas" and data[0].ndim == 1:
            return sys.modules["pandas"].DataFrame(list(data))
        if any(kind.__name__ in ("MaskedArray", "MaskedConstant") for kind in set(map(type, data))):
            return np.ma.stack(data)
    return data


def _as_array(data: Any, name: str) -> Array:
    """`data` as an array of real numbers, left on its device."""
    if library(data) == "cudf":
        return data.to_cupy(dtype="float64", na_value=np.nan)
    if hasattr(data, "detach"):  # PyTorch exports nothing that requires a gradient
        data = data.detach()
        data = data.float() if str(data.dtype) == "torch.bfloat16" else data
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
    array = host_array(data, name)
    if array.dtype != object:
        return array
    if array.ndim == 0:
        kind = type(data).__name__
        raise TypeError(f"{name} must be an array, a list of rows or a data frame, not {kind}")
    return _from_objects(array, name)


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Convert Python objects, without the parsing of text that NumPy would do."""
    kinds: Sequence[type] = list(set(map(type, array.flat)))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        text = next(item for item in array.flat if isinstance(item, str | bytes))
        raise TypeError(f"{name} holds text, such as {text[:40]!r}; encode it as numbers")
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise TypeError(f"{name} holds complex numbers, not real numbers")
    if any(issubclass(kind, np.datetime64 | np.timedelta64) for kind in kinds):
        raise TypeError(f"{name} holds dates or durations, not real numbers")
    if any(kind.__name__ == "NAType" for kind in kinds):
        array = np.where(sys.modules["pandas"].isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} holds something that is not a number ({error})") from error


def _is_mapped(data: object) -> bool:
    while isinstance(data, np.ndarray):
        data = data.base
    return isinstance(data, mmap.mmap)
