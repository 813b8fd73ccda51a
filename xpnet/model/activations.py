"""Activations, each with its derivative, and the layer that applies one."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from ..errors import check_choice, check_functions
from .layers import Layer, Noise
from .types import Array, Arrays, Namespace, cast

LEAK = 0.01
"""The slope of `leaky_relu` below zero."""
STRAIGHT = 20
"""Above this `softplus` is `z` itself, as it is in PyTorch."""
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


class Curve(NamedTuple):
    """`a = value(xp, z)`, and `da/dz = slope(xp, z, a)` from whichever of the two is cheaper."""

    value: Callable[[Namespace, Array], Array]
    slope: Callable[[Namespace, Array, Array], Array]


def sigmoid(xp: Namespace, z: Array) -> Array:
    """1 / (1 + exp(-z)), arranged so that the exponential cannot overflow."""
    small = xp.exp(-xp.abs(z))
    return xp.where(z >= 0, 1.0, small) / (1 + small)


def softplus(xp: Namespace, z: Array) -> Array:
    """log(1 + exp(z)), arranged likewise."""
    return xp.maximum(z, 0.0) + xp.log1p(xp.exp(-xp.abs(z)))


def _gelu_share(xp: Namespace, z: Array) -> Array:
    """The share of `z` that GELU lets through. Its (1 + tanh(u)) / 2 is sigmoid(2u)."""
    return sigmoid(xp, z * (GELU_LINEAR + GELU_CUBIC * (z * z)))


def _gelu_slope(xp: Namespace, z: Array, a: Array) -> Array:
    share = _gelu_share(xp, z)
    return share + a * (1 - share) * (GELU_LINEAR + 3 * GELU_CUBIC * (z * z))


ACTIVATIONS = {
    "relu": Curve(
        value=lambda xp, z: xp.maximum(z, 0.0),
        slope=lambda xp, z, a: xp.astype(a > 0, a.dtype),
    ),
    "tanh": Curve(
        value=lambda xp, z: xp.tanh(z),
        slope=lambda xp, z, a: 1 - a * a,
    ),
    "sigmoid": Curve(
        value=sigmoid,
        slope=lambda xp, z, a: a * (1 - a),
    ),
    "silu": Curve(
        value=lambda xp, z: z * sigmoid(xp, z),
        slope=lambda xp, z, a: a + sigmoid(xp, z) * (1 - a),
    ),
    "identity": Curve(
        value=lambda xp, z: z,
        slope=lambda xp, z, a: 1.0,
    ),
    "gelu": Curve(
        value=lambda xp, z: z * _gelu_share(xp, z),
        slope=_gelu_slope,
    ),
    "leaky_relu": Curve(
        value=lambda xp, z: xp.maximum(z, LEAK * z),
        slope=lambda xp, z, a: LEAK + (1 - LEAK) * xp.astype(a > 0, a.dtype),
    ),
    "elu": Curve(
        value=lambda xp, z: xp.where(z > 0, z, xp.expm1(xp.minimum(z, 0.0))),
        slope=lambda xp, z, a: xp.minimum(a + 1, 1.0),
    ),
    "sine": Curve(
        value=lambda xp, z: xp.sin(z),
        slope=lambda xp, z, a: xp.cos(z),
    ),
    "softplus": Curve(
        value=lambda xp, z: xp.where(z > STRAIGHT, z, softplus(xp, z)),
        slope=lambda xp, z, a: xp.where(z > STRAIGHT, 1.0, sigmoid(xp, z)),
    ),
}

RECTIFIERS = ("relu", "leaky_relu", "gelu")
"""Those that pass about half of a signal, so that the weights beside them start larger."""
POSITIVE = ("relu", "softplus")
"""Those whose only bound is zero, which a change of scale leaves where it is."""


@dataclass(frozen=True, repr=False)
class Activation(Layer):
    """Apply a function to each value: one of xpnet's, or your own.

    Parameters
    ----------
    name : str
        "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "tanh", "sigmoid", "sine" or
        "identity". With your own functions it is optional, and is what a file calls them.
    value : callable, optional
        `value(xp, z)`, written with operators and the array API namespace `xp`.
    slope : callable, optional
        `slope(xp, z, a)`, the derivative of `a = value(xp, z)`. It is checked against `value`.

    Examples
    --------
    >>> from xpnet import Network, layers
    >>> softsign = layers.Activation(
    ...     "softsign",
    ...     value=lambda xp, z: z / (1 + xp.abs(z)),
    ...     slope=lambda xp, z, a: (1 - xp.abs(a)) ** 2,
    ... )
    >>> net = Network((3, 16, 1), activation=softsign)
    """

    name: str = ""
    _: KW_ONLY
    value: Callable[[Namespace, Array], Array] | None = None
    slope: Callable[[Namespace, Array, Array], Array] | None = None
    marks: list[float] = field(default_factory=list, init=False, hash=False)
    """Values that the user's function gave at first. See `custom.check_unchanged`."""

    def __post_init__(self) -> None:
        if self.value is None and self.slope is None:
            check_choice("activation", self.name, ACTIVATIONS)
        else:
            vars(self).update(name=check_functions(self.name, self.value, self.slope, "activation"))

    def __repr__(self) -> str:
        functions = ", value=..., slope=..." if self.is_custom else ""
        return f"Activation({self.name!r}{functions})"

    @property
    def is_custom(self) -> bool:
        """Whether the functions are the user's."""
        return self.value is not None

    @property
    def curve(self) -> Curve:
        if self.value is None or self.slope is None:
            return ACTIVATIONS[self.name]
        return Curve(self.value, self.slope)

    def forward(self, xp: Namespace, p: Arrays, z: Array, noise: Noise | None) -> tuple[Array, Any]:
        a = cast(xp, self.curve.value(xp, z), z.dtype)
        if noise is None or noise.rate is None:
            return a, (z, a, None)
        mask = noise.mask(a, noise.rate)
        return a * mask, (z, a, mask)

    def backward(self, xp: Namespace, p: Arrays, memo: Any, dy: Array) -> Array:
        z, a, mask = memo
        dz = cast(xp, dy * self.curve.slope(xp, z, a), z.dtype)
        return dz if mask is None else dz * mask
