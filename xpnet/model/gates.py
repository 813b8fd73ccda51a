"""A gate on each input: a learnt factor that can stress the input or shut it out."""

from dataclasses import dataclass
from typing import Any

from .initialisers import Constant
from .layers import Dense, Noise, Parameter
from .steps import Train
from .types import Array, Arrays, Batch, Namespace, Scalars


@dataclass(frozen=True)
class Gated(Dense):
    """A `Dense` whose weights are `gate * w`, where `gate` has a row for each input.

    That equals gating the inputs, but spares a first layer the product that finds `dx`.
    """

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return super().parameters(inputs) | {"gate": Parameter((inputs, 1), Constant(1))}

    def forward(self, xp: Namespace, p: Arrays, x: Array, noise: Noise | None) -> tuple[Array, Any]:
        return super().forward(xp, self.merged(p), x, noise)

    def backward(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Array:
        return super().backward(xp, self.merged(p), x, dy)

    def gradients(self, xp: Namespace, p: Arrays, x: Array, dy: Array) -> Arrays:
        by_merged = super().gradients(xp, p, x, dy)
        return {**by_merged, **_split(xp, by_merged["w"], p["w"], p["gate"], "w")}

    def merged(self, p: Arrays) -> Arrays:
        """The parameters of the `Dense` that computes the same."""
        return {key: p[key] for key in p if key != "gate"} | {"w": p["gate"] * p["w"]}


def _split(xp: Namespace, dW: Array, w: Array, gate: Array, name: str) -> dict[str, Array]:
    """From the derivative by `gate * w` to those by the two."""
    return {"gate": xp.sum(dW * w, axis=1, keepdims=True), name: dW * gate}


@dataclass(frozen=True)
class GatedTrain(Train):
    """`Train` for plain layers whose state also holds `gate`, which pays the scalar `toll`."""

    def differentiate(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> tuple[Array, dict[str, Array]]:
        loss, gradients = super().differentiate(xp, ungated(state), data, scalars, batch)
        return loss, gradients | _split(xp, gradients["w0"], state["w0"], state["gate"], "w0")

    def update(
        self, xp: Namespace, state: Arrays, name: str, g: Array, scalars: Scalars, t: int
    ) -> dict[str, Array]:
        if name != "gate":
            scalars = {key: value for key, value in scalars.items() if key != "toll"}
        return super().update(xp, state, name, g, scalars, t)


def ungated(state: Arrays) -> Arrays:
    """The state with the gates multiplied into the first layer."""
    return {**state, "w0": state["gate"] * state["w0"]}
