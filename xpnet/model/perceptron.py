"""Rosenblatt's perceptron: one neuron that fires or does not, and learns only from mistakes.

The state holds the weights `w0` as a column and the bias `b0`, as a one-layer network's does.
"""

from .types import Array, Arrays, Batch, Namespace, Result, Scalars


def fire(xp: Namespace, state: Arrays, x: Array) -> Array:
    """1 for each row with `x.w + b > 0`, otherwise 0.

    A sum adds up each row in one order, however many rows there are; a matrix product does not.
    So a row that lies on the boundary falls on the same side in training and in prediction.
    """
    z = xp.sum(x * state["w0"].mT, axis=1, keepdims=True) + state["b0"]
    return xp.astype(z > 0, xp.float64)


def learn(xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch) -> Result:
    """The step for a batch of one row. The total counts mistakes."""
    x, target = (xp.astype(batch.take(data[name]), xp.float64, copy=False) for name in "xy")
    error = target - fire(xp, state, x)
    push = scalars["rate"] * error
    w = state["w0"] + x.mT @ push
    b = state["b0"] + xp.sum(push, axis=0, keepdims=True)
    return Result(xp.sum(xp.abs(error), axis=0, keepdims=True), {"w0": w, "b0": b})


def classify(xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch) -> Result:
    """The step that predicts. The total is zero unless an input is not finite."""
    x = xp.astype(batch.take(data["x"]), xp.float64, copy=False)
    total = xp.sum(xp.sum(x - x, axis=0, keepdims=True), axis=1, keepdims=True)
    return Result(total, output=fire(xp, state, x))
