"""`Perceptron`: the rule in `model.perceptron`, run by the same engines as a network."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import engines
from .data.examples import read_examples
from .devices import Device, resolve
from .engines.jobs import Job, Sweep
from .errors import DivergenceError, check_count, check_number
from .model.perceptron import classify, learn
from .model.types import Array
from .state.checkpoint import architecture, create
from .state.models import Stored
from .training.prediction import Predictor


@dataclass(frozen=True, repr=False)
class PerceptronHistory:
    """The number of `mistakes` in each epoch of one fit, and the `engine` that ran it."""

    mistakes: list[int]
    engine: str

    @property
    def converged(self) -> bool:
        """Whether the last epoch had no mistake."""
        return self.mistakes[-1] == 0

    def __repr__(self) -> str:
        if self.converged:
            return f"<converged in epoch {len(self.mistakes)}>"
        return (
            f"<did not converge: {self.mistakes[-1]} mistake(s) in epoch {len(self.mistakes)}; "
            "perhaps no line separates the classes>"
        )


class Perceptron(Stored):
    """One neuron that answers 1 where `x.w + b > 0` and 0 elsewhere, in float64.

    From zero weights it takes the rows in their order, and adds `learning_rate * (target -
    prediction)` times the row to `w`, and that factor alone to `b`.

    Parameters
    ----------
    n_features : int
    learning_rate : float
    device : {"cpu", "cuda", "cuda:N", "auto"} or Device

    Examples
    --------
    >>> import xpnet
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> perceptron = xpnet.Perceptron(2)
    >>> perceptron.fit(X, [0, 0, 0, 1]).converged
    True
    >>> perceptron.predict(X)
    array([0, 0, 0, 1])
    """

    def __init__(
        self, n_features: int, *, learning_rate: float = 1.0, device: str | Device = "cpu"
    ) -> None:
        self.n_features = check_count("n_features", n_features)
        self.learning_rate = check_number("learning_rate", learning_rate, positive=True)
        net = architecture((self.n_features, 1), "identity", "sigmoid")
        zeros = [(np.broadcast_to(0.0, (self.n_features, 1)), np.zeros((1, 1)))]
        self._checkpoint = create(net, "float64", resolve(device), 0, zeros)

    def __repr__(self) -> str:
        return (
            f"Perceptron({self.n_features}, learning_rate={self.learning_rate}, "
            f"device={str(self.device)!r})"
        )

    @property
    def device(self) -> Device:
        """Where the perceptron computes."""
        return self._checkpoint.device

    @property
    def weights(self) -> np.ndarray:
        """A NumPy copy of `w`, of shape (n_features,)."""
        return self._checkpoint.host_layers()[0][0][:, 0]

    @property
    def bias(self) -> float:
        """`b`."""
        return self._checkpoint.host_layers()[0][1].item()

    def fit(self, X: Any, y: Any, *, epochs: int = 100, engine: str = "auto") -> PerceptronHistory:
        """Train until an epoch has no mistake. A second call carries on from the first.

        Parameters
        ----------
        X : array, list of rows or data frame, of shape (rows, n_features)
        y : of shape (rows,)
            Labels of 0 and 1.
        epochs : int
            The most passes over the rows.
        engine : {"auto", "eager", "compiled"}

        Returns
        -------
        PerceptronHistory
        """
        epochs, runner = check_count("epochs", epochs), engines.select(engine, self.device)
        examples = read_examples(self._checkpoint, X, y, binary=True).to(self.device)
        sweeps, feeds = (Sweep(learn, batch_size=1),), (examples.feed({}),)
        columns = self._checkpoint.x_columns or examples.x_columns
        mistakes = []
        for epoch in range(epochs):
            job = Job(self._checkpoint.state, feeds, {"rate": float(self.learning_rate)})
            (outcome,) = runner.run(sweeps, [job])
            if not outcome.finite:
                raise DivergenceError(
                    f"The weights overflowed in epoch {epoch + 1}. Scale X down, or lower the "
                    "learning rate. The perceptron keeps its last finite weights."
                )
            self._checkpoint = replace(self._checkpoint, state=outcome.state, x_columns=columns)
            mistakes.append(int(outcome.totals[0, 0]))
            if not mistakes[-1]:
                break
        return PerceptronHistory(mistakes, outcome.engine)

    def predict(self, X: Any, *, engine: str = "auto") -> Array:
        """Classify rows.

        Parameters
        ----------
        X : array, list of rows or data frame, of shape (rows, n_features)
        engine : {"auto", "eager", "compiled"}

        Returns
        -------
        array of shape (rows,)
            0 or 1.
        """
        return Predictor(self._checkpoint, engine, classify).predict(X)
