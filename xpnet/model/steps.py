"""What an engine does with each batch: train on it, score it or predict it.

The state holds `w0`, `b0`, `w1`, ... and the optimiser's slots, such as `m.w0`. The data holds

- `x` and `y`, and optionally each row's `weight` (with mean 1) and the rows to visit, `order`;
- optionally `x.centre` and `x.gain`, and the same for `y`, which standardise them;
- optionally `unit`, a factor for each output's reported loss.

The scalars `dropout` and `l2` switch those terms on.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .activations import ACTIVATIONS
from .layers import Layers, backward, forward
from .outputs import OUTPUTS
from .randomness import dropout_mask, shuffle, subkey
from .types import Array, Arrays, Batch, Namespace, Result, Scalars


@dataclass(frozen=True)
class Architecture:
    """A network without its weights."""

    sizes: tuple[int, ...]
    activation: str
    output: str

    @property
    def names(self) -> list[str]:
        """The parameters' names in the state, in the order of `flatten`."""
        return [f"{kind}{depth}" for depth in range(len(self.sizes) - 1) for kind in "wb"]

    def layers(self, state: Arrays) -> Layers:
        return [(state[f"w{i}"], state[f"b{i}"]) for i in range(len(self.sizes) - 1)]


@dataclass(frozen=True)
class Train:
    """One optimiser step. The total is the loss before it, summed over the rows."""

    net: Architecture
    rule: Callable[..., list[Array]]
    slots: tuple[str, ...]

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        loss, gradients = self.differentiate(xp, state, data, scalars, batch)
        updates: dict[str, Array] = {}
        for name, g in gradients.items():
            updates |= self.update(xp, state, name, g, scalars, scalars["step"] + batch.step + 1)
        return Result(loss, updates)

    def differentiate(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> tuple[Array, dict[str, Array]]:
        """Return the batch's summed loss, and its mean's gradient by each parameter."""

        def dropout(depth: int, a: Array) -> Array:
            key = subkey(_epoch_key(scalars, batch.epoch), -1 - depth)
            return dropout_mask(xp, a, batch.positions, scalars["dropout"], key)

        masks = dropout if "dropout" in scalars else None
        loss, gradients = _differentiate(xp, self.net, state, data, batch, 1 / batch.size, masks)
        if "l2" in scalars:
            loss, gradients = penalise(
                xp, self.net.layers(state), loss, gradients, scalars["l2"], batch.size
            )
        return loss, dict(zip(self.net.names, flatten(gradients), strict=True))

    def update(
        self, xp: Namespace, state: Arrays, name: str, g: Array, scalars: Scalars, t: int
    ) -> dict[str, Array]:
        """Return the new values of one parameter and of its slots."""
        slots = [f"{slot}.{name}" for slot in self.slots]
        new = self.rule(xp, state[name], g, [state[slot] for slot in slots], scalars, t)
        return dict(zip([name, *slots], new, strict=True))


@dataclass(frozen=True)
class Differentiate:
    """Add the batch's share of the reported mean loss's gradient to `d.w0`, `d.b0`, ..."""

    net: Architecture

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        share = 1 / batch.rows
        if "unit" in data:
            share = xp.astype(data["unit"] * share, state["w0"].dtype)
        loss, gradients = _differentiate(xp, self.net, state, data, batch, share)
        if "l2" in scalars:
            l2 = scalars["l2"] * batch.size / batch.rows
            loss, gradients = penalise(xp, self.net.layers(state), loss, gradients, l2, batch.rows)
        pairs = zip(self.net.names, flatten(gradients), strict=True)
        return Result(loss, {f"d.{name}": state[f"d.{name}"] + g for name, g in pairs})


@dataclass(frozen=True)
class Score:
    """The total is the loss, summed over the rows."""

    net: Architecture

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        x, y, weight = _examples(xp, self.net, data, batch, state["w0"].dtype)
        _, z = forward(xp, self.net.layers(state), ACTIVATIONS[self.net.activation], x)
        return Result(_total_loss(xp, self.net, data, z, y, weight))


@dataclass(frozen=True)
class Logits:
    """The last layer's values. The total is zero unless an input or a logit is not finite."""

    net: Architecture

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        x = standardize(xp, batch.take(data["x"]), data, "x", state["w0"].dtype)
        _, z = forward(xp, self.net.layers(state), ACTIVATIONS[self.net.activation], x)
        output = self.finish(xp, z, data)
        return Result(_sum(xp, x - x) + _sum(xp, z - z), output=output)

    def finish(self, xp: Namespace, z: Array, data: Arrays) -> Array:
        return z


@dataclass(frozen=True)
class Predict(Logits):
    """The outputs, in raw units."""

    def finish(self, xp: Namespace, z: Array, data: Arrays) -> Array:
        return in_raw_units(xp, OUTPUTS[self.net.output].value(xp, z), data)


@dataclass(frozen=True)
class Visit:
    """The order of a sweep: shuffled anew each epoch or not, and through `order` if it exists."""

    shuffled: bool

    def __call__(
        self, xp: Namespace, data: Arrays, scalars: Scalars, places: Array, rows: int, epoch: int
    ) -> Array:
        if self.shuffled:
            places = shuffle(xp, places, rows, scalars["grid_bits"], _epoch_key(scalars, epoch))
        return xp.take(data["order"], places[:, 0], axis=0) if "order" in data else places


def flatten(layers: Layers) -> list[Array]:
    return [array for layer in layers for array in layer]


def standardize(xp: Namespace, rows: Array, data: Arrays, name: str, dtype: object) -> Array:
    """Centre and scale in float64, and only then cast, so that a large offset costs no digits."""
    if f"{name}.gain" in data:
        rows = xp.astype(rows, xp.float64, copy=False)
        rows = (rows - data[f"{name}.centre"]) * data[f"{name}.gain"]
    return rows if rows.dtype == dtype else xp.astype(rows, dtype)


def in_raw_units(xp: Namespace, y: Array, data: Arrays) -> Array:
    """Undo the standardising of targets, if there is any."""
    if "y.gain" not in data:
        return y
    return xp.astype(y, xp.float64) / data["y.gain"] + data["y.centre"]


def _examples(
    xp: Namespace, net: Architecture, data: Arrays, batch: Batch, dtype: object
) -> tuple[Array, Array, Array | None]:
    """Gather the batch's inputs, targets and row weights."""
    x = standardize(xp, batch.take(data["x"]), data, "x", dtype)
    y = standardize(xp, batch.take(data["y"]), data, "y", dtype)
    if y.shape[1] != net.sizes[-1]:  # class codes
        y = xp.astype(y == xp.arange(net.sizes[-1], dtype=dtype, device=y.device), dtype)
    return x, y, batch.take(data["weight"]) if "weight" in data else None


def _total_loss(
    xp: Namespace, net: Architecture, data: Arrays, z: Array, y: Array, weight: Array | None
) -> Array:
    losses = OUTPUTS[net.output].loss(xp, z, y)
    if weight is not None:
        losses = losses * weight
    by_output = xp.sum(xp.astype(losses, xp.float64, copy=False), axis=0, keepdims=True)
    return xp.sum(by_output * data["unit"] if "unit" in data else by_output, axis=1, keepdims=True)


def _differentiate(
    xp: Namespace,
    net: Architecture,
    state: Arrays,
    data: Arrays,
    batch: Batch,
    share: Array,
    dropout: Callable[[int, Array], Array] | None = None,
) -> tuple[Array, Layers]:
    """Return the batch's summed loss, and the gradient of that sum times `share`."""
    layers, activation = net.layers(state), ACTIVATIONS[net.activation]
    x, y, weight = _examples(xp, net, data, batch, state["w0"].dtype)
    hidden, z = forward(xp, layers, activation, x, dropout)
    loss = _total_loss(xp, net, data, z, y, weight)
    delta = (OUTPUTS[net.output].value(xp, z) - y) * (share if weight is None else share * weight)
    return loss, backward(xp, layers, activation, x, hidden, delta)


def penalise(
    xp: Namespace, layers: Layers, loss: Array, gradients: Layers, l2: float, rows: int
) -> tuple[Array, Layers]:
    """Add `l2 / 2` times the squared weights, biases aside, to a batch's summed loss."""
    penalised = []
    for (W, _), (dW, db) in zip(layers, gradients, strict=True):
        penalised.append((dW + (l2 / rows) * W, db))
        loss = loss + (0.5 * l2) * _sum(xp, W * W)
    return loss, penalised


def _sum(xp: Namespace, array: Array) -> Array:
    by_column = xp.astype(xp.sum(array, axis=0, keepdims=True), xp.float64, copy=False)
    return xp.sum(by_column, axis=1, keepdims=True)


def _epoch_key(scalars: Scalars, epoch: int) -> int:
    return subkey(scalars["seed"], scalars["epoch"] + epoch)
