"""Checks on users' own mathematics: that it compiles, and that a slope is the derivative."""

import functools
from collections.abc import Callable

import numpy as np

from .engines.jobs import Feed, Job, Sweep, signature
from .model.activations import Activation
from .model.losses import Loss
from .model.types import Array, Arrays, Batch, Namespace, Result, Scalars, total

ROWS = 64
"""The rows of each sample on which a slope is checked."""
STEP = 1e-6
"""How far a finite difference goes to each side, for values of about 1."""
TOLERANCE = 1e-4
"""How far a slope may be from a finite difference, as a share of the two."""
LANDMARKS = np.array([[-30, -7, -2.5, -0.9, -0.2, 0.1, 0.6, 1.7, 4, 9, 40]])
"""Where a file notes an activation's values, by which it can tell another one from it."""


@functools.lru_cache
def check_activation(activation: Activation) -> None:
    """Raise unless the functions compile, keep the shape, and agree with each other."""
    value, slope = activation.curve
    what = f"the activation {activation.name!r}"
    rng = np.random.default_rng(0)
    z = rng.normal(size=(ROWS, 3)) * rng.choice([0.3, 1, 5], (ROWS, 1))

    def both(xp: Namespace, z: Array, y: Array) -> Array:
        a = value(xp, z)
        return a + slope(xp, z, a)

    _check_traceable(what, both, z.shape[1])
    with np.errstate(all="ignore"):
        if np.shape(a := value(np, _read_only(z))) != z.shape:
            raise ValueError(f"the value of {what} must have the shape of z")
        _check_slope(what, lambda z: value(np, z), slope(np, z, _read_only(a)), z, by_row=False)


def landmarks(activation: Activation) -> list[float]:
    """The activation's values at `LANDMARKS`, as finite numbers."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(activation.curve.value(np, LANDMARKS.copy()))[0].tolist()


def check_loss(loss: Loss, outputs: int) -> None:
    """Raise unless the functions compile, and give a row for each row."""
    value, slope = loss.functions
    what = f"the loss {loss.name!r}"
    _check_traceable(what, lambda xp, z, y: value(xp, z, y) + slope(xp, z, y), outputs)
    sample = _read_only(np.full((outputs + 1, outputs), 0.5))
    with np.errstate(all="ignore"):
        if np.shape(value(np, sample, sample)) not in (sample.shape, (len(sample), 1)):
            raise ValueError(
                f"the value of {what} must have a row for each row of z, and one column or all. "
                "Leave the mean over the rows to xpnet, and sum with keepdims=True."
            )


def check_loss_slope(loss: Loss, targets: np.ndarray) -> None:
    """Raise unless the slope is the derivative at real `targets`, the only ones it must suit."""
    value, slope = loss.functions
    rng = np.random.default_rng(0)
    y = _read_only(np.resize(targets, (2 * ROWS, targets.shape[1])).astype(np.float64))
    z = rng.normal(size=y.shape) * rng.choice([0.3, 1, 5], (len(y), 1))
    z[:ROWS] += y[:ROWS]  # half near the targets, as late in training, and half near zero
    with np.errstate(all="ignore"):
        claimed = slope(np, _read_only(z), y)
        _check_slope(f"the loss {loss.name!r}", lambda z: value(np, z, y), claimed, z, by_row=True)


def _check_traceable(what: str, function: Callable[..., Array], columns: int) -> None:
    from .engines.tracing import trace

    def step(xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch) -> Result:
        return Result(total(xp, function(xp, batch.take(data["z"]), batch.take(data["y"]))))

    row = np.zeros((1, columns))
    try:
        trace(Sweep(step), signature(Job({}, (Feed(1, {"z": row, "y": row}),))), 0)
    except (NotImplementedError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise ValueError(f"{what} cannot be compiled: {error}") from error


def _check_slope(
    what: str, value: Callable[[Array], Array], slope: Array, z: np.ndarray, by_row: bool
) -> None:
    """Move all of `z` a little, and compare how `value` changes with what `slope` foretells.

    With `by_row` the changes in a row are added up, since a loss may mix a row's columns.
    """
    sizes = np.random.default_rng(1).uniform(0.5, 1.5, z.shape)
    nudge = sizes * np.maximum(STEP, 1000 * np.spacing(np.abs(z)))
    above, below = value(z + nudge), value(z - nudge)
    moved = (z + nudge) - (z - nudge)
    parts = [above - below, slope * moved, np.abs(slope * moved), np.abs(above), moved]
    if by_row:
        parts = [np.sum(part, axis=1, keepdims=True) for part in parts]
    found, foretold, size, level, moved = parts
    rounding = 100 * np.finfo(np.float64).eps * (1 + level)
    agrees = np.abs(found - foretold) <= TOLERANCE * (size + np.abs(found)) + rounding
    defined = np.isfinite(found)
    if not defined.any():
        raise ValueError(f"the value of {what} is not finite at any z that was tried")
    if (wrong := np.argwhere(defined & ~(agrees & np.isfinite(foretold)))).size:
        at = tuple(wrong[0])
        point = z[at[0]] if by_row else z[at]
        raise ValueError(
            f"the slope of {what} is not the derivative of its value: at z = "
            f"{np.array2string(point, precision=4, threshold=6)} it gives "
            f"{foretold[at] / moved[at]:.6g}, but the value changes by {found[at] / moved[at]:.6g} "
            "for each unit of z"
        )


def _read_only(array: np.ndarray) -> np.ndarray:
    """A function that changed its argument in place would spoil the backward pass."""
    array.flags.writeable = False
    return array
