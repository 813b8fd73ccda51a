"""All that a network knows at one moment, as one immutable value."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .devices import CPU, Device, to_host
from .errors import check_choice, check_count
from .model.activations import ACTIVATIONS
from .model.outputs import OUTPUTS
from .model.steps import Architecture, flatten
from .model.types import Array, Arrays
from .optimizers import Optimizer
from .scaling import HostLayers, Scaler

DTYPES = ("float32", "float64")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Training replaces a network's checkpoint and never edits it.

    So an interruption cannot leave half an update, and to keep the best epoch is to keep a
    reference.
    """

    net: Architecture
    dtype: str
    device: Device
    state: Arrays
    """The scaled weights, then the optimiser's slots, on `device`."""
    seed: int
    """The 32-bit key of batch order and dropout."""
    blank: bool
    """Whether the weights are still random, so that the scaling may change under them."""
    x_scaler: Scaler | None = None
    y_scaler: Scaler | None = None
    x_columns: tuple[str, ...] | None = None
    y_columns: tuple[str, ...] | None = None
    optimizer: Optimizer | None = None
    epochs: int = 0
    """Epochs trained in all, which is the place in the random stream."""
    schedule_epochs: int = 0
    """Epochs trained under the optimiser's schedule."""
    steps: int = 0
    """Steps taken since the optimiser's slots were zero."""

    def __reduce__(self) -> tuple:
        from .records import reduce

        return reduce(self)

    @property
    def parameters(self) -> dict[str, Array]:
        """The state without the optimiser's slots."""
        return {name: self.state[name] for name in self.net.names}

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.net.sizes)

    def host_layers(self) -> HostLayers:
        """A copy of the scaled weights."""
        return [(to_host(W).copy(), to_host(b).copy()) for W, b in self.net.layers(self.state)]

    def scaling(self) -> dict[str, Array]:
        """The scalers, as the model reads them from its data."""
        scalers = {"x": self.x_scaler, "y": self.y_scaler}
        parts = (scaler.data(name, self.device) for name, scaler in scalers.items() if scaler)
        return {name: array for part in parts for name, array in part.items()}

    def zeros(self, slots: Sequence[str]) -> dict[str, Array]:
        """For each slot, an array of zeros beside each parameter."""
        if not slots:
            return {}
        with self.device.active():
            zeros = {name: self.device.xp.zeros_like(a) for name, a in self.parameters.items()}
        return {f"{slot}.{name}": array for slot in slots for name, array in zeros.items()}

    def with_optimizer(self, optimizer: Optimizer) -> "Checkpoint":
        """Adopt `optimizer`. Slots and schedule carry on where it shares them with the last."""
        last = self.optimizer
        if optimizer == last:
            return self
        adopted = replace(self, optimizer=optimizer)
        if last is None or last.schedule != optimizer.schedule:
            adopted = replace(adopted, schedule_epochs=0)
        if last is None or last.slots != optimizer.slots:
            adopted = replace(adopted, state=self.parameters | self.zeros(optimizer.slots), steps=0)
        return adopted

    def to(self, device: Device) -> "Checkpoint":
        state = {name: device.asarray(array) for name, array in self.state.items()}
        return replace(self, device=device, state=state)


def count_parameters(sizes: Sequence[int]) -> int:
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(sizes))


def architecture(sizes: Sequence[int], activation: str, output: str | None) -> Architecture:
    """Check the settings that describe a network."""
    if isinstance(sizes, str | set | dict) or not np.iterable(sizes):
        raise TypeError(f"sizes must be a sequence such as (13, 16, 1), not {sizes!r}")
    sizes = tuple(check_count("each of sizes", size) for size in sizes)
    if len(sizes) < 2:
        raise ValueError(f"sizes needs at least the inputs and the outputs, but is {sizes}")
    if output is None:
        output = "sigmoid" if sizes[-1] == 1 else "softmax"
    if check_choice("output", output, OUTPUTS) == "softmax" and sizes[-1] == 1:
        raise ValueError('a softmax over one output is always 1; use output="sigmoid"')
    return Architecture(sizes, check_choice("activation", activation, ACTIVATIONS), output)


def create(
    net: Architecture, dtype: object, device: Device, seed: int | None, layers: HostLayers | None
) -> Checkpoint:
    """A new network's checkpoint, with `layers` or else with random weights."""
    if isinstance(dtype, type | np.dtype):
        dtype = np.dtype(dtype).name
    dtype = check_choice("dtype", dtype, DTYPES)
    size = count_parameters(net.sizes) * np.dtype(dtype).itemsize
    for place in {device, CPU}:
        place.require_memory(3 * size, f"A network of sizes {net.sizes}", "Use smaller layers.")
    rng = np.random.default_rng(None if seed is None else check_count("seed", seed, least=0))
    key = int(rng.integers(2**32))
    arrays = flatten(_random_layers(net, rng) if layers is None else layers)
    if layers and max(np.abs(array).max() for array in arrays) > np.finfo(dtype).max:
        raise ValueError(f'a weight is too large for {dtype}; pass dtype="float64"')
    state = {
        name: device.asarray(np.array(array, dtype, order="C"))
        for name, array in zip(net.names, arrays, strict=True)
    }
    return Checkpoint(net, dtype, device, state, key, blank=layers is None)


def _random_layers(net: Architecture, rng: "np.random.Generator") -> HostLayers:
    """He's normal weights for ReLU, Glorot's uniform ones otherwise."""
    layers = []
    for shape in itertools.pairwise(net.sizes):
        if net.activation == "relu":
            W = rng.normal(0, math.sqrt(2 / shape[0]), shape)
        else:
            bound = math.sqrt(6 / sum(shape))
            W = rng.uniform(-bound, bound, shape)
        layers.append((W, np.zeros((1, shape[1]))))
    return layers
