"""What a fit takes from its data before the first step, so that users need not scale anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data import scaling
from ..data.examples import Examples, arrange, check_range
from ..data.outliers import sample_rows
from ..data.survey import Survey, is_narrow, may_have_strays, survey, take_rows
from ..devices import device_of, to_host
from ..model.architecture import Architecture
from ..model.layers import Dense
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


def examine(checkpoints: Sequence[Checkpoint], examples: Examples, adam: bool) -> Survey | None:
    """Survey `examples` for networks of one shape, unless those are scaled and it looks clean.

    `adam` says whether all of them will be trained by Adam, which bears larger inputs than SGD.
    """
    x, y, first = examples.x, examples.y, checkpoints[0]
    if not any(map(_learns_scaling, checkpoints)):
        scaled = next((each for each in checkpoints if each.x_scaler), first)
        y_scaler = None if first.net.target_scaling == "median" else scaled.y_scaler
        if scaled.x_scaler is None or not may_have_strays(x, y, (scaled.x_scaler, y_scaler)):
            return None
    fresh = all(checkpoint.blank for checkpoint in checkpoints)
    return survey(x, y, _visited_weight(examples), _surveyed_as(first.net), adam, fresh)


def calibrate(
    checkpoints: Sequence[Checkpoint], examples: Examples, found: Survey | None = None
) -> list[Checkpoint]:
    """Suit networks of one shape to `examples`. What a trained one computes does not change.

    `found` is what `examine` gave, if it has been called.
    """
    if not any(map(_learns_scaling, checkpoints)):
        return list(checkpoints)
    found = found or examine(checkpoints, examples, adam=True)
    assert found is not None
    net, columns = checkpoints[0].net, found.columns
    x_scaler, y_scaler, y = columns.x_scaler(is_narrow(examples.x)), None, columns.y
    if net.target_scaling == "median":
        assert y is not None
        y_scaler = _about_the_median(examples.y, _visited_weight(examples), y.for_targets())
    elif net.target_scaling:
        y_scaler = columns.y_scaler(_surveyed_as(net))

    def suit(checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.blank:
            scaled = replace(checkpoint, x_scaler=x_scaler, y_scaler=y_scaler)
            return calm(scaled, columns.boost)
        if checkpoint.blank_head:
            kept = _unfold(checkpoint, x_scaler, None) if _is_given(checkpoint) else checkpoint
            return replace(kept, y_scaler=y_scaler)
        if _is_given(checkpoint):
            folds_plainly = net.loss.takes == "amounts" and net.loss.per_target == 1
            return _unfold(checkpoint, x_scaler, y_scaler if folds_plainly else None)
        return _widen(checkpoint, y) if y and _has_flat_target(checkpoint) else checkpoint

    return [suit(checkpoint) for checkpoint in checkpoints]


def without_strays(
    checkpoints: Sequence[Checkpoint], examples: Examples, found: Survey | None
) -> tuple[Examples, list[int]]:
    """`examples` without the few rows that would wreck training, and the numbers of those."""
    x, y, weight = examples.x, examples.y, examples.weight
    scaled = next((checkpoint for checkpoint in checkpoints if checkpoint.x_scaler), None)
    if scaled is None or found is None or not len(found.left_out):
        return examples, []
    check_range(scaled, "x", x)  # what prediction would refuse is not passed over in silence
    visited = np.arange(x.shape[0]) if examples.order is None else to_host(examples.order)[:, 0]
    visited = np.setdiff1d(visited, found.left_out)
    weights = None if weight is None else to_host(weight)[:, 0]
    mean_weight = 1.0 if weights is None else weights[visited].mean()
    kept = arrange(x, y, weights, mean_weight, visited, device_of(x), scaled.dtype)
    return examples._replace(weight=kept.weight, order=kept.order), found.wild.tolist()


def calm(checkpoint: Checkpoint, boost: np.ndarray | float) -> Checkpoint:
    """Shrink each input's weights by its `boost`, so that its far values start no wild outputs."""
    layer, _, names = checkpoint.net.stack[0]
    if np.max(boost) <= 1 or not isinstance(layer, Dense):
        return checkpoint
    weights = to_host(checkpoint.state[names["w"]]) / np.transpose(boost)
    return checkpoint.with_parameters({names["w"]: weights})


def _learns_scaling(checkpoint: Checkpoint) -> bool:
    return (
        checkpoint.blank
        or checkpoint.blank_head
        or _is_given(checkpoint)
        or _has_flat_target(checkpoint)
    )


def _surveyed_as(net: Architecture) -> str:
    """The kind of output that a far row harms as much as it does this network."""
    kinds = {"mean": "linear", "size": "poisson", "median": "median"}
    return kinds.get(net.loss.scaling or "", "classes")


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


def _is_given(checkpoint: Checkpoint) -> bool:
    """Whether plain layers came with their weights, and have not been trained since."""
    untouched = not checkpoint.blank and checkpoint.x_scaler is None and checkpoint.epochs == 0
    return untouched and checkpoint.net.listed is None


def _unfold(
    checkpoint: Checkpoint, x: scaling.Scaler | None, y: scaling.Scaler | None
) -> Checkpoint:
    """Take a scaling out of weights that evidently have one folded in. Leave others as they are.

    On such weights, steps of one size in raw units would be far too long for some columns.
    """
    if checkpoint.frozen:  # the first layer takes no steps, and must keep its every digit
        x = None
    if y:
        y = scaling.Scaler(np.where(y.flat, 0, y.centre), np.where(y.flat, 1, y.scale))
    if all(is_usual(scaler) for scaler in (x, y) if scaler):
        return checkpoint
    raw = checkpoint.host_layers()
    scaled = scaling.scaled_weights(raw, x, y)
    if _misfit(scaled) > _misfit(raw) - BETTER_FIT:
        return checkpoint
    return replace(checkpoint.with_layers(scaled), x_scaler=x, y_scaler=y)


def is_usual(scaler: scaling.Scaler) -> bool:
    """Whether all columns are of a size that trains well raw."""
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


def _has_flat_target(checkpoint: Checkpoint) -> bool:
    return checkpoint.y_scaler is not None and bool(checkpoint.y_scaler.flat.any())


def _widen(checkpoint: Checkpoint, y: scaling.Moments) -> Checkpoint:
    """Give a target that has been constant so far the scale of its first changes."""
    assert checkpoint.y_scaler is not None
    centre, old = checkpoint.y_scaler
    spread = np.hypot(y.deviation, y.mean - centre)
    new = np.where(checkpoint.y_scaler.flat & (spread > old), spread, old)
    widened = replace(checkpoint, y_scaler=scaling.Scaler(centre, new))
    before, after = checkpoint.logit_scaler, widened.logit_scaler
    assert before is not None
    assert after is not None
    shifts = {"w": 0, "b": (before.centre - after.centre) / after.scale}
    head = {  # so that the predictions stay as they were
        name: to_host(checkpoint.state[name]) * (before.scale / after.scale) + shifts[key]
        for key, name in checkpoint.net.head.items()
    }
    return widened.with_parameters(head)
