"""The graph's operations that ONNX lacks, or that ONNX Runtime lacks for a dtype, as formulas."""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from ...model.types import Array, Namespace

STEEPEST = 1e30
"""Beyond this an arctangent is a right angle, to all digits."""


def substitute_for(op: str, dtype: np.dtype) -> Callable[..., Array] | None:
    """The formula for an operation whose result has `dtype`, or None if it needs none."""
    return _FOR_ONE_DTYPE.get((op, dtype.name)) or _FOR_ALL_DTYPES.get(op)


def _log1p(xp: Namespace, x: Array) -> Array:
    """The ratio makes up for what was lost in rounding `1 + x`."""
    rounded = 1 + x
    corrected = xp.log(rounded) * (x / (rounded - 1))
    return xp.where((rounded == 1) | (x == math.inf), x, corrected)


def _expm1(xp: Namespace, x: Array) -> Array:
    """Near zero the ratio makes up for what was lost in rounding `exp(x)`."""
    rounded = xp.exp(x)
    corrected = xp.where(rounded == 1, x, (rounded - 1) * (x / xp.log(rounded)))
    return xp.where(xp.abs(x) < 1, corrected, rounded - 1)


def _double_atan(xp: Namespace, x: Array) -> Array:
    """Take float32's angle, and add the tangent of what is left, which is that angle itself."""
    x = xp.clip(x, -STEEPEST, STEEPEST)
    angle = xp.astype(xp.operator("Atan", xp.astype(x, xp.float32)), xp.float64)
    sine, cosine = xp.sin(angle), xp.cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def _copysign(xp: Namespace, size: Array, sign: Array) -> Array:
    is_negative = (sign < 0) | (1 / sign < 0)  # the second finds -0.0
    return xp.abs(size) * (1 - 2 * xp.astype(is_negative, size.dtype))


def _nextafter(xp: Namespace, start: Array, goal: Array) -> Array:
    """Move by a little more than half a gap between floats, which rounds to a whole one."""
    limits = xp.finfo(start.dtype)
    eps, largest = float(limits.eps), float(limits.max)
    direction = 2 * xp.astype(goal > start, start.dtype) - 1
    # Small numbers are magnified meanwhile, lest their gap be too small to hold.
    zoom = xp.where(xp.abs(start) < 1, eps**-2, xp.ones_like(start))
    zoomed = start * zoom
    moved = (zoomed + direction * xp.abs(zoomed) * (eps / 2 * (1 + eps))) / zoom
    is_evenly_spaced = xp.abs(start) < 2 * float(limits.smallest_normal)
    moved = xp.where(is_evenly_spaced, start + direction * float(limits.smallest_subnormal), moved)
    moved = xp.where(xp.isinf(start), -direction * largest, moved)
    return xp.where(start == goal, goal, xp.where(xp.isnan(goal), goal, moved))


def _shift(xp: Namespace, bits: Array, places: Array, direction: str) -> Array:
    """ONNX shifts only unsigned integers."""
    zeros = xp.zeros_like(bits + places)  # they give both operands the shape of the result
    unsigned = [
        xp.operator("Cast", x + zeros, dtype=np.uint64, to=TensorProto.UINT64)
        for x in (bits, places)
    ]
    shifted = xp.operator("BitShift", *unsigned, direction=direction)
    return xp.operator("Cast", shifted, dtype=np.int64, to=TensorProto.INT64)


def _shift_right(xp: Namespace, bits: Array, places: Array) -> Array:
    """A negative number is inverted before and after, so that ones come in from the left."""
    sign = -xp.astype(bits < 0, xp.int64)
    return _shift(xp, bits ^ sign, places, "RIGHT") ^ sign


_FOR_ALL_DTYPES: dict[str, Callable[..., Array]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "copysign": _copysign,
    "nextafter": _nextafter,
    "bitwise_left_shift": lambda xp, bits, places: _shift(xp, bits, places, "LEFT"),
    "bitwise_right_shift": _shift_right,
}
_FOR_ONE_DTYPE: dict[tuple[str, str], Callable[..., Array]] = {
    ("atan", "float64"): _double_atan,
    ("cos", "float64"): lambda xp, x: 1 - 2 * xp.sin(x / 2) ** 2,
    ("where", "bool"): lambda xp, condition, yes, no: no ^ (condition & (yes ^ no)),
    # ONNX Runtime has these, but 1.19 merges casts wrongly, and 1.22 misorders large integers.
    ("astype", "bool"): lambda xp, x: x != 0,
    ("maximum", "int64"): lambda xp, a, b: xp.where(a < b, b, a),
    ("minimum", "int64"): lambda xp, a, b: xp.where(a < b, a, b),
}
