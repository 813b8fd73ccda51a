"""What a fit takes from its data before the first step, so that users need not scale anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import scaling
from .checkpoint import Checkpoint
from .devices import device_of, to_host
from .inputs import Examples
from .model.steps import flatten
from .survey import is_narrow, may_have_strays, survey

USUAL_SIZE = 4
"""Columns whose scale is within this factor of 1, and whose centre is below it, train well raw."""
BETTER_FIT = 2
"""By how much a scaling must lower `_misfit`, to show that given weights were made under one."""


def calibrate(
    checkpoints: Sequence[Checkpoint], examples: Examples, adam: bool = True
) -> list[Checkpoint]:
    """Suit networks of one shape to `examples`. What a trained one computes does not change.

    `adam` says whether all of them will be trained by Adam, which bears larger inputs than SGD.
    """
    if not any(p.blank or _is_given(p) or _has_flat_target(p) for p in checkpoints):
        return list(checkpoints)
    output = checkpoints[0].net.output
    columns = survey(examples.x, examples.y, examples.weight, output, adam).columns
    x, y = columns.x_scaler(is_narrow(examples.x)), columns.y
    y_scaler = columns.y_scaler(output) if output == "linear" else None

    def suit(point: Checkpoint) -> Checkpoint:
        if _is_given(point):
            return _unfold(point, x, y_scaler)
        if not point.blank:
            return _widen(point, y) if y and _has_flat_target(point) else point
        point = replace(point, x_scaler=x, y_scaler=y_scaler)
        if y and output == "poisson":  # start near the mean count, which may be millions
            return _edit_last_layer(point, shift=np.log(np.where(y.mean > 0, y.mean, 1)))
        return point

    return [suit(point) for point in checkpoints]


def without_strays(checkpoints: Sequence[Checkpoint], examples: Examples, adam: bool) -> Examples:
    """`examples` without the few rows that are so far out that they would wreck training."""
    x, y, weight, output = examples.x, examples.y, examples.weight, checkpoints[0].net.output
    scaled = next((point for point in checkpoints if point.x_scaler), None)
    if scaled is None or scaled.x_scaler is None:
        return examples
    if not may_have_strays(x, y, (scaled.x_scaler, scaled.y_scaler), output, adam):
        return examples
    if not len(left_out := survey(x, y, weight, output, adam).left_out):
        return examples
    visited = np.arange(x.shape[0]) if examples.order is None else to_host(examples.order)[:, 0]
    visited, place = np.setdiff1d(visited, left_out), device_of(x).asarray
    if weight is not None:
        weight = place(to_host(weight) / to_host(weight)[visited].mean())
    return examples._replace(weight=weight, order=place(visited.astype(np.int64)[:, None]))


def _is_given(point: Checkpoint) -> bool:
    """Whether the weights came from `from_weights`, and have not been trained since."""
    return not point.blank and point.x_scaler is None and point.epochs == 0


def _unfold(point: Checkpoint, x: scaling.Scaler, y: scaling.Scaler | None) -> Checkpoint:
    """Take a scaling out of weights that evidently have one folded in. Leave others as they are.

    On such weights, steps of one size in raw units would be far too long for some columns.
    """
    if y:
        y = scaling.Scaler(np.where(y.flat, 0, y.centre), np.where(y.flat, 1, y.scale))
    if _is_usual(x) and (y is None or _is_usual(y)):
        return point
    raw = point.host_layers()
    scaled = scaling.scaled_weights(raw, x, y)
    if _misfit(scaled) > _misfit(raw) - BETTER_FIT:
        return point
    arrays = (point.device.asarray(array.astype(point.dtype)) for array in flatten(scaled))
    state = dict(zip(point.net.names, arrays, strict=True))
    return replace(point, state={**point.state, **state}, x_scaler=x, y_scaler=y)


def _is_usual(scaler: scaling.Scaler) -> bool:
    return bool(np.max([abs(scaler.centre), scaler.scale, 1 / scaler.scale]) <= USUAL_SIZE)


def _misfit(layers: scaling.HostLayers) -> float:
    """How unlike a new network's the outer layers are: a sum of squared logarithms of ratios.

    They compare each input's and each output's weights with He's, and large biases with 1.
    """
    ratios = []
    for (W, b), axis in ((layers[0], 1), (layers[-1], 0)):
        ratios.append(np.sqrt(np.mean(np.square(W, dtype=np.float64), axis) * len(W) / 2))
        ratios.append(np.array([max(np.abs(b).mean(), 1)]))
    sizes = np.concatenate(ratios)
    return float(np.sum(np.log(sizes[sizes > 0]) ** 2))


def _has_flat_target(point: Checkpoint) -> bool:
    return point.y_scaler is not None and bool(point.y_scaler.flat.any())


def _widen(point: Checkpoint, y: scaling.Moments) -> Checkpoint:
    """Give a target that has been constant so far the scale of its first changes."""
    assert point.y_scaler is not None
    centre, old = point.y_scaler
    spread = np.hypot(y.deviation, y.mean - centre)
    new = np.where(point.y_scaler.flat & (spread > old), spread, old)
    return _edit_last_layer(replace(point, y_scaler=scaling.Scaler(centre, new)), old / new)


def _edit_last_layer(
    point: Checkpoint, factor: np.ndarray | float = 1.0, shift: np.ndarray | float = 0.0
) -> Checkpoint:
    """Multiply the logits by `factor`, and add `shift`."""
    w, b = point.net.names[-2:]
    edited = {w: to_host(point.state[w]) * factor, b: to_host(point.state[b]) * factor + shift}
    placed = {name: point.device.asarray(a.astype(point.dtype)) for name, a in edited.items()}
    return replace(point, state={**point.state, **placed})
