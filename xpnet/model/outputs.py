"""Output layers, each with its loss.

Losses start from the logits `z`, so they stay finite when an output saturates. Each loss is the
one that matches its output, which makes its derivative by `z` simply `output - target`.
"""

from collections.abc import Callable
from typing import NamedTuple

from .activations import sigmoid
from .types import Array, Namespace


class Output(NamedTuple):
    """`value(xp, z)` is the prediction; the columns of `loss(xp, z, y)` add up to a row's loss."""

    value: Callable[[Namespace, Array], Array]
    loss: Callable[[Namespace, Array, Array], Array]


def binary_cross_entropy(xp: Namespace, z: Array, y: Array) -> Array:
    return xp.maximum(z, 0.0) - z * y + xp.log1p(xp.exp(-xp.abs(z)))


def softmax(xp: Namespace, z: Array) -> Array:
    odds = xp.exp(z - xp.max(z, axis=1, keepdims=True))
    return odds * (1 / xp.sum(odds, axis=1, keepdims=True))


def cross_entropy(xp: Namespace, z: Array, y: Array) -> Array:
    shifted = z - xp.max(z, axis=1, keepdims=True)
    log_total = xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
    return log_total - xp.sum(y * shifted, axis=1, keepdims=True)


def half_squared_error(xp: Namespace, z: Array, y: Array) -> Array:
    error = z - y
    return 0.5 * error * error


def half_poisson_deviance(xp: Namespace, z: Array, y: Array) -> Array:
    return y * (xp.log(xp.where(y > 0, y, 1.0)) - z) - y + xp.exp(z)


OUTPUTS = {
    "sigmoid": Output(sigmoid, binary_cross_entropy),
    "softmax": Output(softmax, cross_entropy),
    "linear": Output(lambda xp, z: z, half_squared_error),
    "poisson": Output(lambda xp, z: xp.exp(z), half_poisson_deviance),
}

QUANTITIES = ("linear", "poisson")
"""The outputs that predict amounts. The others predict classes."""
