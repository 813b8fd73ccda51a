"""From the attributes that an estimator of xpnet 0.1.0 pickled, to those of today."""

from typing import Any

import numpy as np

from ..data.scaling import Moments, Scaler
from ..data.survey import Columns
from ..sklearn.mlp.descent import Course
from ..sklearn.mlp.draws import Shuffles
from ..sklearn.mlp.tally import Tally
from ..sklearn.mlp.weights import Weights
from ..sklearn.tabular.blending import Blend, Member
from ..sklearn.tabular.encoder import Category, Encoder, Number
from ..sklearn.tabular.estimators import TabularRegressor
from ..sklearn.tabular.reading import levels
from . import stand_ins
from .readings import upgrade_reading


def upgrade(model: Any, old: dict[str, Any]) -> dict[str, Any]:
    """The attributes with which `model` predicts what it did, and trains on."""
    attributes = {name: value for name, value in old.items() if name != "_state_version"}
    for name in attributes.keys() & _UPGRADES.keys():
        if attributes[name] is not None:
            attributes[name] = _UPGRADES[name](attributes[name])
    if "_parts" in attributes:
        attributes["_blend"] = _blend(attributes.pop("_parts"))
        del attributes["feature_kinds_"]
    if isinstance(model, TabularRegressor):
        attributes |= {"loss": "squared_error", "quantile": None}
    return attributes


def _weights(old: stand_ins.Weights) -> Weights:
    return Weights(old.checkpoint, old.engine, old._device, old.edited, old._shown, old._agreed)


def _shuffles(old: stand_ins.Shuffles) -> Shuffles:
    return Shuffles(old._rng, old._origin, old._rows, old._drawn, old._order)


def _tally(old: stand_ins.Tally) -> Tally:
    columns = None
    if old.columns:
        x, nonzero, y = old.columns
        columns = Columns(x=Moments(*x), nonzero=nonzero, y=y and Moments(*y))
    return Tally(
        rows=old.rows, weight=old.weight, columns=columns, settled=old.settled, edited=old.edited
    )


def _blend(parts: list[stand_ins.Part]) -> Blend:
    """Each network took the first so many inputs, and no held-out rows were recorded."""
    members = [
        Member(np.arange(network.sizes[0]), [network], [part.share / len(part.networks)])
        for part in parts
        for network in part.networks
    ]
    return Blend(members)


def _encoder(old: stand_ins.Encoder) -> Encoder:
    encoder = Encoder()
    encoder.readings = {place: upgrade_reading(*each[:4]) for place, each in old.readings.items()}
    encoder.features = {
        key: _category(feature)
        if isinstance(feature, stand_ins.Category)
        else Number(**vars(feature))
        for key, feature in old.features.items()
    }
    return encoder


def _category(old: stand_ins.Category) -> Category:
    """Only bands are found by meaning, since their spelling depended on the rest of the batch."""
    bands = [name for name in old.codes if levels.INTERVAL.fullmatch(name)]
    meanings = {levels.meaning(name): old.codes[name] for name in bands}
    return Category(old.codes, old.shares, old.means, meanings)


_UPGRADES: dict[str, Any] = {
    "_course": lambda old: Course(**vars(old)),
    "_encoder": _encoder,
    "_scaler": lambda old: Scaler(*old),
    "_shuffles": _shuffles,
    "_tally": _tally,
    "_weights": _weights,
}
