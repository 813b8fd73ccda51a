"""The forward pass, and the chain rule that runs it backwards."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .layers import Fork, Join, Layer, Noise
from .types import Array, Arrays, Namespace


class Placed(NamedTuple):
    """A layer at its place in a network."""

    layer: Layer
    inputs: int
    names: Mapping[str, str]
    """Its parameters' names in the state: {"w": "w2", "b": "b2"}, for instance."""


Tape = Sequence[tuple[Placed, Arrays, Any]]
"""Each layer that the forward pass went through, with its parameters and its memo."""


def forward(
    xp: Namespace, stack: Sequence[Placed], state: Arrays, x: Array, noise: Noise | None = None
) -> tuple[Array, Tape]:
    """Send `x` through the layers. Return the logits, and the tape that `backward` reads."""
    tape, shortcuts = [], []
    for placed in stack:
        p, memo = {key: state[name] for key, name in placed.names.items()}, None
        if noise and placed is stack[-1]:  # outputs are not hidden neurons
            noise = Noise(noise.mask, rate=None)
        if isinstance(placed.layer, Fork):
            shortcuts.append(x)
        elif isinstance(placed.layer, Join):
            x = shortcuts.pop() + x
        else:
            x, memo = placed.layer.forward(xp, p, x, noise)
        tape.append((placed, p, memo))
    return x, tape


def backward(xp: Namespace, tape: Tape, delta: Array) -> list[Array]:
    """The chain rule. From a derivative by the last output, find that by each layer's input.

    The list ends with `delta` itself, so item `i + 1` is the derivative by layer `i`'s output.
    """
    deltas, shortcuts = [delta], []
    for placed, p, memo in reversed(tape):
        if isinstance(placed.layer, Join):
            shortcuts.append(delta)
        elif isinstance(placed.layer, Fork):
            delta = shortcuts.pop() + delta
        else:
            delta = placed.layer.backward(xp, p, memo, delta)
        deltas.append(delta)
    return deltas[::-1]


def gradients(xp: Namespace, tape: Tape, delta: Array) -> dict[str, Array]:
    """The derivative by each parameter on the tape. That by the tape's input is not needed."""
    found = {}
    for (placed, p, memo), dy in zip(tape, backward(xp, tape[1:], delta), strict=True):
        for key, gradient in placed.layer.gradients(xp, p, memo, dy).items():
            found[placed.names[key]] = gradient
    return found
