"""Rows that are watched and not trained on: choosing them, and scoring a network on them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from ...data.examples import Examples
from ...data.scaling import moments
from ...engines.jobs import Feed, Sweep
from ...model.outputs import QUANTITIES
from ...model.steps import Architecture, Predict
from ...model.types import Array, Arrays, Batch, Namespace, Result, Scalars
from ...state.checkpoint import Checkpoint
from ..splits import stratified
from .data import Rows


@dataclass(frozen=True)
class Errors:
    """A step whose total counts wrong rows, or adds up squared errors times `error.gain`.

    An engine runs it after each epoch, where scikit-learn's metrics would outlast a short one.
    """

    net: Architecture

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        output: Array = Predict(self.net)(xp, state, data, scalars, batch).output
        y = xp.astype(batch.take(data["y"]), output.dtype)
        if self.net.output in QUANTITIES:
            gap = xp.astype(output - y, xp.float64)
            errors = xp.sum(gap * gap * data["error.gain"], axis=1, keepdims=True)
        elif self.net.output == "softmax":
            codes = xp.arange(self.net.sizes[-1], dtype=y.dtype, device=y.device)
            best = output == xp.max(output, axis=1, keepdims=True)
            first = -xp.max(xp.where(best, -codes, -np.inf), axis=1, keepdims=True)
            errors = xp.abs(first - y) > 0
        else:
            errors = xp.max(xp.abs(xp.astype(output > 0.5, y.dtype) - y), axis=1, keepdims=True)
        errors = xp.astype(errors, xp.float64) * batch.take(data["error.weight"])
        return Result(xp.sum(errors, axis=0, keepdims=True))


class Validation(NamedTuple):
    """`examples` are for the loss, and the rest for the score, which ignores class weights."""

    examples: Examples
    sweep: Sweep
    feed: Feed
    weight: float
    """That of all rows."""
    best: float
    """The score without errors. A constant target's R² counts as zero."""

    @classmethod
    def of(cls, rows: Rows, point: Checkpoint) -> "Validation":
        if not rows.total:
            raise ValueError("class_weight leaves the validation rows without any weight")
        examples = rows.examples(point, rows.total / rows.size)
        weight = np.ones(rows.size) if rows.sample_weight is None else rows.sample_weight
        extra, best = {"error.weight": weight[:, None]}, 1.0
        if point.net.output in QUANTITIES:
            variance = moments(rows.y, weight[:, None], "y_val").deviation ** 2
            extra["error.gain"] = 1 / np.where(variance > 0, variance * variance.size, np.inf)
            best = float(np.mean(variance > 0))
        extra = {name: point.device.asarray(array) for name, array in extra.items()}
        feed = examples._replace(weight=None).feed(point.scaling() | extra)
        return cls(examples, Sweep(Errors(point.net)), feed, float(weight.sum()), best)

    def score(self, total: float) -> float:
        """Accuracy or R², from the total of `sweep`."""
        return float(self.best * self.weight - total) / self.weight


def hold_out(
    output: str,
    y: np.ndarray,
    weight: np.ndarray | None,
    fraction: float,
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to train on and to validate on. Rows without weight are in neither.

    But for three or more classes, which scikit-learn does not stratify, the split is its own.
    """
    rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
    if output == "softmax":
        kept, held = (rows[part] for part in stratified(y[rows, 0], fraction, rng))
    else:
        binary = output == "sigmoid" and y.shape[1] == 1
        strata = np.where(y[rows, 0], "True", "False") if binary else None
        kept, held = train_test_split(rows, random_state=rng, test_size=fraction, stratify=strata)
    if len(held) < 2:
        raise ValueError(
            f"The validation set is too small: it has {len(held)} of {len(rows)} rows. "
            "Raise validation_fraction, or pass X_val and y_val."
        )
    return kept, held
