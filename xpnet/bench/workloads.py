"""Training jobs to time: their shapes, their data and their cost in arithmetic."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

import xpnet

LEARNING_RATES = {"sgd": 0.01, "adam": 0.001}


@dataclass(frozen=True)
class Workload:
    """One call of `fit`: a classifier, its settings, and how much data it sees."""

    sizes: tuple[int, ...]
    batch_size: int
    optimizer: str = "sgd"
    activation: str = "relu"
    dtype: str = "float32"
    rows: int = 8192
    epochs: int = 1

    @property
    def shape(self) -> str:
        """The layer sizes, as in ``"13-16-1"``."""
        return "-".join(map(str, self.sizes))

    @property
    def name(self) -> str:
        """A label that `pytest -k` can select, as in ``"13-16-1/64/sgd"``."""
        unusual = [s for s in (self.activation, self.dtype) if s not in ("relu", "float32")]
        return "/".join([self.shape, str(self.batch_size), self.optimizer, *unusual])

    @property
    def learning_rate(self) -> float:
        """A rate at which every shape trains without diverging."""
        return LEARNING_RATES[self.optimizer]

    @property
    def steps(self) -> int:
        """Training steps in the whole call."""
        return self.epochs * math.ceil(self.rows / self.batch_size)

    @property
    def flops_per_step(self) -> int:
        """Operations in a step's matrix products: three a layer, but no gradient for the input."""
        layers = [fan_in * fan_out for fan_in, fan_out in pairwise(self.sizes)]
        return 2 * self.batch_size * (3 * sum(layers) - layers[0])

    def scaled_to(self, flops: float) -> Self:
        """The same job in whole batches, with about this much arithmetic, in 4 to 4,096 steps."""
        # A step on few rows is bound by moving the weights, so it costs as much as one on 64.
        cost = self.flops_per_step * max(1, 64 / self.batch_size)
        steps = min(max(round(flops / cost), 4), 4096)
        batches = min(steps, max(16384 // self.batch_size, 1))
        return replace(self, rows=batches * self.batch_size, epochs=steps // batches)

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal inputs, and class codes that follow a noisy linear rule."""
        rng = np.random.default_rng(0)
        inputs, classes = self.sizes[0], max(self.sizes[-1], 2)
        X = rng.standard_normal((self.rows, inputs), np.float32)
        rule = rng.standard_normal((inputs, classes), np.float32) / math.sqrt(inputs)
        scores = X @ rule + rng.standard_normal((self.rows, classes), np.float32)
        y = scores.argmax(axis=1)
        y[:classes] = np.arange(classes)[: self.rows]  # scikit-learn must see every class
        return X.astype(self.dtype, copy=False), y

    def network(self, device: "str | xpnet.Device" = "cpu", seed: int = 0) -> "xpnet.Network":
        """A new, untrained network."""
        return xpnet.Network(
            self.sizes, activation=self.activation, dtype=self.dtype, device=device, seed=seed
        )

    def settings(self) -> dict[str, Any]:
        """The keywords for `fit` or `fit_many`."""
        optimizer = xpnet.SGD if self.optimizer == "sgd" else xpnet.Adam
        return {
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "optimizer": optimizer(self.learning_rate),
            "progress": False,
        }


REFERENCE_WORKLOADS = (
    Workload((13, 16, 1), 64),
    Workload((13, 128, 1), 64),
    Workload((13, 1024, 1), 64),
    Workload((13, 4096, 1), 64),
    Workload((20, 100, 1), 200, "adam"),
    Workload((32, 64, 64, 1), 128, "adam"),
    Workload((54, 256, 256, 7), 256, "adam"),
    Workload((784, 1024, 1024, 10), 256, "adam"),
)


def random_workloads(count: int, seed: int) -> list[Workload]:
    """Draw jobs that nothing was tuned to. Sizes are uniform in their logarithm."""
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def draw() -> Workload:
        hidden = [between(8, 1500) for _ in range(rng.integers(1, 5))]
        sizes = (between(5, 800), *hidden, between(1, 30))
        return Workload(sizes, between(16, 2048), str(rng.choice(list(LEARNING_RATES))))

    return [draw() for _ in range(count)]
