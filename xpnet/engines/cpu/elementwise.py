"""The graph's elementwise operations as instructions, for scalars and vectors alike.

NaN and infinity behave as in NumPy. The transcendental functions are Taylor polynomials after the
usual range reductions, and are good to a few units in the last place.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph import Node
from .ir import Type, Value, type_of


class Format(NamedTuple):
    """A floating-point format, and how many terms reach its precision."""

    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int


FORMATS = {"float": Format("i32", 23, 127, 7, 5), "double": Format("i64", 52, 1023, 13, 11)}
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # any exponent times HIGH is exact


def apply(node: Node, args: Sequence[Value]) -> Value:
    """Emit `node`, given its arguments' values."""
    if node.op == "astype":
        return convert(args[0], type_of(node.dtype, args[0].type.lanes))
    if node.op == "maximum" and _is_number(node.args[1]):  # one instruction, and keeps a NaN
        return args[0].f.select(args[0] < args[1], args[1], args[0])
    return OPERATIONS[node.op](*args)


def convert(x: Value, to: Type) -> Value:
    if to.element == "i1":
        return x.differs(0)
    if x.type.element == "i1":
        return x.f.select(x, x.f.const(1, to), 0)
    if x.type.is_float and to.is_float:
        return x.cast("fpext" if to.bits > x.type.bits else "fptrunc", to.element)
    return x.cast("sitofp" if to.is_float else "fptosi", to.element)


def maximum(a: Value, b: Value) -> Value:
    return a.f.select(a.differs(a), a, a.f.select(a > b, a, b))


def minimum(a: Value, b: Value) -> Value:
    return a.f.select(a.differs(a), a, a.f.select(a < b, a, b))


def exp(x: Value) -> Value:
    bias = FORMATS[x.type.element].bias
    half_power, rest = _split_exp(_clamp(x, (1 - bias) * math.log(2), (bias + 1.25) * math.log(2)))
    return (2 * rest + 2) * half_power


def tanh(x: Value) -> Value:
    half_power, rest = _split_exp(_clamp(x + x, -40, 40))
    power = half_power + half_power
    expm1 = power * rest + (power - 1)
    return expm1 / (expm1 + 2)


def log(x: Value) -> Value:
    """With x = 2**e * m and m near 1, this is e ln 2 + 2 atanh((m - 1) / (m + 1))."""
    f, form = x.f, FORMATS[x.type.element]
    bits = x.cast("bitcast", form.integer)
    e = (bits - f.const(math.sqrt(0.5), x.type).cast("bitcast", form.integer)) >> form.mantissa
    m = (bits - (e << form.mantissa)).cast("bitcast", x.type.element)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = convert(e, x.type) * math.log(2) + s * series
    result = f.select(x > 0, result, f.select(x.equals(0), f.const(-math.inf, x.type), math.nan))
    return f.select(x.equals(math.inf), x, result)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + x.f.select(lost.differs(lost), 0, lost)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return 2**(n - 1) and q such that exp(x) = 2**n (1 + q). Halving lets exp overflow late."""
    form = FORMATS[x.type.element]
    rounder = 1.5 * 2**form.mantissa + form.bias - 1  # leaves n + bias - 1 in a sum's low bits
    shifted = x * math.log2(math.e) + rounder
    n = shifted - rounder
    r = x - n * LN2_HIGH - n * LN2_LOW
    half_power = shifted.cast("bitcast", form.integer) << form.mantissa
    series = _polynomial(r, [1 / math.factorial(k + 1) for k in range(form.exp_terms)])
    return half_power.cast("bitcast", x.type.element), r * series


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.f.const(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def _clamp(x: Value, low: float, high: float) -> Value:
    x = x.f.select(x < low, low, x)
    return x.f.select(x > high, high, x)


def _is_number(node: Node) -> bool:
    return node.op == "const" and not math.isnan(node.value)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "bitwise_and": operator.and_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "negative": lambda x: -0.0 - x,
    "abs": lambda x: x.f.intrinsic("fabs", x) if x.type.is_float else maximum(x, 0 - x),
    "sqrt": lambda x: x.f.intrinsic("sqrt", x),
    "pow": lambda x, y: x.f.intrinsic("pow", x, y),
    "where": lambda condition, yes, no: condition.f.select(condition, yes, no),
    "maximum": maximum,
    "minimum": minimum,
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
}
