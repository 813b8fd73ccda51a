"""Mathematical functions as vector code.

The transcendental ones are Taylor polynomials after the usual range reductions, and are good to a
few units in the last place. NaN and infinity behave as in NumPy.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from .ir import I1, Value, Variable


class Format(NamedTuple):
    """A floating-point format, and how many terms reach its precision."""

    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    atan_terms: int
    turn_bits: int
    """The most bits in a number of quarter turns that `_sine` takes off an angle itself."""


FORMATS = {
    "float": Format("i32", 23, 127, 7, 5, 5, 9, 12),
    "double": Format("i64", 52, 1023, 13, 11, 9, 20, 22),
}
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # any exponent times HIGH is exact
HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722961539")


def exp(x: Value) -> Value:
    bias = FORMATS[x.type.element].bias
    half_power, rest = _split_exp(_clamp(x, (1 - bias) * math.log(2), (bias + 1.25) * math.log(2)))
    return (2 * rest + 2) * half_power


def expm1(x: Value) -> Value:
    bias = FORMATS[x.type.element].bias
    half_power, rest = _split_exp(_clamp(x, -40, (bias + 1.25) * math.log(2)))
    return x.f.intrinsic("copysign", 2 * (half_power * rest + (half_power - 0.5)), x)


def tanh(x: Value) -> Value:
    half_power, rest = _split_exp(_clamp(x + x, -40, 40))
    whole_power = half_power + half_power
    grown = whole_power * rest + (whole_power - 1)
    return grown / (grown + 2)


def log(x: Value) -> Value:
    """With x = 2**e * m and m near 1, this is e ln 2 + 2 atanh((m - 1) / (m + 1))."""
    f, form = x.f, FORMATS[x.type.element]
    bits = x.cast("bitcast", form.integer)
    e = (bits - f.const(math.sqrt(0.5), x.type).cast("bitcast", form.integer)) >> form.mantissa
    m = (bits - (e << form.mantissa)).cast("bitcast", x.type.element)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = e.cast("sitofp", x.type.element) * math.log(2) + s * series
    result = f.select(x > 0, result, f.select(x.equals(0), f.const(-math.inf, x.type), math.nan))
    return f.select(x.equals(math.inf), x, result)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + x.f.select(lost.differs(lost), 0, lost)


def power(x: Value, y: Value) -> Value:
    """exp(y log |x|) loses digits that only a wider format can spare, so float64 is left to C."""
    f = x.f
    if x.type.element == "double" or not x.type.lanes:
        return f.intrinsic("pow", x, y)
    size = f.intrinsic("fabs", x)
    wide = exp(y.cast("fpext", "double") * log(size.cast("fpext", "double")))
    result = f.select(size.equals(1) | y.equals(0), 1, wide.cast("fptrunc", "float"))
    whole, even = (f.intrinsic("floor", part).equals(part) for part in (y, 0.5 * y))
    result = f.select(whole & (even ^ 1), f.intrinsic("copysign", result, x), result)
    return f.select((x < 0) & (size < math.inf) & (whole ^ 1), math.nan, result)


def sin(x: Value) -> Value:
    return x.f.select(x.equals(0), x, _sine(x, "sin", 0))  # which keeps the sign of a zero


def cos(x: Value) -> Value:
    return _sine(x, "cos", 1)


def atan(x: Value) -> Value:
    """Turn the angle back by 0, 45 or 90 degrees, whichever leaves it smallest."""
    f, size = x.f, x.f.intrinsic("fabs", x)
    steep, middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    rise = f.select(steep, -1, f.select(middle, size - 1, size))
    run = f.select(steep, size, f.select(middle, size + 1, 1))
    turned = f.select(steep, math.pi / 2, f.select(middle, f.const(math.pi / 4, x.type), 0))
    t, terms = rise / run, range(FORMATS[x.type.element].atan_terms)
    series = _polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in terms])
    return f.intrinsic("copysign", turned + t * series, x)


def fmod(x: Value, y: Value) -> Value:
    """Exact, since a fused multiply-add rounds only once. The quotient can be one too large."""
    f = x.f
    a, b = f.intrinsic("fabs", x), f.intrinsic("fabs", y)
    quotient = f.intrinsic("floor", a / b)
    rest = f.intrinsic("fma", 0 - quotient, b, a)
    rest = f.select(a < b, a, f.select(rest < 0, rest + b, rest))
    inexact = quotient >= 2 ** FORMATS[x.type.element].mantissa
    rest = _unless(inexact, rest, lambda: f.emit(x.type, f"frem {a}, {b.name}"))
    return f.intrinsic("copysign", rest, x)


def nextafter(x: Value, y: Value) -> Value:
    """Read as integers, the floats of one sign are in order of size."""
    f, integer = x.f, FORMATS[x.type.element].integer
    start = f.select(x.equals(0), f.intrinsic("copysign", x, y), x).cast("bitcast", integer)
    outwards = x.equals(0) | ((x < y) ^ (x < 0))
    moved = f.select(outwards, start + 1, start - 1).cast("bitcast", x.type.element)
    return f.select(x.equals(y), y, f.select((x < y) | (x > y), moved, math.nan))


def _sine(x: Value, name: str, ahead: int) -> Value:
    """The sine of `x` plus `ahead` quarter turns, which is C's function `name`."""
    f, form = x.f, FORMATS[x.type.element]
    rounder = 1.5 * 2**form.mantissa  # leaves the nearest whole number in a sum's low bits
    shifted = x * (2 / math.pi) + rounder
    turns, r = shifted - rounder, x
    for part in _parts_of_half_pi(form):
        r = r - turns * part
    terms = range(form.sin_terms)
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    cosine = _polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in terms])
    quadrant = shifted.cast("bitcast", form.integer) + ahead
    result = f.select((quadrant & 1).equals(0), sine, cosine)
    result = f.select((quadrant & 2).equals(0), result, 0 - result)
    far = f.intrinsic("fabs", x) > 2**form.turn_bits
    return _unless(far, result, lambda: f.intrinsic(name, x))


def _parts_of_half_pi(form: Format) -> list[float]:
    """Four terms, of which the first three are so short that their multiples are exact."""
    parts, rest = [], HALF_PI
    for count in (1, 2, 3):
        unit = Fraction(2) ** (1 - count * (form.mantissa + 1 - form.turn_bits))
        parts.append(float(rest // unit * unit))
        rest %= unit
    return [*parts, float(rest)]


def _unless(rare: Value, usual: Value, slow: Callable[[], Value]) -> Value:
    """`usual`, except in `rare` lanes. `slow` calls C for each lane, so it runs only if needed."""
    f, result = usual.f, Variable(usual)
    anywhere = rare
    if rare.type.lanes:
        anywhere = f.call(I1, f"llvm.vector.reduce.or.{rare.type.suffix}", rare)
    with f.when(anywhere, rarely=True):
        result.set(f.select(rare, slow(), usual))
    return result.get()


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
