"""What the estimators hand to a solver, and what they get back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...data.examples import Examples
from ...devices import to_host
from ...errors import DivergenceError
from ...model.outputs import QUANTITIES
from ...state.checkpoint import Checkpoint
from ...training import prediction
from .validation import Validation

EXPLOSION = 1e6
"""How many times its starting value a loss may end at, before that counts as divergence."""


class Problem(NamedTuple):
    """One call's work."""

    start: Checkpoint
    examples: Examples
    validation: Validation | None
    l2: float
    """`alpha` over the rows' mean weight."""
    tol: float
    new_rows: int
    """The rows that an epoch counts as, which leaves out any that a stream replays."""
    stretch: float
    """The deviation of a scaled target, or else 1."""
    iterations: int
    engine: str

    @property
    def sparse(self) -> bool:
        return self.examples.sparse or bool(self.validation and self.validation.examples.sparse)

    @property
    def unit(self) -> float:
        """scikit-learn reports the squared error's mean over the outputs, and others' sum."""
        return 1 / self.start.net.sizes[-1] if self.start.net.output == "linear" else 1.0

    def report(self, loss: float) -> float:
        """A loss as users see it: for a target of deviation 1, however far it was stretched."""
        return loss / self.stretch**2

    def loss(self, point: Checkpoint, examples: Examples) -> float:
        """The loss as training sees it, less the penalty."""
        return self.unit * prediction.loss(point, examples, raw=False)

    def has_exploded(self, examples: Examples, loss: float) -> bool:
        """Whether `loss`, though finite, is vastly above that of the start and of predicting 0."""
        if loss < EXPLOSION:
            return False
        point, idle = self.start, 0.0
        if point.net.output in QUANTITIES and point.y_scaler is None:
            idle = float(np.square(to_host(examples.y), dtype=np.float64).mean())
        squares = sum(np.square(W, dtype=np.float64).sum() for W, _ in point.host_layers())
        return loss > EXPLOSION * max(idle, self.loss(point, examples), self.l2 * squares, 1)


@dataclass
class Solution:
    """How far a solver has come. It is valid after every iteration."""

    checkpoint: Checkpoint
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    warning: str = ""
    """Why it has not converged."""


def divergence(point: Checkpoint, finite: bool, cure: str) -> DivergenceError:
    """Programs written for scikit-learn look for the words with which it reports this."""
    what = "exploding" if finite else "non-finite"
    cures = [cure] * bool(cure) + ["fit anew with standardize=True"] * (point.x_scaler is None)
    return DivergenceError(
        f"Solver produced {what} parameter weights. The input data may contain large values and "
        "need to be preprocessed." + f" Try to {', or '.join(cures)}." * bool(cures)
    )
