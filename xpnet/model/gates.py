"""Training with a gate on each input: a learnt factor that can stress the input or shut it out.

The state also holds `gate`, a column with a row for each input. The first layer's weights are
`gate * w0`, so multiplying the two gives an ordinary network again.
"""

from dataclasses import dataclass

from .steps import Train
from .types import Array, Arrays, Batch, Namespace, Scalars


@dataclass(frozen=True)
class GatedTrain(Train):
    """One optimiser step, in which each parameter has its own rate and decay.

    For `w0` those are the scalars `pace.w0`, a factor on `rate`, and `shrink.w0`. After its update
    a gate falls by `toll` times its rate, down to zero. Adam moves a parameter by about its rate at
    most, so a gate stays open only while its gradient keeps pointing the same way.
    """

    def differentiate(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> tuple[Array, dict[str, Array]]:
        loss, gradients = super().differentiate(xp, ungated(state), data, scalars, batch)
        dW = gradients["w0"]
        by_gate = xp.sum(dW * state["w0"], axis=1, keepdims=True)
        return loss, gradients | {"w0": dW * state["gate"], "gate": by_gate}

    def update(
        self, xp: Namespace, state: Arrays, name: str, g: Array, scalars: Scalars, t: int
    ) -> dict[str, Array]:
        rate = scalars["rate"] * scalars[f"pace.{name}"]
        own = {**scalars, "rate": rate, "shrink": scalars[f"shrink.{name}"]}
        new = super().update(xp, state, name, g, own, t)
        if name == "gate":
            new[name] = xp.maximum(new[name] - rate * scalars["toll"], 0.0)
        return new


def ungated(state: Arrays) -> Arrays:
    """The state with the gates multiplied into the first layer."""
    return {**state, "w0": state["gate"] * state["w0"]}
