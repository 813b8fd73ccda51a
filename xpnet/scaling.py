"""Column scaling: learning it, and folding it into weights so that users see raw units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .devices import Device, device_of, to_host
from .model.types import Array

HostLayers = list[tuple[np.ndarray, np.ndarray]]

CHUNK = 2**16
"""Elements handled at once on the host, few enough to stay in cache."""


class Scaler(NamedTuple):
    """`scaled = (raw - centre) / scale`. Both are float64 host arrays of shape (1, columns)."""

    centre: np.ndarray
    scale: np.ndarray

    def data(self, name: str, device: Device) -> dict[str, Array]:
        """The arrays through which the model scales its data `name`."""
        arrays = {f"{name}.centre": self.centre, f"{name}.gain": 1 / self.scale}
        return {key: device.asarray(array) for key, array in arrays.items()}


def learn_inputs(x: Array, weight: Array | None) -> Scaler:
    """Standardise inputs. A column that varies only by rounding is scaled by its size instead."""
    mean, deviation = moments(x, weight, "X")
    rounding = 2e-7 if x.dtype == device_of(x).xp.float32 else 1e-10
    constant = deviation <= rounding * np.abs(mean)
    return Scaler(mean, np.where(constant, np.maximum(np.abs(mean), 1), deviation))


def learn_targets(y: Array, weight: Array | None) -> Scaler:
    """Standardise targets. A constant one gets a tiny scale, so it is predicted from the start."""
    mean, deviation = moments(y, weight, "y")
    floor = np.where(mean == 0, 1e-10, 1e-10 * np.abs(mean))
    return Scaler(mean, np.where(deviation > 1e-14 * np.abs(mean), deviation, floor))


def moments(array: Array, weight: Array | None, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation. `weight` is a column, or None for equal ones."""
    device = device_of(array)
    xp, origin = device.xp, 0.0
    with device.active(), np.errstate(all="ignore"):
        total = array.shape[0] if weight is None else xp.sum(weight, dtype=xp.float64)
        for _ in range(2):  # about zero, then about the mean, where the squares lose no digits
            first = second = 0.0
            for rows, share in _chunks(device, array, weight):
                offset = xp.astype(rows, xp.float64, copy=False) - origin
                first = first + share @ offset
                second = second + share @ (offset * offset)
            shift = first / total
            origin, variance = origin + shift, second / total - shift * shift
    mean, deviation = to_host(origin), np.sqrt(np.maximum(to_host(variance), 0))
    if not np.isfinite(deviation).all():
        column = np.flatnonzero(~np.isfinite(deviation))[0]
        raise ValueError(f"column {column} of {name} is too large to standardise (beyond 1e150)")
    return mean, deviation


def _chunks(device: Device, array: Array, weight: Array | None) -> Iterator[tuple[Array, Array]]:
    """Blocks of rows, each with its weights as a float64 row."""
    xp, (rows, columns) = device.xp, array.shape
    size = min(rows, max(1, CHUNK * (64 if device.kind == "cuda" else 1) // columns))
    ones = xp.ones((size, 1), dtype=xp.float64, device=array.device)
    for start in range(0, rows, size):
        stop = min(start + size, rows)
        share = ones[: stop - start, ...] if weight is None else weight[start:stop, ...]
        yield array[start:stop, ...], xp.astype(share, xp.float64, copy=False).mT


def raw_weights(layers: HostLayers, x: Scaler | None, y: Scaler | None) -> HostLayers:
    """Layers that compute from and to raw units what `layers` compute between scaled ones."""
    if x is None and y is None:
        return layers
    layers = [(W.astype(np.float64), b.astype(np.float64)) for W, b in layers]
    if x is not None:
        W, b = layers[0]
        layers[0] = W / x.scale.T, b - (x.centre / x.scale) @ W
    if y is not None:
        W, b = layers[-1]
        layers[-1] = W * y.scale, b * y.scale + y.centre
    return layers


def raw_gradients(gradients: HostLayers, x: Scaler | None, y: Scaler | None) -> HostLayers:
    """Turn derivatives by the scaled layers into derivatives by `raw_weights`."""
    if x is None and y is None:
        return gradients
    gradients = [(dW.astype(np.float64), db.astype(np.float64)) for dW, db in gradients]
    if x is not None:
        dW, db = gradients[0]
        gradients[0] = dW * x.scale.T + x.centre.T * db, db
    if y is not None:
        dW, db = gradients[-1]
        gradients[-1] = dW / y.scale, db / y.scale
    return gradients
