"""Reading a `torch.nn.Sequential` as layers and their parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from ..model.activations import LEAK, STRAIGHT, Activation
from ..model.layers import Dense, Dropout, Layer, LayerNorm
from ..model.losses import Quantile

Parameters = tuple[np.ndarray, ...]

_ACTIVATIONS: dict[type, tuple[str, dict[str, Any]]] = {
    nn.ReLU: ("relu", {}),
    nn.Tanh: ("tanh", {}),
    nn.Sigmoid: ("sigmoid", {}),
    nn.SiLU: ("silu", {}),
    nn.GELU: ("gelu", {"approximate": "tanh"}),
    nn.ELU: ("elu", {"alpha": 1.0}),
    nn.LeakyReLU: ("leaky_relu", {"negative_slope": LEAK}),
    nn.Softplus: ("softplus", {"beta": 1.0, "threshold": STRAIGHT}),
}
"""Each module's name here, and the settings that it must have."""
_OUTPUTS = {nn.Sigmoid: "sigmoid", nn.Softmax: "softmax", nn.LogSoftmax: "softmax"}
"""Last modules that an output stands for."""


def read_sequential(model: Any, output: object) -> tuple[int, list[Layer], list[Parameters]]:
    """The number of inputs, the layers, and a float64 copy of the parameters of those with any.

    Classes must match exactly, because a subclass may compute something else.
    """
    if type(model) is not nn.Sequential:
        raise TypeError(f"from_torch needs a torch.nn.Sequential, not a {type(model).__name__}")
    if isinstance(output, Quantile) and output.per_target > 1:
        raise ValueError(
            "a Quantile reads the last layer as gaps between quantiles, so the copy would predict "
            'something else. Copy it with output="linear", and then call with_head.'
        )
    modules = list(_unnested(model))
    if modules and _is_output(modules[-1], output):
        modules.pop()
    layers: list[Layer] = []
    parameters: list[Parameters] = []
    for module in modules:
        if type(module) is nn.Linear:
            layers.append(Dense(module.out_features, bias=module.bias is not None))
            bias = () if module.bias is None else (_host(module.bias),)
            parameters.append((_host(module.weight).T, *bias))
        elif type(module) is nn.BatchNorm1d and layers and isinstance(layers[-1], Dense):
            layers[-1] = Dense(layers[-1].width)
            parameters[-1] = _fold_batch_norm(module, *parameters[-1])
        elif type(module) is nn.LayerNorm and len(module.normalized_shape) == 1:
            layers.append(LayerNorm(module.eps))
            parameters.append(_gain_and_shift(module, module.normalized_shape[0]))
        else:
            layers.append(_without_parameters(module))
    first = next((module for module in modules if type(module) is nn.Linear), None)
    if first is None:
        raise ValueError("from_torch needs at least one Linear")
    return first.in_features, layers, parameters


def _unnested(model: nn.Sequential) -> Iterator[nn.Module]:
    """The modules in a single line, less those that do nothing to a matrix."""
    for module in model:
        flattens_rows = type(module) is nn.Flatten and module.start_dim == 1
        if type(module) is nn.Sequential:
            yield from _unnested(module)
        elif type(module) is not nn.Identity and not flattens_rows:
            yield module


def _is_output(module: nn.Module, output: object) -> bool:
    across_columns = getattr(module, "dim", None) in (None, 1, -1)
    return across_columns and type(module) in _OUTPUTS and _OUTPUTS[type(module)] == output


def _without_parameters(module: nn.Module) -> Layer:
    if type(module) is nn.Dropout:
        return Dropout(module.p)
    if type(module) in _ACTIVATIONS:
        name, settings = _ACTIVATIONS[type(module)]
        if all(getattr(module, key) == value for key, value in settings.items()):
            return Activation(name)
        raise ValueError(f"from_torch cannot copy {module}: xpnet's {name} has {settings}")
    hints = {
        nn.BatchNorm1d: " unless it comes right after a Linear",
        nn.Softmax: ' unless it comes last, across the columns, with output="softmax"',
    }
    raise ValueError(f"from_torch has no layer for {module}{hints.get(type(module), '')}")


def _fold_batch_norm(norm: nn.BatchNorm1d, W: np.ndarray, b: np.ndarray | float = 0) -> Parameters:
    """The `(W, b)` of a `Linear` that does the work of the normalisation after it too."""
    if norm.training or norm.running_var is None:
        raise ValueError(
            f"from_torch can copy {norm} only where it uses its running statistics: call "
            "model.eval() first, and keep track_running_stats=True"
        )
    gain, shift = _gain_and_shift(norm, norm.num_features)
    factor = gain / np.sqrt(_host(norm.running_var) + norm.eps)
    return W * factor, (b - _host(norm.running_mean)) * factor + shift


def _gain_and_shift(norm: Any, width: int) -> tuple[np.ndarray, np.ndarray]:
    gain = np.ones((1, width)) if norm.weight is None else _host(norm.weight)
    return gain, np.zeros((1, width)) if norm.bias is None else _host(norm.bias)


def _host(tensor: Any) -> np.ndarray:
    return np.array(tensor.detach().cpu().double().numpy(), ndmin=2)
