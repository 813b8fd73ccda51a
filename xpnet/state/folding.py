"""Parameters and their gradients as users see them: with the scaling folded into the end layers."""

from dataclasses import replace

import numpy as np

from ..data.scaling import raw_gradients, raw_weights
from ..devices import to_host
from ..model.architecture import Architecture
from ..model.layers import Dense, Dropout
from ..model.types import Arrays
from .checkpoint import Checkpoint, stacked

Weights = list[tuple[np.ndarray, ...]]


def weights(checkpoint: Checkpoint) -> Weights:
    """A copy of each layer's parameters, which compute from raw inputs to raw logits."""
    point = foldable(checkpoint)
    return fold(point, point.parameters)


def foldable(point: Checkpoint) -> Checkpoint:
    """`point`, with a bias of zero in each end layer that has none but must take up an offset."""
    if point.net.listed is None:
        return point
    layers = list(point.net.listed)
    first = next(place for place, layer in enumerate(layers) if not isinstance(layer, Dropout))
    if point.x_scaler and not isinstance(layers[first], Dense):
        raise ValueError(
            "weights and gradients are in raw units, but the inputs' scaling can only be folded "
            f"into a Dense, and this network begins with a {type(layers[first]).__name__}. Begin "
            "with a Dense, or fit with standardize=False."
        )
    for place, scaler in ((first, point.x_scaler), (-1, point.y_scaler)):
        if scaler and isinstance(layer := layers[place], Dense):
            layers[place] = replace(layer, bias=True)
    net = stacked(point.net.sizes[0], layers, point.net.output)
    added = {
        name: point.device.asarray(np.zeros(parameter.shape, point.dtype))
        for name, parameter in net.parameters.items()
        if name not in point.state
    }
    return replace(point, net=net, state=point.parameters | added, optimizer=None)


def fold(point: Checkpoint, arrays: Arrays, gradients: bool = False) -> Weights:
    """Bring the parameters of a `foldable` checkpoint, or their `gradients`, into raw units."""
    net, convert = point.net, raw_gradients if gradients else raw_weights
    host = {name: np.array(to_host(arrays[name])) for name in net.names}
    if point.x_scaler or point.y_scaler:
        host = {name: array.astype(np.float64) for name, array in host.items()}
    ends = (0, point.x_scaler, None), (-1, None, point.logit_scaler)
    for end, x_scaler, z_scaler in ends:
        if x_scaler or z_scaler:
            names = net.stack[net.learners[end]].names
            w, b = names["w"], names["b"]
            [(host[w], host[b])] = convert([(host[w], host[b])], x_scaler, z_scaler)
    return _by_layer(net, host)


def _by_layer(net: Architecture, arrays: Arrays) -> Weights:
    """A tuple for each layer that has parameters. All but a matrix of weights lose one axis."""
    return [
        tuple(arrays[name] if key == "w" else arrays[name].ravel() for key, name in names.items())
        for _, _, names in net.stack
        if names
    ]
