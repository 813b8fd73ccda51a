"""Rows that are watched and not trained on: choosing them, and scoring a network on them."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from ..checkpoint import Checkpoint
from ..devices import to_host
from ..inputs import Examples
from ..model.outputs import QUANTITIES
from .data import Rows
from .splits import stratified
from .weights import predictor


class Validation(NamedTuple):
    """`examples` are for the loss. The score ignores class weights, as `score` does."""

    examples: Examples
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, point: Checkpoint) -> "Validation":
        if not rows.total:
            raise ValueError("class_weight leaves the validation rows without any weight")
        return cls(rows.examples(point, rows.total / rows.count), rows)

    def score(self, point: Checkpoint, engine: str) -> float:
        """Accuracy or R². scikit-learn's own spend longer on checks than a short epoch takes."""
        x, y, engine = self.rows.x, self.rows.y, "sparse" if self.examples.sparse else engine
        predicted = to_host(predictor(point, engine).predict(x)).reshape(y.shape)
        if point.net.output not in QUANTITIES:
            return float(self._mean((predicted == y).all(axis=1)))
        y = y.astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            error, spread = self._mean((y - predicted) ** 2), self._mean((y - self._mean(y)) ** 2)
            return float(np.where(spread > 0, 1 - error / spread, error == 0).mean())

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weight = self.rows.sample_weight
        return values.mean(axis=0) if weight is None else weight @ values / weight.sum()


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
        strata = y[rows] == 1 if output == "sigmoid" and y.shape[1] == 1 else None
        kept, held = train_test_split(rows, random_state=rng, test_size=fraction, stratify=strata)
    if len(held) < 2:
        raise ValueError(
            f"The validation set is too small: it has {len(held)} of {len(rows)} rows. "
            "Raise validation_fraction, or pass X_val and y_val."
        )
    return kept, held
