"""A network without its weights: its layers, their parameters' names and starts, and its loss."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .activations import POSITIVE, RECTIFIERS, Activation
from .initialisers import Constant, Initialiser, glorot, he
from .layers import Dense, Fork, Join, Layer, Parameter, unroll
from .losses import OUTPUTS, Output
from .passes import Placed
from .types import Array, Arrays


@dataclass(frozen=True)
class Architecture:
    """The key to compiled code. Make one with `checkpoint.architecture` or `checkpoint.stacked`.

    The layers that have parameters are numbered from 0, and their parameters are named by that
    number: `w0`, `b0`, `gain1`, `shift1`, `w2`, ...
    """

    sizes: tuple[int, ...]
    """The inputs, and the width of each `Dense`."""
    activation: Any
    """A name or an `Activation`, which follows each hidden `Dense`. None if layers are `listed`."""
    output: Any
    """A name or an `Output`."""
    listed: tuple[Layer, ...] | None = None

    @cached_property
    def loss(self) -> Output:
        return OUTPUTS[self.output] if isinstance(self.output, str) else self.output

    @cached_property
    def stack(self) -> tuple[Placed, ...]:
        """The layers in the order that the forward pass takes."""
        layers = self.listed
        if layers is None:
            hidden = (part for n in self.sizes[1:-1] for part in (Dense(n), self._activations[0]))
            layers = (*hidden, Dense(self.sizes[-1]))
        stack, width, numbers = [], self.sizes[0], itertools.count()
        for layer in unroll(layers):
            keys = layer.parameters(width)
            number = next(numbers) if keys else None
            stack.append(Placed(layer, width, {key: f"{key}{number}" for key in keys}))
            width = layer.outputs(width)
        return tuple(stack)

    @cached_property
    def learners(self) -> tuple[int, ...]:
        """The places in `stack` of the layers that have parameters."""
        return tuple(place for place, placed in enumerate(self.stack) if placed.names)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter, by its name in the state."""
        return {
            names[key]: parameter
            for layer, inputs, names in self.stack
            for key, parameter in layer.parameters(inputs).items()
        }

    @cached_property
    def names(self) -> list[str]:
        return list(self.parameters)

    @cached_property
    def n_parameters(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters.values())

    @property
    def targets(self) -> int:
        return self.sizes[-1] // self.loss.per_target

    @property
    def head(self) -> dict[str, str]:
        """The names of the last layer's "w" and "b". It is empty unless that layer is a `Dense`."""
        layer, _, names = self.stack[-1]
        return dict(names) if isinstance(layer, Dense) else {}

    @property
    def target_scaling(self) -> str | None:
        """The loss's `scaling`, unless the last layers bound the outputs in a way that it moves."""
        if self.head:
            return self.loss.scaling
        plain = self.loss.takes == "amounts" and self.loss.per_target == 1
        return self.loss.scaling if plain and (not self.bounds or self.is_positive) else None

    @cached_property
    def bounds(self) -> list[Activation]:
        """The activations after the last `Dense` or `Residual`. Their bounds are in raw units."""
        backwards = (layer for layer, _, _ in reversed(self.stack))
        last = itertools.takewhile(lambda layer: not isinstance(layer, Dense | Join), backwards)
        return [a for a in last if isinstance(a, Activation) and a != Activation("identity")]

    @property
    def is_positive(self) -> bool:
        """Whether the last layers only keep the outputs from being negative."""
        return bool(self.bounds) and set(self.bounds) <= set(map(Activation, POSITIVE))

    @cached_property
    def own_activations(self) -> list[Activation]:
        """Those that the user wrote."""
        return [layer for layer in dict.fromkeys(self._activations) if layer.is_custom]

    def layers(self, state: Arrays) -> Sequence[tuple[Array, Array]]:
        """Each `(W, b)` of a network that is given by its sizes."""
        return [(state[f"w{i}"], state[f"b{i}"]) for i in range(len(self.sizes) - 1)]

    @cached_property
    def starts(self) -> dict[str, Initialiser]:
        """Each parameter's initialiser."""
        starts = {}
        for place, (_, _, names) in enumerate(self.stack):
            for name in names.values():
                shape, start, _ = self.parameters[name]
                rule = he if self._is_rectified(place) else glorot
                starts[name] = start or rule(shape, self._reach(place))
        if "b" in self.head and any(self.loss.biases):
            row = [bias for bias in self.loss.biases for _ in range(self.targets)]
            starts[self.head["b"]] = Constant(row)
        return starts

    @cached_property
    def _activations(self) -> list[Activation]:
        if self.listed is not None:
            return [layer for layer in unroll(self.listed) if isinstance(layer, Activation)]
        named = isinstance(self.activation, str)
        return [Activation(self.activation) if named else self.activation]

    def _is_rectified(self, place: int) -> bool:
        """Whether the next activation is a rectifier or, if none follows, the last one was."""
        later = (layer for layer, _, _ in self.stack[place:] if isinstance(layer, Activation))
        nearest = next(itertools.chain(later, reversed(self._activations)), None)
        return nearest is not None and nearest.name in RECTIFIERS

    def _reach(self, place: int) -> float:
        """A factor on the starting weights of the layer at `place`.

        The last `Dense` of a `Residual` starts small, so that all of them together add about as
        much to the signal as one would. At full size each would double it, or more.
        """
        if place == len(self.stack) - 1:
            return self.loss.reach
        layers = [layer for layer, _, _ in self.stack]
        later = (layer for layer in layers[place + 1 :] if isinstance(layer, Dense | Fork | Join))
        if isinstance(next(later, None), Join):
            return 1 / sum(isinstance(layer, Join) for layer in layers)
        return 1.0
