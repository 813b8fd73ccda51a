"""Bringing a model that xpnet 0.1.0 pickled up to date, so that it predicts what it did."""

import re
from typing import Any

import numpy as np

from .blend import Blend, Member
from .features import Category, Encoder
from .parsing import Reading
from .reading import levels

_CURRENCIES = "$€£¥₹"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?"
_PLAIN = rf"[-+]?([\d.]+(e[-+]?\d+)?|inf|infinity)|true|false|{_CLOCK}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_GAP = r"[\s,./-]+"
_ISO = r"\d{4}-?w?\d\d[-+:.,\dtz ]*"
_DAYS = (
    rf"\d{{4}}{_GAP}\d+({_GAP}\d+)?|\d+{_GAP}\d{{4}}|\d+{_GAP}{_MONTH}{_GAP}\d+"
    rf"|{_MONTH}({_GAP}\d+)?{_GAP}\d{{4}}"
)
_TIME = rf"(,?[\st]+{_CLOCK}\s*(z|utc|gmt|[-+]\d\d:?\d\d)?)?"


def new_settings(model: Any) -> dict[str, Any]:
    """The defaults of the parameters that came later."""
    defaults = type(model)().get_params()
    return {name: defaults[name] for name in ("loss", "quantile") if name in defaults}


def upgrade_fitted(state: dict[str, Any]) -> None:
    """Each network took the first so many inputs, and no held-out rows were recorded."""
    upgrade(state["_encoder"])
    members = [
        Member(np.arange(network.sizes[0]), [network], [part.share / len(part.networks)])
        for part in state.pop("_parts")
        for network in part.networks
    ]
    state["_blend"] = Blend(members)
    del state["feature_kinds_"]


def upgrade(encoder: Encoder) -> None:
    encoder.readings = {place: _reading(*old[:4]) for place, old in encoder.readings.items()}
    encoder.unused = {}
    for category in encoder.features.values():
        if isinstance(category, Category):
            # Only bands are found by meaning: their spelling depended on the rest of the batch.
            bands = [name for name in category.codes if levels.INTERVAL.fullmatch(name)]
            category.meanings = {levels.meaning(name): category.codes[name] for name in bands}
            category.unclear, category.has_numbers = {}, False


def _reading(kind: str, style: str, unit: str, lenient: object) -> Reading:
    """A lenient column took all that it could not read for missing, and its networks learnt that.

    So it must not start to read more, such as "<50", and is held to the forms of that version.
    """
    currency = unit[:1] if unit[:1] in _CURRENCIES else ""
    reading = Reading(kind, style, unit.removeprefix(currency), currency=currency)
    if not lenient:
        return reading
    if kind == "date":
        ordered = rf"|\d+{_GAP}\d+{_GAP}\d+" if style else ""
        return reading._replace(only=f"{_ISO}|({_DAYS}{ordered}){_TIME}")
    digits, before, after = (
        r"\s*[-+]?\d([\d.,'\s]*\d)?\s*",
        re.escape(currency),
        re.escape(reading.unit),
    )
    return reading._replace(
        only=rf"{_PLAIN}|[-+]?({digits}({before}{after})?|{before}{digits}{after})"
    )
