"""What a network sees of the encoded table while it trains."""

import math
from typing import NamedTuple

import numpy as np

from .encoder import Inputs

BLOCK = 512
"""So many neighbouring inputs at most are whitened together, which bounds the work."""
SAMPLE = 20_000
"""The rows, about, that a view is learnt from."""
FLOOR = 0.01
"""Added to the variance in every direction, as a share of the mean one."""


class View(NamedTuple):
    """Some of the inputs, partly whitened, and then zeros up to `width`.

    Whitening lets a network find small differences between columns that mostly move together. The
    zeros let narrow networks share the compiled code of wider ones. Both are linear, so `fold`
    leaves no trace of them in the fitted model.
    """

    inputs: np.ndarray
    """In rising order."""
    blocks: list[tuple[slice, np.ndarray]]
    """The matrix that whitens each run of those inputs."""
    variances: np.ndarray
    """Those of the whitened inputs."""
    width: int

    @classmethod
    def learn(cls, encoded: Inputs, inputs: np.ndarray, strength: float, width: int) -> "View":
        """A `strength` of 0 changes nothing, and 1 makes all directions about equally wide."""
        x = encoded.matrix[:: math.ceil(len(encoded.matrix) / SAMPLE), inputs]
        x -= x.mean(axis=0)
        variances, blocks = np.einsum("ij,ij->j", x, x, dtype=float) / len(x), []
        size = math.ceil(len(inputs) / math.ceil(len(inputs) / BLOCK))
        for start in range(0, len(inputs) if strength else 0, size):
            if variances[run := slice(start, start + size)].any():
                matrix, variances[run] = _whitening(x[:, run], strength)
                blocks.append((run, matrix))
        return cls(inputs, blocks, variances, width)

    def apply(self, encoded: Inputs) -> np.ndarray:
        x = encoded.select(self.inputs)
        if not self.blocks and self.width == len(self.inputs):
            return x
        seen = np.zeros((len(x), self.width), np.float32)
        seen[:, : len(self.inputs)] = x
        for run, matrix in self.blocks:
            np.matmul(x[:, run], matrix, out=seen[:, : len(self.inputs)][:, run])
        return seen

    def fold(self, weights: np.ndarray) -> np.ndarray:
        """First weights that do for `inputs` what the given ones do for the view."""
        folded = weights[: len(self.inputs)].copy()
        for run, matrix in self.blocks:
            folded[run] = matrix @ folded[run]
        return folded


def _whitening(x: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix that keeps the total variance of centred `x`, and the new variances."""
    spreads, directions = np.linalg.eigh((x.T @ x / len(x)).astype(np.float64))
    spreads = spreads.clip(min=0)
    factors = (spreads + FLOOR * spreads.mean()) ** (-strength / 2)
    factors *= math.sqrt(spreads.sum() / (spreads @ factors**2))
    matrix = (directions * factors) @ directions.T
    return matrix.astype(np.float32), directions**2 @ (spreads * factors**2)
