"""Parameters and their gradients as users see them: with the scaling folded into the end layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.scaling import Scaler, raw_gradients, raw_weights
from ..devices import to_host
from ..model.architecture import Architecture
from ..model.layers import Dense, Dropout, Layer, LayerNorm, Noise, Parameter
from ..model.types import Array, Arrays, Namespace
from .checkpoint import Checkpoint, stacked

Weights = list[tuple[np.ndarray, ...]]


def weights(checkpoint: Checkpoint) -> Weights:
    """A copy of each layer's parameters, which compute from raw inputs to raw logits."""
    ready = foldable(checkpoint)
    return fold(ready, ready.parameters)


@dataclass(frozen=True)
class Rescale(Layer):
    """`x * gain + shift`, which shows the scaling at an end of a network that has no `Dense`."""

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return LayerNorm().parameters(inputs)

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        return x * p["gain"] + p["shift"], x

    def backward(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Array:
        return dy * p["gain"]

    def gradients(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Arrays:
        by_row = {"gain": dy * x, "shift": dy}
        return {key: xp.sum(rows, axis=0, keepdims=True) for key, rows in by_row.items()}


def foldable(checkpoint: Checkpoint) -> Checkpoint:
    """`checkpoint`, with a layer at each scaled end that can take up a factor and an offset.

    A `Dense` there gets a bias of zero if it has none. Any other layer gets a `Rescale` beside it.
    """
    if checkpoint.net.listed is None:
        return checkpoint
    layers = [layer for layer in checkpoint.net.listed if not isinstance(layer, Dropout)]
    if checkpoint.x_scaler:
        layers[:1] = _able_to_fold(layers[0])
    if checkpoint.y_scaler:
        layers[-1:] = reversed(_able_to_fold(layers[-1]))
    net = stacked(checkpoint.net.sizes[0], layers, checkpoint.net.output)
    old = (names for _, _, names in checkpoint.net.stack if names)
    state = {}
    for layer, _, names in (net.stack[place] for place in net.learners):
        kept = {} if isinstance(layer, Rescale) else next(old)
        for key, name in names.items():
            if key in kept:
                state[name] = checkpoint.state[kept[key]]
            else:
                neutral = 1 if key == "gain" else 0
                array = np.full(net.parameters[name].shape, neutral, checkpoint.dtype)
                state[name] = checkpoint.device.asarray(array)
    return replace(checkpoint, net=net, state=state, optimizer=None)


def _able_to_fold(end: Layer) -> list[Layer]:
    """What stands in for the layer at an end, from the outside in."""
    return [replace(end, bias=True)] if isinstance(end, Dense) else [Rescale(), end]


def fold(checkpoint: Checkpoint, arrays: Arrays, gradients: bool = False) -> Weights:
    """Bring the parameters of a `foldable` checkpoint, or their `gradients`, into raw units."""
    net, convert = checkpoint.net, raw_gradients if gradients else raw_weights
    host = {name: np.array(to_host(arrays[name])) for name in net.names}
    if checkpoint.x_scaler or checkpoint.y_scaler:
        host = {name: array.astype(np.float64) for name, array in host.items()}
    ends = (0, checkpoint.x_scaler, None), (-1, None, checkpoint.logit_scaler)
    for end, x_scaler, z_scaler in ends:
        if not (x_scaler or z_scaler):
            continue
        layer, _, names = net.stack[net.learners[end]]
        if isinstance(layer, Rescale):
            gain, shift = names["gain"], names["shift"]
            pair = host[gain], host[shift]
            host[gain], host[shift] = _fold_rescale(*pair, x_scaler, z_scaler, gradients)
        else:
            w, b = names["w"], names["b"]
            [(host[w], host[b])] = convert([(host[w], host[b])], x_scaler, z_scaler)
    return _by_layer(net, host)


def _fold_rescale(
    gain: Array, shift: Array, x: Scaler | None, z: Scaler | None, gradients: bool
) -> tuple[Array, Array]:
    """What `raw_weights` or `raw_gradients` does, for a diagonal `W` at the `x` or the `z` end."""
    if x and gradients:
        return gain * x.scale + x.centre * shift, shift
    if x:
        return gain / x.scale, shift - gain * x.centre / x.scale
    assert z is not None
    if gradients:
        return gain / z.scale, shift / z.scale
    return gain * z.scale, shift * z.scale + z.centre


def _by_layer(net: Architecture, arrays: Arrays) -> Weights:
    """A tuple for each layer that has parameters. All but a matrix of weights lose one axis."""
    return [
        tuple(arrays[name] if key == "w" else arrays[name].ravel() for key, name in names.items())
        for _, _, names in net.stack
        if names
    ]
