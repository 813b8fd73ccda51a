"""Looking inside a network: the table of its layers, and what each computes."""

import html
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from .checkpoint import Checkpoint, count_parameters
from .inputs import check_range, read_inputs
from .model.activations import ACTIVATIONS
from .model.layers import forward
from .model.outputs import OUTPUTS
from .model.steps import in_raw_units, standardize
from .model.types import Array

_HEADINGS = ("layer", "activation", "weights", "biases", "parameters")


class LayerSummary(NamedTuple):
    name: str
    activation: str
    weight_shape: tuple[int, int]
    bias_shape: tuple[int]
    n_parameters: int


@dataclass(frozen=True, repr=False)
class Summary:
    """A table of a network's layers, which shows as text, and as HTML in a notebook."""

    layers: tuple[LayerSummary, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>>", widths, strict=True))
        return "\n".join([*(line.format(*row) for row in rows), "", *self.notes])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in self._rows())
        table = f"<table><thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
        return table + "".join(_element("pre", note) for note in self.notes)

    def _rows(self) -> list[tuple[str, ...]]:
        rows = [(*map(str, layer[:-1]), f"{layer.n_parameters:,}") for layer in self.layers]
        total = sum(layer.n_parameters for layer in self.layers)
        return [*rows, ("total", "", "", "", f"{total:,}")]


class LayerValues(NamedTuple):
    """What one layer computed, each of shape (rows, neurons)."""

    pre_activation: Array
    """`inputs @ W + b`."""
    activation: Array


def summarise(checkpoint: Checkpoint) -> Summary:
    net, shapes = checkpoint.net, list(itertools.pairwise(checkpoint.net.sizes))
    kinds = [(f"hidden {depth}", net.activation) for depth in range(1, len(shapes))]
    layers = tuple(
        LayerSummary(*kind, shape, shape[1:], count_parameters(shape))
        for kind, shape in zip([*kinds, ("output", net.output)], shapes, strict=True)
    )
    notes = [f"{checkpoint.dtype} on {checkpoint.device}, epochs trained: {checkpoint.epochs:,}"]
    if checkpoint.x_scaler:
        notes[0] += ", inputs standardised"
    if names := checkpoint.x_columns:
        notes.append(f"columns: {', '.join(map(repr, names[:20]))}{', ...' * (len(names) > 20)}")
    return Summary(layers, tuple(notes))


def layer_values(checkpoint: Checkpoint, X: Any) -> list[LayerValues]:
    """Run the model's forward pass on all of `X` at once, and keep what it went through."""
    net, device, xp = checkpoint.net, checkpoint.device, checkpoint.device.xp
    table, scaling = read_inputs(checkpoint, X), checkpoint.scaling()
    device.require_memory(
        16 * table.shape[0] * sum(net.sizes), "Keeping every layer's values", "Pass fewer rows."
    )
    table.check_finite(x := table.matrix(device))
    check_range(checkpoint, "x", x)
    with device.active():
        x = standardize(xp, x, scaling, "x", getattr(xp, checkpoint.dtype))
        hidden, z = forward(xp, net.layers(checkpoint.state), ACTIVATIONS[net.activation], x)
        z = in_raw_units(xp, z, scaling)
        pairs = [*((layer.z, layer.a) for layer in hidden), (z, OUTPUTS[net.output].value(xp, z))]
    return [LayerValues(*map(table.origin.asarray, pair)) for pair in pairs]


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"
