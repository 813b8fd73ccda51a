"""Layers, losses, optimisers and schedules as what JSON can hold, and back.

A description runs no code. It can name only xpnet's own classes; anything else is noted by a name,
under which whoever reads the description must supply it.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import optimizers, schedules
from ..custom import landmarks
from ..errors import check_choice, name_of
from ..model import activations, gates, layers, losses
from ..model.activations import Activation

CUSTOM = "custom"

_CLASSES = {
    cls.__name__: cls
    for module in (layers, activations, gates, losses, optimizers, schedules)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and dataclasses.is_dataclass(cls) and not name.startswith("_")
    if cls.__module__.startswith(module.__name__) and cls is not losses.Loss
}
"""The settings that those modules define, so a new layer or loss needs no entry here."""


class Describer:
    """Describes values, and keeps the user's own among them in `custom`, by name."""

    def __init__(self) -> None:
        self.custom: dict[str, Any] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, Activation) and value.is_custom:
            return self._note(value, value.name) | {"values": landmarks(value)}
        if type(value) in _CLASSES.values():
            names = (field.name for field in dataclasses.fields(value) if field.init)
            fields = {name: self.describe(getattr(value, name)) for name in names}
            return {"type": type(value).__name__} | fields
        if isinstance(value, losses.Loss):
            return self._note(value, value.name)
        return self._note(value, name_of(value, "schedule"))

    def _note(self, value: Any, stem: str) -> dict[str, Any]:
        """Different things of one name are numbered: "activation", "activation 2", ..."""
        name, number = stem, 1
        while self.custom.setdefault(name, value) != value:
            number += 1
            name = f"{stem} {number}"
        return {"type": CUSTOM, "name": name}


def rebuild(description: Any, custom: Mapping[str, Any]) -> Any:
    """The values that were described. A dictionary without a "type" stays a dictionary."""
    if missing := [name for name in dict.fromkeys(_noted(description)) if name not in custom]:
        entries = ", ".join(f"{name!r}: ..." for name in missing)
        raise ValueError(
            "it has an activation, loss or schedule of your own, and a file holds no code. Supply "
            f"what it was saved with, as in load(path, custom={{{entries}}})"
        )
    return _rebuild(description, custom)


def _noted(description: Any) -> Iterator[str]:
    """The names of the user's own things."""
    if isinstance(description, dict) and description.get("type") == CUSTOM:
        yield description["name"]
    elif isinstance(description, dict | list):
        for item in description.values() if isinstance(description, dict) else description:
            yield from _noted(item)


def _rebuild(description: Any, custom: Mapping[str, Any]) -> Any:
    if isinstance(description, list):
        return tuple(_rebuild(item, custom) for item in description)
    if not isinstance(description, dict):
        return description
    if description.get("type") == CUSTOM:
        return _supplied(description, custom[description["name"]])
    fields = {name: _rebuild(item, custom) for name, item in description.items()}
    if "type" not in fields:
        return fields
    return _CLASSES[check_choice("each type", fields.pop("type"), _CLASSES)](**fields)


def _supplied(note: dict[str, Any], given: Any) -> Any:
    """With another activation than its own, a network would quietly predict something else."""
    if "values" not in note:
        if isinstance(given, str | None):
            raise ValueError(f"custom[{note['name']!r}] cannot be {given!r}")
    elif not isinstance(given, Activation):
        raise ValueError(f"custom[{note['name']!r}] must be a layers.Activation, not {given!r}")
    elif not np.allclose(landmarks(given), note["values"], rtol=1e-6, atol=1e-9):
        raise ValueError(
            f"custom[{note['name']!r}] does not compute what the saved activation computed"
        )
    return given
