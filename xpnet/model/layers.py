"""Layers: what each computes, and right under that its part of the chain rule.

`x` is a layer's input and `y` its output, with a row for each example. `dx` and `dy` are the
loss's derivatives by them, and `p` holds the layer's parameters.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import check_count, check_flag, check_number
from .initialisers import Constant, Initialiser, Shape
from .types import Array, Arrays, Namespace

__all__ = ["Dense", "Dropout", "LayerNorm", "Residual"]
"""What `xpnet.layers` shows, beside `Activation`."""


class Parameter(NamedTuple):
    """An array that a layer learns."""

    shape: Shape
    start: Initialiser | None
    """None for weights that are drawn to suit the layers around them."""
    decays: bool = False
    """Whether the `l2` penalty counts it."""


class Noise(NamedTuple):
    """The randomness of one training batch. There is none in prediction."""

    mask: Callable[[Array, float], Array]
    """From an array and a rate to dropout's factors for it. Each call gives new ones."""
    rate: float | None
    """The rate that `fit(dropout=...)` asks for after each hidden activation."""


class Layer:
    """One stage of a network, without its weights.

    A layer is frozen and hashable, because equal layers share compiled code. The defaults here
    are those of a layer that has no parameters and keeps the width.
    """

    def outputs(self, inputs: int) -> int:
        """The width of `y`, given that of `x`."""
        return inputs

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        """What `p` holds, given the width of `x`."""
        return {}

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        """Return `y`, and a memo of whatever the next two methods need."""
        raise NotImplementedError

    def backward(self, xp: Namespace, p: Arrays, memo: Any, dy: Array) -> Array:
        """Return `dx`."""
        raise NotImplementedError

    def gradients(self, xp: Namespace, p: Arrays, memo: Any, dy: Array) -> Arrays:
        """Return the loss's derivative by each parameter."""
        return {}


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer: `x @ W + b`.

    Parameters
    ----------
    width : int
        The number of neurons.
    bias : bool
        Whether there is a `b`.

    Examples
    --------
    >>> from xpnet import Network, layers
    >>> Network.from_layers(3, [layers.Dense(2)]).n_parameters
    8
    """

    width: int
    bias: bool = True

    def __post_init__(self) -> None:
        vars(self).update(
            width=check_count("width", self.width), bias=check_flag("bias", self.bias)
        )

    def outputs(self, inputs: int) -> int:
        return self.width

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        weights = {"w": Parameter((inputs, self.width), None, decays=True)}
        return weights | {"b": Parameter((1, self.width), Constant(0))} if self.bias else weights

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        y = x @ p["w"] + p["b"] if self.bias else x @ p["w"]
        return y, x

    def backward(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Array:
        return dy @ p["w"].mT

    def gradients(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Arrays:
        dW = x.mT @ dy
        return {"w": dW, "b": _sum_over_rows(xp, dy)} if self.bias else {"w": dW}


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Give each row a mean of 0 and a variance of 1, then a learnt gain and shift for each column.

    Parameters
    ----------
    eps : float
        Added to the variance, as in `torch.nn.LayerNorm`.

    Examples
    --------
    >>> from xpnet import Network, layers
    >>> net = Network.from_layers(3, [layers.Dense(8), layers.LayerNorm(), layers.Dense(1)])
    >>> gain, shift = net.weights[1]
    >>> gain.shape
    (8,)
    """

    eps: float = 1e-5

    def __post_init__(self) -> None:
        vars(self).update(eps=check_number("eps", self.eps, positive=True))

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        shape = (1, inputs)
        return {"gain": Parameter(shape, Constant(1)), "shift": Parameter(shape, Constant(0))}

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        centred = x - _mean_of_each_row(xp, x)
        factor = 1 / xp.sqrt(_mean_of_each_row(xp, centred * centred) + self.eps)
        normal = centred * factor
        return normal * p["gain"] + p["shift"], (normal, factor)

    def backward(self, xp: Namespace, p: Arrays, memo: Any, dy: Array) -> Array:
        normal, factor = memo
        direct = dy * p["gain"]
        through_mean = _mean_of_each_row(xp, direct)
        through_variance = normal * _mean_of_each_row(xp, direct * normal)
        return (direct - through_mean - through_variance) * factor

    def gradients(self, xp: Namespace, p: Arrays, memo: Any, dy: Array) -> Arrays:
        normal, _ = memo
        return {"gain": _sum_over_rows(xp, dy * normal), "shift": _sum_over_rows(xp, dy)}


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, silence values at random and enlarge the rest. Otherwise do nothing.

    Parameters
    ----------
    rate : float
        The chance that a value is silenced, from 0 up to 1.
    """

    rate: float

    def __post_init__(self) -> None:
        vars(self).update(rate=check_number("rate", self.rate, below=1))

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        if noise is None or self.rate == 0:
            return x, None
        mask = noise.mask(x, self.rate)
        return x * mask, mask

    def backward(self, xp: Namespace, p: Arrays, mask: Array | None, dy: Array) -> Array:
        return dy if mask is None else dy * mask


@dataclass(frozen=True)
class Residual(Layer):
    """Add the output of some layers to their input: `x + layers(x)`.

    Parameters
    ----------
    layers : sequence of layers
        They must end with the width that they are given.

    Examples
    --------
    >>> from xpnet import Network, layers
    >>> block = layers.Residual([layers.Dense(32), layers.Activation("gelu"), layers.Dense(8)])
    >>> Network.from_layers(3, [layers.Dense(8), block, block, layers.Dense(1)]).sizes
    (3, 8, 32, 8, 32, 8, 1)
    """

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        vars(self).update(layers=check_layers(self.layers))

    def outputs(self, inputs: int) -> int:
        width = inputs
        for layer in self.layers:
            width = layer.outputs(width)
        if width != inputs:
            raise ValueError(
                f"a Residual is given {inputs} values, but its layers end with {width}, so the two "
                f"cannot be added. End it with Dense({inputs})."
            )
        return width


class Fork(Layer):
    """Where a `Residual` begins. The passes in `passes.py` do its work."""


class Join(Layer):
    """Where a `Residual` ends."""


def unroll(layers: Iterable[Layer]) -> Iterator[Layer]:
    """The layers in a single line, with those of each `Residual` between a `Fork` and a `Join`."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from (Fork(), *unroll(layer.layers), Join())
        else:
            yield layer


def check_layers(layers: object) -> tuple[Layer, ...]:
    """Return `layers` as a tuple of at least one layer."""
    if isinstance(layers, str | set | dict) or not isinstance(layers, Iterable):
        raise TypeError(f"layers must be a list such as [layers.Dense(8), ...], not {layers!r}")
    checked = tuple(layers)
    if not checked:
        raise ValueError("layers is empty")
    for place, layer in enumerate(checked):
        if not isinstance(layer, Layer):
            raise TypeError(
                f"item {place} of layers must be a layer, such as layers.Dense(8) or "
                f'layers.Activation("relu"), not {layer!r}'
            )
    return checked


def _sum_over_rows(xp: Namespace, array: Array) -> Array:
    return xp.sum(array, axis=0, keepdims=True)


def _mean_of_each_row(xp: Namespace, array: Array) -> Array:
    return xp.sum(array, axis=1, keepdims=True) * (1 / array.shape[1])
