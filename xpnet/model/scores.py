"""The errors from which accuracy and R² follow, as a step that an engine runs after an epoch."""

import math
from dataclasses import dataclass

from .architecture import Architecture
from .steps import Predict
from .types import Array, Arrays, Batch, Namespace, Result, Scalars


@dataclass(frozen=True)
class Errors:
    """The total counts the wrong rows, or for quantities adds up squared errors.

    The data's `error.weight` weighs the rows, and its `error.gain` the columns of quantities.
    """

    net: Architecture

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        output: Array = Predict(self.net)(xp, state, data, scalars, batch).output
        y = xp.astype(batch.take(data["y"]), output.dtype)
        if self.net.loss.is_quantity:
            gap = xp.astype(output - y, xp.float64)
            errors = xp.sum(gap * gap * data["error.gain"], axis=1, keepdims=True)
        elif self.net.loss.takes == "classes":
            errors = xp.abs(_first_largest(xp, output) - y) > 0
        else:
            errors = xp.max(xp.abs(xp.astype(output > 0.5, y.dtype) - y), axis=1, keepdims=True)
        errors = xp.astype(errors, xp.float64) * batch.take(data["error.weight"])
        return Result(xp.sum(errors, axis=0, keepdims=True))


def _first_largest(xp: Namespace, output: Array) -> Array:
    """Each row's `argmax`, as a column of floats: the least column number among its largest."""
    columns = xp.arange(output.shape[1], dtype=output.dtype, device=output.device)
    is_largest = output == xp.max(output, axis=1, keepdims=True)
    return -xp.max(xp.where(is_largest, -columns, -math.inf), axis=1, keepdims=True)
