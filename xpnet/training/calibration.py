"""What a fit takes from its data before the first step, so that users need not scale anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data import scaling
from ..data.examples import Examples, check_range
from ..data.outliers import sample_rows
from ..data.survey import is_narrow, may_have_strays, survey, take_rows
from ..devices import device_of, to_host
from ..model.architecture import Architecture
from ..model.steps import flatten
from ..model.types import Array
from ..state.checkpoint import Checkpoint

USUAL_SIZE = 4
"""Columns whose scale is within this factor of 1, and whose centre is below it, train well raw."""
BETTER_FIT = 2
"""By how much a scaling must lower `_misfit`, to show that given weights were made under one."""
MEDIAN_SAMPLE = 4096
"""The rows from which a target's median is taken."""
NORMAL_MEDIAN = 0.6745
"""The median distance of normal values from their centre, in deviations."""


def calibrate(
    checkpoints: Sequence[Checkpoint], examples: Examples, adam: bool = True
) -> list[Checkpoint]:
    """Suit networks of one shape to `examples`. What a trained one computes does not change.

    `adam` says whether all of them will be trained by Adam, which bears larger inputs than SGD.
    """
    if not any(map(_learns_scaling, checkpoints)):
        return list(checkpoints)
    net, weight = checkpoints[0].net, _visited_weight(examples)
    columns = survey(examples.x, examples.y, weight, _surveyed_as(net), adam).columns
    x_scaler, y_scaler, y = columns.x_scaler(is_narrow(examples.x)), None, columns.y
    if net.target_scaling == "median":
        y = scaling.moments(examples.y, weight, "y")
        y_scaler = _about_the_median(examples.y, weight, y.for_targets())
    elif net.target_scaling:
        y_scaler = columns.y_scaler(_surveyed_as(net))

    def suit(point: Checkpoint) -> Checkpoint:
        if point.blank:
            return replace(point, x_scaler=x_scaler, y_scaler=y_scaler)
        if point.blank_head:
            kept = _unfold(point, x_scaler, None) if _is_given(point) else point
            return replace(kept, y_scaler=y_scaler)
        if _is_given(point):
            folds_plainly = net.loss.takes == "amounts" and net.loss.per_target == 1
            return _unfold(point, x_scaler, y_scaler if folds_plainly else None)
        return _widen(point, y) if y and _has_flat_target(point) else point

    return [suit(point) for point in checkpoints]


def without_strays(checkpoints: Sequence[Checkpoint], examples: Examples, adam: bool) -> Examples:
    """`examples` without the few rows that are so far out that they would wreck training."""
    x, y, weight, output = examples.x, examples.y, examples.weight, _surveyed_as(checkpoints[0].net)
    scaled = next((point for point in checkpoints if point.x_scaler), None)
    if scaled is None or scaled.x_scaler is None:
        return examples
    y_scaler = None if scaled.net.target_scaling == "median" else scaled.y_scaler
    if not may_have_strays(x, y, (scaled.x_scaler, y_scaler), output, adam):
        return examples
    if not len(left_out := survey(x, y, _visited_weight(examples), output, adam).left_out):
        return examples
    check_range(scaled, "x", x)  # what prediction would refuse is not passed over in silence
    visited = np.arange(x.shape[0]) if examples.order is None else to_host(examples.order)[:, 0]
    visited, place = np.setdiff1d(visited, left_out), device_of(x).asarray
    if weight is not None:
        weight = place(to_host(weight) / to_host(weight)[visited].mean())
    return examples._replace(weight=weight, order=place(visited.astype(np.int64)[:, None]))


def _learns_scaling(point: Checkpoint) -> bool:
    return point.blank or point.blank_head or _is_given(point) or _has_flat_target(point)


def _surveyed_as(net: Architecture) -> str:
    """The named output that a far row harms as much as it does this network.

    A loss about the median has bounded slopes, as one of classes has, and needs its far targets.
    """
    return {"mean": "linear", "size": "poisson"}.get(net.loss.scaling or "", "sigmoid")


def _visited_weight(examples: Examples) -> Array | None:
    """The rows' weights, with zero for those that `examples.order` leaves out."""
    if examples.order is None:
        return examples.weight
    visited, weight = to_host(examples.order)[:, 0], np.zeros((examples.x.shape[0], 1))
    weight[visited] = 1 if examples.weight is None else to_host(examples.weight)[visited]
    return device_of(examples.x).asarray(weight)


def _about_the_median(y: Array, weight: Array | None, plain: scaling.Scaler) -> scaling.Scaler:
    """Scale by the median distance from the median, beside which outliers leave the rest its size.

    Values at the median do not count as spread. A column that has no others keeps `plain`.
    """
    weights = np.ones(y.shape[0]) if weight is None else to_host(weight)[:, 0]
    counted = np.flatnonzero(weights)
    rows = counted[sample_rows(len(counted), MEDIAN_SAMPLE)]
    centre, scale, weights = plain.centre.copy(), plain.scale.copy(), weights[rows]
    for column, values in enumerate(take_rows(y, rows).astype(np.float64).T):
        median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        distances = np.abs(values - median)
        if (moved := distances > 1e-12 * abs(median)).any():  # by more than rounding
            usual = np.quantile(
                distances[moved], 0.5, weights=weights[moved], method="inverted_cdf"
            )
            centre[0, column], scale[0, column] = median, usual / NORMAL_MEDIAN
    return scaling.Scaler(centre, scale)


def _is_given(point: Checkpoint) -> bool:
    """Whether plain layers came with their weights, and have not been trained since."""
    untouched = not point.blank and point.x_scaler is None and point.epochs == 0
    return untouched and point.net.listed is None


def _unfold(point: Checkpoint, x: scaling.Scaler | None, y: scaling.Scaler | None) -> Checkpoint:
    """Take a scaling out of weights that evidently have one folded in. Leave others as they are.

    On such weights, steps of one size in raw units would be far too long for some columns.
    """
    if point.frozen:  # the first layer takes no steps, and must keep its every digit
        x = None
    if y:
        y = scaling.Scaler(np.where(y.flat, 0, y.centre), np.where(y.flat, 1, y.scale))
    if all(_is_usual(scaler) for scaler in (x, y) if scaler):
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
    widened = replace(point, y_scaler=scaling.Scaler(centre, new))
    before, after = point.logit_scaler, widened.logit_scaler
    assert before is not None
    assert after is not None
    shifts = {"w": 0, "b": (before.centre - after.centre) / after.scale}
    state = dict(point.state)
    for key, name in point.net.head.items():  # so that the predictions stay as they were
        array = to_host(state[name]) * (before.scale / after.scale) + shifts[key]
        state[name] = point.device.asarray(array.astype(point.dtype))
    return replace(widened, state=state)
