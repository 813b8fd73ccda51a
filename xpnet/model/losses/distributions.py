"""Losses that learn how widely a target is spread, as well as where it lies."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from ...errors import check_number
from ..types import Array, Arrays, Namespace, cast
from .output import Output

__all__ = ["Gaussian", "Quantile"]
"""What `xpnet.losses` shows."""

GAP = 3
"""About how far apart a normal variable's quantiles are, in deviations, for each unit of level."""


class _Blocks(Output):
    """An output whose first block is a place, and whose others are distances from it.

    Columns are moved by products with matrices of zeros and ones, which every engine can run.
    """

    reach = 0.1  # so that the distances start about alike in all rows
    settles = True
    learns_spread = True

    def spread(self, xp: Namespace, y: Array, outputs: int, c: Arrays) -> Array:
        return y @ xp.astype(c["targets"].mT == c["column.target"], y.dtype)

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        numbers = xp.arange(targets * self.per_target, dtype=xp.float64)[None, :]
        return {
            "targets": numbers[:, :targets],
            "column.target": numbers % targets,
            "column.block": numbers // targets,
        }

    def _related(self, xp: Namespace, c: Arrays, blocks: Array, dtype: object) -> Array:
        """A matrix with 1 where two columns are of one target, and `blocks` is true of them."""
        same_target = c["column.target"].mT == c["column.target"]
        return xp.astype(same_target, dtype) * xp.astype(blocks, dtype)


@dataclass(frozen=True)
class Quantile(_Blocks):
    """Quantiles of each target, with the pinball loss. They never cross.

    Parameters
    ----------
    levels : sequence of float
        In rising order, between 0 and 1. The network needs an output for each level and target:
        first all targets at the lowest level, then all at the next.

    Examples
    --------
    >>> import numpy as np
    >>> from xpnet import Network, losses
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 2000, 1))
    >>> net = Network((1, 16, 2), output=losses.Quantile([0.1, 0.9]), seed=0)
    >>> history = net.fit(X, X + noise)
    >>> np.mean(X + noise < net.predict(X), axis=0).round(1)
    array([0.1, 0.9])
    """

    levels: Sequence[float]

    scaling = "median"

    def __post_init__(self) -> None:
        given = [self.levels] if isinstance(self.levels, Real) else self.levels
        if isinstance(given, str | set) or not isinstance(given, Iterable):
            raise TypeError(f"levels must be a list such as [0.1, 0.5, 0.9], not {given!r}")
        levels = tuple(check_number("each of levels", n, below=1, positive=True) for n in given)
        if not levels or any(low >= high for low, high in itertools.pairwise(levels)):
            raise ValueError(f"levels must be one or more numbers in rising order, not {levels}")
        vars(self).update(levels=levels)

    @property
    def per_target(self) -> int:
        return len(self.levels)

    @property
    def biases(self) -> Sequence[float]:
        return [0.0] + [1.0] * (self.per_target - 1)

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        """The lowest quantile is a logit. Each of the others lies a logit's size above the last."""
        return (z * self._factors(xp, z, c)) @ self._running_total(xp, c, z.dtype)

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        return (delta @ self._running_total(xp, c, z.dtype).mT) * self._factors(xp, z, c)

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        excess = self.predict(xp, z, c) - y
        return excess * self._tilt(xp, excess, c)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return self.backward(xp, z, c, self._tilt(xp, self.predict(xp, z, c) - y, c))

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        gaps = [GAP * (high - low) for low, high in itertools.pairwise(self.levels)]
        rows = {"quantile.level": self.levels, "quantile.gap": [1.0, *gaps]}
        return super().constants(xp, targets, scale) | {
            name: xp.repeat(xp.asarray([row]), targets, axis=1) for name, row in rows.items()
        }

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return xp.tile(scale, (1, self.per_target))

    def logit_scaling(self, xp: Namespace, centre: Array, scale: Array) -> tuple[Array, Array]:
        no_shifts = [xp.zeros_like(centre)] * (self.per_target - 1)
        return xp.concat([centre, *no_shifts], axis=1), self.unit(xp, scale)

    def _factors(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        """What turns the logits into the lowest quantile, and into gaps that are not negative."""
        gap = cast(xp, c["quantile.gap"], z.dtype)
        return xp.where(z >= 0, gap, xp.where(c["column.block"] == 0, gap, -gap))

    def _running_total(self, xp: Namespace, c: Arrays, dtype: object) -> Array:
        return self._related(xp, c, c["column.block"].mT <= c["column.block"], dtype)

    def _tilt(self, xp: Namespace, excess: Array, c: Arrays) -> Array:
        """The pinball's slope: `1 - level` above the target, and `-level` below."""
        return xp.astype(excess > 0, excess.dtype) - cast(xp, c["quantile.level"], excess.dtype)


@dataclass(frozen=True)
class Gaussian(_Blocks):
    """A normal distribution for each target, with its negative log-likelihood.

    The network needs two outputs for each target: first all the means, then all the standard
    deviations, whose logarithms the last layer computes. As in `torch.nn.GaussianNLLLoss`, the
    constant `log(2 pi) / 2` is left out.

    Examples
    --------
    >>> import numpy as np
    >>> from xpnet import Network, losses
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 2000, 1))
    >>> net = Network((1, 16, 2), output=losses.Gaussian(), seed=0)
    >>> history = net.fit(X, 10 * X + 3 * noise)
    >>> net.predict([[1.0]]).round()
    array([[10.,  3.]])
    """

    scaling = "mean"

    @property
    def per_target(self) -> int:
        return 2

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        return xp.where(c["column.block"] == 0, z, xp.exp(z))

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        return delta * xp.where(c["column.block"] == 0, 1.0, xp.exp(z))

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        score, _ = self._score(xp, z, y, c)
        log_deviation = z + cast(xp, c["gaussian.log_scale"], z.dtype)
        return xp.where(c["column.block"] == 0, 0.5 * score * score, log_deviation)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        score, precision = self._score(xp, z, y, c)
        return xp.where(c["column.block"] == 0, score * precision, 1 - score * score)

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        log_scale = xp.zeros((1, targets)) if scale is None else xp.log(scale)
        both_blocks = xp.tile(log_scale, (1, 2))
        return super().constants(xp, targets, scale) | {"gaussian.log_scale": both_blocks}

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return xp.ones((1, 2 * scale.shape[1]))

    def logit_scaling(self, xp: Namespace, centre: Array, scale: Array) -> tuple[Array, Array]:
        shift = xp.concat([centre, xp.log(scale)], axis=1)
        return shift, xp.concat([scale, xp.ones_like(scale)], axis=1)

    def _score(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> tuple[Array, Array]:
        """The error in deviations, and one over the deviation, in both of a target's columns."""
        block = c["column.block"]
        partner = z @ self._related(xp, c, block.mT + block == 1, z.dtype)
        mean, log_deviation = xp.where(block == 0, z, partner), xp.where(block == 0, partner, z)
        precision = xp.exp(-log_deviation)
        return (mean - y) * precision, precision
