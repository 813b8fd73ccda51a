"""Hidden-layer activations, each with its derivative."""

from collections.abc import Callable
from typing import NamedTuple

from .types import Array, Namespace


class Activation(NamedTuple):
    """`a = value(xp, z)`, and `da/dz = slope(xp, z, a)` from whichever of the two is cheaper."""

    value: Callable[[Namespace, Array], Array]
    slope: Callable[[Namespace, Array, Array], Array]


def sigmoid(xp: Namespace, z: Array) -> Array:
    """1 / (1 + exp(-z)), arranged so that the exponential cannot overflow."""
    small = xp.exp(-xp.abs(z))
    return xp.where(z >= 0, 1.0, small) / (1 + small)


ACTIVATIONS = {
    "relu": Activation(
        value=lambda xp, z: xp.maximum(z, 0.0),
        slope=lambda xp, z, a: xp.astype(a > 0, a.dtype),
    ),
    "tanh": Activation(
        value=lambda xp, z: xp.tanh(z),
        slope=lambda xp, z, a: 1 - a * a,
    ),
    "sigmoid": Activation(
        value=sigmoid,
        slope=lambda xp, z, a: a * (1 - a),
    ),
    "silu": Activation(
        value=lambda xp, z: z * sigmoid(xp, z),
        slope=lambda xp, z, a: a + sigmoid(xp, z) * (1 - a),
    ),
    "identity": Activation(
        value=lambda xp, z: z,
        slope=lambda xp, z, a: 1.0,
    ),
}
