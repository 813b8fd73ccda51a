"""The forward pass, and the chain rule that runs it backwards."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .activations import Activation
from .types import Array, Namespace

Layers: TypeAlias = Sequence[tuple[Array, Array]]
"""Each layer's `W`, of shape (fan_in, fan_out), and `b`, of shape (1, fan_out)."""


class Hidden(NamedTuple):
    """What one hidden layer computed."""

    z: Array
    a: Array
    mask: Array | None
    """Dropout's factor for each neuron."""
    out: Array


def forward(
    xp: Namespace,
    layers: Layers,
    activation: Activation,
    x: Array,
    dropout: Callable[[int, Array], Array] | None = None,
) -> tuple[list[Hidden], Array]:
    """Return the hidden layers' values and the output layer's logits."""
    hidden = []
    for depth, (W, b) in enumerate(layers[:-1]):
        z = x @ W + b
        a = activation.value(xp, z)
        mask = dropout(depth, a) if dropout else None
        x = a if mask is None else a * mask
        hidden.append(Hidden(z, a, mask, x))
    W, b = layers[-1]
    return hidden, x @ W + b


def backward(
    xp: Namespace,
    layers: Layers,
    activation: Activation,
    x: Array,
    hidden: Sequence[Hidden],
    delta: Array,
) -> Layers:
    """Return each layer's `(dW, db)`, given `delta`, the loss's derivative by the logits."""
    deltas = [delta]
    for (W, _), (z, a, mask, _) in zip(layers[:0:-1], hidden[::-1], strict=True):
        delta = (delta @ W.mT) * activation.slope(xp, z, a)
        if mask is not None:
            delta = delta * mask
        deltas.insert(0, delta)
    inputs = [x, *(layer.out for layer in hidden)]
    return [
        (a.mT @ delta, xp.sum(delta, axis=0, keepdims=True))
        for a, delta in zip(inputs, deltas, strict=True)
    ]
