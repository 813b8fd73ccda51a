"""Matrix products by calling cuBLAS directly, since CuPy's wrappers refuse to be captured."""

import ctypes
import functools
import threading
from ctypes import c_double, c_float, c_int, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np

from ....errors import DeviceError

WORKSPACE_BYTES = 2**25
"""What NVIDIA recommends for Hopper. Without a workspace cuBLAS would allocate inside a graph."""

_DEFAULT_MATH, _TF32_MATH = 0, 3  # cublasMath_t
_ALLOC_FAILED = 3  # cublasStatus_t
_GEMM = [c_void_p, *[c_int] * 5, c_void_p, *[c_void_p, c_int] * 2, c_void_p, c_void_p, c_int]
SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSgemm_v2": _GEMM,
    "cublasDgemm_v2": _GEMM,
}


class Matrix(NamedTuple):
    """A row-major matrix on the card."""

    address: int
    pitch: int
    flipped: bool = False
    """Whether its transpose is meant."""


class Cublas:
    """A handle of our own on the card that is current, which threads take turns to use."""

    def __init__(self) -> None:
        self._library, self._lock, self._handle = load_library(), threading.Lock(), c_void_p()
        for name, argtypes in SIGNATURES.items():
            getattr(self._library, name).argtypes = argtypes
        self._call("cublasCreate_v2", ctypes.byref(self._handle))

    def multiply(
        self,
        matrices: tuple[Matrix, Matrix, Matrix],
        sizes: tuple[int, int, int],
        dtype: np.dtype,
        stream: int,
        workspace: int,
        tf32: bool,
    ) -> None:
        """Queue `c = a @ b`, given `(a, b, c)` and c's rows and columns and the product's depth.

        cuBLAS is column-major and so sees each matrix transposed: it is asked for c' = b' a'.
        """
        (a, b, c), (rows, columns, depth) = matrices, sizes
        name, number = ("S", c_float) if dtype == np.float32 else ("D", c_double)
        one, zero = ctypes.byref(number(1)), ctypes.byref(number(0))
        shape = b.flipped, a.flipped, columns, rows, depth
        arrays = one, b.address, b.pitch, a.address, a.pitch, zero, c.address, c.pitch
        with self._lock:
            self._call("cublasSetStream_v2", self._handle, stream)  # this forgets the workspace
            self._call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)
            self._call("cublasSetMathMode", self._handle, _TF32_MATH if tf32 else _DEFAULT_MATH)
            self._call(f"cublas{name}gemm_v2", self._handle, *shape, *arrays)

    def _call(self, name: str, *args: object) -> None:
        status = getattr(self._library, name)(*args)
        if status == _ALLOC_FAILED:
            raise MemoryError("cuBLAS is out of memory. Free some on the card, or use less data.")
        if status:
            raise DeviceError(f"{name} failed with cuBLAS status {status}")


@functools.cache
def cublas(card: int) -> Cublas:
    """The handle for `card`, which must be current."""
    return Cublas()


def load_library() -> ctypes.CDLL:
    """The cuBLAS that CuPy uses."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
