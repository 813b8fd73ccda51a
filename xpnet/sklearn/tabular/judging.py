"""Snapshots on rows that they have not seen: their outputs, their losses and their best shares.

All of it is NumPy on the host, since the rows are too few to be worth compiling for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ...model import passes
from ...model.losses import Linear, Output, Poisson
from ...state.checkpoint import Checkpoint
from .encoder import Inputs
from .tasks import Labelled, Trained

EVENNESS = 3.0
"""The pull towards equal shares. It fades as the held-out rows grow in number."""
LEAST_SHARE = 0.02
"""A smaller share is not worth its time in prediction."""
MOST_SNAPSHOTS = 4
"""Each takes time in every prediction, once for each member."""
REWEIGHTINGS = 20
"""Rounds of weighted least squares that stand in for another loss."""
LEAST_ERROR, LEAST_RATE = 1e-3, 1e-6
"""Floors for what is divided by, in the units of the scaled target."""


class Exam(NamedTuple):
    """Rows in random order, and networks to be judged on them."""

    inputs: Inputs
    y: np.ndarray
    """With a column for each output."""
    weight: np.ndarray
    """A column."""
    networks: Sequence[Trained]

    @classmethod
    def of(cls, rows: Labelled, networks: Sequence[Trained]) -> "Exam":
        net = networks[0].last.net
        weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
        y = net.loss.spread(np, rows.y, net.sizes[-1], _constants(net.loss, net.targets))
        return cls(rows.x.inputs(), y, weight[:, None], networks)

    @property
    def snapshots(self) -> list[tuple[Trained, Checkpoint]]:
        return [(net, checkpoint) for net in self.networks for checkpoint in net.snapshots.values()]

    def outputs(self) -> np.ndarray:
        """Of shape (snapshots, rows, outputs)."""
        return np.array(
            [predict(checkpoint, self.inputs, net.inputs) for net, checkpoint in self.snapshots]
        )


def predict(checkpoint: Checkpoint, inputs: Inputs, chosen: np.ndarray) -> np.ndarray:
    """The outputs of a snapshot that takes the `chosen` inputs."""
    return finish(checkpoint, first_sums(checkpoint, inputs.select(chosen)))


def first_sums(checkpoint: Checkpoint, x: np.ndarray) -> np.ndarray:
    return passes.forward(np, checkpoint.net.stack[:1], checkpoint.state, x)[0]


def finish(checkpoint: Checkpoint, sums: np.ndarray) -> np.ndarray:
    """The outputs, given the first layer's."""
    net = checkpoint.net
    z, _ = passes.forward(np, net.stack[1:], checkpoint.state, sums)
    return net.loss.predict(np, z, _constants(net.loss, net.targets))


class Judge(NamedTuple):
    """The loss of blended predictions. For probabilities that is their squared error."""

    loss: Output

    @classmethod
    def of(cls, loss: Output) -> "Judge":
        return cls(Linear() if loss.takes in ("labels", "classes") else loss)

    def total(self, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
        z = (
            np.log(np.maximum(predicted, LEAST_RATE))
            if isinstance(self.loss, Poisson)
            else predicted
        )
        return float((weight * self.loss.loss(np, z, y, _constants(self.loss, y.shape[1]))).sum())

    def loss_of(self, exam: Exam, net: Trained, snapshot: Checkpoint) -> float:
        return self.total(predict(snapshot, exam.inputs, net.inputs), exam.y, exam.weight)

    def shares(self, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
        """The best share for each of `outputs`, or None if there is nothing to judge by."""
        errors, shares = outputs.astype(np.float64) - y, np.full(len(outputs), 1 / len(outputs))
        if not errors.any():
            return None
        for _ in range(1 if isinstance(self.loss, Linear) else REWEIGHTINGS):
            stress = weight * self._stress(np.tensordot(shares, errors, 1), y)
            weighted = (errors * np.sqrt(stress)).reshape(len(errors), -1)
            shares = best_shares(weighted @ weighted.T, len(y), MOST_SNAPSHOTS)
        return shares

    def _stress(self, errors: np.ndarray, y: np.ndarray) -> np.ndarray | float:
        """Weights under which the squared error has this loss's slope, at these errors."""
        if isinstance(self.loss, Linear):
            return 1.0
        if isinstance(self.loss, Poisson):
            return 1 / np.maximum(y + errors, LEAST_ERROR)
        slope = self.loss.slope(np, y + errors, y, _constants(self.loss, y.shape[1]))
        return np.abs(slope) / np.maximum(np.abs(errors), LEAST_ERROR)


def best_shares(products: np.ndarray, rows: int, most: int) -> np.ndarray:
    """The shares `s` with the least squared error, `s @ products @ s`, among those adding up to 1.

    That error is `|root @ s|²`. Asking in the same least-squares problem for a sum of 1 yields a
    multiple of the answer. While more than `most` have a share, the smallest drops out.
    """
    count = len(products)
    root = np.linalg.cholesky(
        products / (products.diagonal().mean() or 1) + EVENNESS / rows * np.eye(count)
    ).T
    shares, _ = nnls(np.vstack([root, np.ones(count)]), np.append(np.zeros(count), 1))
    if np.count_nonzero(shares) > most:
        kept = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares) - 1]
        shares[:] = 0
        shares[kept] = best_shares(products[np.ix_(kept, kept)], rows, most)
    shares[shares < LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def _constants(loss: Output, targets: int) -> dict[str, np.ndarray]:
    return loss.constants(np, targets, None)
