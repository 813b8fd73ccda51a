"""What a fit takes from its data before the first step, so that users need not scale anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import scaling
from .checkpoint import Checkpoint
from .devices import to_host
from .inputs import Examples


def calibrate(checkpoints: Sequence[Checkpoint], examples: Examples) -> list[Checkpoint]:
    """Suit networks of one shape to `examples`. What a trained one computes does not change."""
    output, blank = checkpoints[0].net.output, any(point.blank for point in checkpoints)
    x = scaling.learn_inputs(examples.x, examples.weight) if blank else None
    y = None
    if output in ("linear", "poisson") and (blank or any(map(_has_flat_target, checkpoints))):
        y = scaling.moments(examples.y, examples.weight, "y")
    y_scaler = y.for_targets() if y and output == "linear" else None

    def suit(point: Checkpoint) -> Checkpoint:
        if not point.blank:
            return _widen(point, y) if y and _has_flat_target(point) else point
        point = replace(point, x_scaler=x, y_scaler=y_scaler)
        if y and output == "poisson":  # start near the mean count, which may be millions
            return _edit_last_layer(point, shift=np.log(np.where(y.mean > 0, y.mean, 1)))
        return point

    return [suit(point) for point in checkpoints]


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
