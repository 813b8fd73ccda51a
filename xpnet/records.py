"""A checkpoint as plain data: the one versioned form that files, pickles and copies go through."""

import dataclasses
import importlib
import itertools
from typing import Any, NamedTuple, get_args

import numpy as np

from .checkpoint import DTYPES, Checkpoint, architecture
from .devices import CPU, Device, resolve, to_host
from .errors import DeviceError, check_choice, check_count, check_flag
from .model.steps import Architecture
from .optimizers import Optimizer
from .scaling import Scaler
from .schedules import Schedule

VERSION = 1

_SETTINGS = {cls.__name__: cls for cls in (Architecture, *get_args(Optimizer), *get_args(Schedule))}
"""The only classes that a record can name."""
_SCALERS = ("x_scaler", "y_scaler")


class Record(NamedTuple):
    version: int
    description: dict[str, Any]
    """Only what JSON can hold."""
    arrays: dict[str, np.ndarray]


def to_record(checkpoint: Checkpoint) -> Record:
    """Describe `checkpoint` without its device. The arrays may share its memory."""
    fields = _fields(checkpoint)
    del fields["device"]
    arrays = {name: to_host(array) for name, array in fields.pop("state").items()}
    for name in _SCALERS:
        if scaler := fields.pop(name):
            arrays |= {f"{name}.{part}": array for part, array in scaler._asdict().items()}
    description = {name: _encode(value) for name, value in fields.items()}
    return Record(VERSION, description, {k: np.ascontiguousarray(a) for k, a in arrays.items()})


def from_record(record: Record) -> Checkpoint:
    """Rebuild a checkpoint on the CPU. Generated code trusts its shapes, so all are checked."""
    check_version(record.version)
    try:
        fields = {name: _decode(value) for name, value in record.description.items()}
        point = Checkpoint(device=CPU, state={}, **fields)
        _check_description(point)
    except (TypeError, AttributeError) as error:
        raise ValueError(f"its description is not valid ({error})") from error

    left = dict(record.arrays)
    scalers: dict[str, Any] = {}
    for name, width in zip(_SCALERS, (point.net.sizes[0], point.net.sizes[-1]), strict=True):
        if f"{name}.scale" in left:
            parts = (_take(left, f"{name}.{p}", (1, width), "float64") for p in Scaler._fields)
            scalers[name] = Scaler(*parts)
            if (scalers[name].scale <= 0).any():
                raise ValueError(f"its array {name}.scale is not positive")
    state = {name: _take(left, name, shape, point.dtype) for name, shape in _shapes(point).items()}
    if left:
        raise ValueError(f"it has an array that the network does not need, {min(left)[:40]!r}")
    return dataclasses.replace(point, state=state, **scalers)


def check_version(version: int) -> None:
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this xpnet reads up to {VERSION}. "
            "Install a newer xpnet."
        )


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _encode(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value.item() if isinstance(value, np.generic) else value
    if type(value) not in _SETTINGS.values():
        raise TypeError(f"only xpnet's own optimizers and schedules can be saved, not {value!r}")
    return {"type": type(value).__name__} | {k: _encode(v) for k, v in _fields(value).items()}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item) for item in value)
    if not isinstance(value, dict):
        return value
    cls = _SETTINGS[check_choice("each type", value.get("type"), _SETTINGS)]
    return cls(**{name: _decode(item) for name, item in value.items() if name != "type"})


def _check_description(point: Checkpoint) -> None:
    """Optimisers and schedules check themselves; this is the rest."""
    sizes = point.net.sizes
    if architecture(sizes, point.net.activation, point.net.output).output != point.net.output:
        raise TypeError("the output is missing")
    check_choice("dtype", point.dtype, DTYPES)
    check_flag("blank", point.blank)
    for name, bits in {"seed": 32, "epochs": 53, "schedule_epochs": 53, "steps": 53}.items():
        if check_count(name, getattr(point, name), least=0) >> bits:
            raise ValueError(f"{name} must be below 2**{bits}")
    if not isinstance(point.optimizer, Optimizer | None):
        raise TypeError("the optimizer is not one")
    for columns, width in ((point.x_columns, sizes[0]), (point.y_columns, sizes[-1])):
        if columns is not None and not (
            isinstance(columns, tuple) and len(columns) == width and {*map(type, columns)} == {str}
        ):
            raise TypeError(f"there are not {width} column names")


def _shapes(point: Checkpoint) -> dict[str, tuple[int, int]]:
    """The state's arrays, in their order."""
    pairs = itertools.pairwise(point.net.sizes)
    shapes = [shape for fan_in, fan_out in pairs for shape in ((fan_in, fan_out), (1, fan_out))]
    prefixes = ["", *(f"{slot}." for slot in (point.optimizer.slots if point.optimizer else ()))]
    named = list(zip(point.net.names, shapes, strict=True))
    return {prefix + name: shape for prefix in prefixes for name, shape in named}


def _take(arrays: dict[str, np.ndarray], name: str, shape: tuple, dtype: str) -> np.ndarray:
    if name not in arrays:
        raise ValueError(f"its array {name} is missing")
    array = arrays.pop(name)
    if (array.shape, array.dtype.name) != (shape, dtype):
        raise ValueError(
            f"its array {name} should be {dtype} of shape {shape}, "
            f"but is {array.dtype} of shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"its array {name} is not finite")
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def reduce(checkpoint: Checkpoint) -> tuple:
    """What `pickle` and `copy` need in order to rebuild `checkpoint`."""
    device = checkpoint.device
    where = str(device) if device.kind in ("cpu", "cuda") else (device.xp.__name__, device.device)
    return restore, (*to_record(checkpoint), where)


def restore(version: int, description: dict, arrays: dict, where: str | tuple) -> Checkpoint:
    """Unpickle a checkpoint: on its device if that is here, or else on the best one that is.

    Pickles refer to this function by name, so it can neither move nor change its parameters.
    """
    try:
        checkpoint = from_record(Record(version, description, arrays))
    except ValueError as error:
        raise ValueError(f"cannot unpickle this network: {error}") from error
    if not isinstance(where, str):
        return checkpoint.to(Device(importlib.import_module(where[0]), where[1]))
    try:
        device = resolve(where)
    except DeviceError:
        device = resolve("auto")
    return checkpoint.to(device)
