"""Rows that are watched and not trained on: choosing them, and scoring a network on them."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from ...data.examples import Examples
from ...data.scaling import moments
from ...data.splits import stratified
from ...engines.jobs import Feed, Sweep
from ...model.scores import Errors
from ...state.checkpoint import Checkpoint
from .data import Rows


class Validation(NamedTuple):
    """`examples` are for the loss, and the rest for the score, which ignores class weights.

    An engine computes the score, since scikit-learn's metrics would take longer than a short epoch.
    """

    examples: Examples
    sweep: Sweep
    feed: Feed
    weight: float
    """The sum of the rows' sample weights."""
    best: float
    """The score if there is no error: 1, or less since a constant target's R² counts as zero."""

    @classmethod
    def of(cls, rows: Rows, checkpoint: Checkpoint) -> "Validation":
        if not rows.total:
            raise ValueError("class_weight leaves the validation rows without any weight")
        examples = rows.examples(checkpoint, rows.total / rows.size)
        weight = np.ones(rows.size) if rows.sample_weight is None else rows.sample_weight
        extra, best = {"error.weight": weight[:, None]}, 1.0
        if checkpoint.net.loss.is_quantity:
            variance = moments(rows.y, weight[:, None], "y_val").deviation ** 2
            extra["error.gain"] = 1 / np.where(variance > 0, variance * variance.size, np.inf)
            best = float(np.mean(variance > 0))
        extra = {name: checkpoint.device.asarray(array) for name, array in extra.items()}
        feed = examples._replace(weight=None).feed(checkpoint.scaling() | extra)
        return cls(examples, Sweep(Errors(checkpoint.net)), feed, float(weight.sum()), best)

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

    The split is scikit-learn's own, except for three or more classes, which that does not stratify.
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
