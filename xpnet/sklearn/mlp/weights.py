"""`coefs_` and `intercepts_`: a checkpoint's weights in raw units, which users may edit."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.examples import read_layers
from ...data.scaling import HostLayers, raw_weights, scaled_weights
from ...devices import CPU, Device, resolve
from ...model.steps import flatten
from ...state.checkpoint import Checkpoint, architecture, create
from ...training.prediction import Predictor, SparsePredictor


class Weights:
    """A checkpoint, and the lists of arrays that were shown to users or assigned by them.

    The checkpoint is the precise one, so a layer is taken from the lists only if it has changed.
    """

    def __init__(
        self,
        checkpoint: Checkpoint | None = None,
        engine: str = "auto",
        device: str | Device = "cpu",
        edited: bool = False,
        shown: dict[str, Any] | None = None,
        agreed: dict[str, list[np.ndarray]] | None = None,
    ) -> None:
        self.checkpoint, self.engine, self.edited = checkpoint, engine, edited
        self.device = device
        """The device last asked for. A pickle may have had to settle for another."""
        self._shown = shown or {}
        self._agreed = agreed or {}
        """A copy of the lists as they last agreed with the checkpoint."""
        self._predictors: dict[tuple[str, bool], Predictor] = {}

    def stored_fields(self) -> dict[str, Any]:
        """The constructor's arguments. The lists are needed only if they hold an edit."""
        fields = {
            name: getattr(self, name) for name in ("checkpoint", "engine", "device", "edited")
        }
        lists = {"shown": self._shown, "agreed": self._agreed}
        return fields | lists if self._has_changed() else fields

    @property
    def exist(self) -> bool:
        return self.checkpoint is not None or bool(self._shown)

    def show(self) -> dict[str, Any]:
        """The lists, by their attributes' names."""
        if self.checkpoint is not None and not self._shown:
            self._agreed = _as_lists(to_raw(self.checkpoint))
            self._shown = {name: [a.copy() for a in kept] for name, kept in self._agreed.items()}
        return self._shown

    def assign(self, name: str, arrays: Any) -> "Weights":
        shown = self.show() | {name: arrays}
        return Weights(self.checkpoint, self.engine, self.device, self.edited, shown, self._agreed)

    def current(self, activation: str, output: str, device: str | Device) -> Checkpoint:
        """The checkpoint, with all edits to the lists and to these settings."""
        if self._shown and self._has_changed():
            self._take_edits(activation, output)
        point = self.checkpoint
        assert point is not None
        if (point.net.activation, point.net.output) != (activation, output):
            point = replace(point, net=architecture(point.net.sizes, activation, output))
        if device != self.device:
            point = point.to(resolve(device))
        if point is not self.checkpoint:
            self.checkpoint, self._predictors, self.device = point, {}, device
        return point

    def predictor(self, engine: str, logits: bool = False) -> Predictor:
        """A predictor for the last `current` checkpoint. `engine` may also be "sparse".

        With `logits` it stops short of a classifier's sigmoid or softmax.
        """
        point, predictors, key = self.checkpoint, self._predictors, (engine, logits)
        assert point is not None
        if key not in predictors:
            if logits:
                net = architecture(point.net.sizes, point.net.activation, "linear")
                point = replace(point, net=net)
            sparse = engine == "sparse"
            predictors[key] = SparsePredictor(point) if sparse else Predictor(point, engine)
        return predictors[key]

    def _has_changed(self) -> bool:
        return any(
            len(arrays) != len(agreed := self._agreed.get(name, ()))
            or not all(map(np.array_equal, arrays, agreed))
            for name, arrays in self._shown.items()
        )

    def _take_edits(self, activation: str, output: str) -> None:
        coefs, intercepts = (self._shown.get(name, ()) for name in ("coefs_", "intercepts_"))
        if len(coefs) != len(intercepts):
            raise ValueError(f"coefs_ has {len(coefs)} layers, but intercepts_ {len(intercepts)}")
        layers = read_layers(list(zip(coefs, intercepts, strict=True)))
        net = architecture([len(layers[0][0]), *(b.size for _, b in layers)], activation, output)
        if (point := self.checkpoint) is None:
            point = create(net, layers[0][0].dtype, CPU, 0, layers)
        elif (net.sizes[0], net.sizes[-1]) != (ends := (point.net.sizes[0], point.net.sizes[-1])):
            raise ValueError(f"coefs_ must have {ends[0]} inputs and {ends[1]} outputs")
        elif net.sizes != point.net.sizes:
            point = restart(replace(point, net=net), from_raw(point, layers))
        else:
            kept = zip(self._agreed["coefs_"], self._agreed["intercepts_"], strict=True)
            precise, scaled = point.host_layers(), list(from_raw(point, layers))
            for depth, ((W, b), (old_W, old_b)) in enumerate(zip(layers, kept, strict=True)):
                if np.array_equal(W, old_W) and np.array_equal(b[0], old_b):
                    scaled[depth] = precise[depth]
            point = with_layers(point, scaled)
        self.checkpoint, self._predictors, self.edited = point, {}, True
        self._agreed = _as_lists([(W.copy(), b.copy()) for W, b in layers])


def to_raw(point: Checkpoint) -> HostLayers:
    """The layers with the scaling folded in."""
    return raw_weights(point.host_layers(), point.x_scaler, point.logit_scaler)


def from_raw(point: Checkpoint, layers: HostLayers) -> HostLayers:
    """The inverse of `to_raw`, for any layers."""
    return scaled_weights(layers, point.x_scaler, point.logit_scaler)


def with_layers(point: Checkpoint, layers: HostLayers) -> Checkpoint:
    """`point` with other scaled layers, from which its optimiser goes on."""
    arrays = (np.array(array, point.dtype, order="C") for array in flatten(layers))
    state = dict(zip(point.net.names, map(point.device.asarray, arrays), strict=True))
    return replace(point, state={**point.state, **state})


def restart(point: Checkpoint, layers: HostLayers) -> Checkpoint:
    """`with_layers` for other sizes or another dtype, which need a new optimiser."""
    return with_layers(replace(point, state={}, optimizer=None, steps=0), layers)


def _as_lists(layers: HostLayers) -> dict[str, list[np.ndarray]]:
    return {"coefs_": [W for W, _ in layers], "intercepts_": [b[0] for _, b in layers]}
