"""Outputs: how the last layer's values `z`, the logits, become a prediction and a loss.

Losses start from the logits, so they stay finite when a prediction saturates. In a step the
targets `y` are scaled, and `c` holds the rows that the output's `constants` made.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from ..errors import check_functions, check_number
from .activations import sigmoid
from .types import Array, Arrays, Namespace, cast

__all__ = ["Absolute", "Gaussian", "Huber", "Loss", "Quantile"]
"""What `xpnet.losses` shows."""

GAP = 3
"""About how far apart a normal variable's quantiles are, in deviations, for each unit of level."""


class Output:
    """What a network predicts, and how that is judged. The defaults predict the logits."""

    takes: ClassVar[str] = "amounts"
    """The targets: any "amounts", "counts" from 0, "labels" from 0 to 1, or one of "classes"."""
    scaling: ClassVar[str | None] = None
    """How the targets are scaled: about their "mean" or "median", or by their "size" alone."""
    reach: ClassVar[float] = 1.0
    """A factor on the last layer's starting weights."""

    @property
    def per_target(self) -> int:
        """The outputs for each target. They come in so many blocks, with a column a target."""
        return 1

    @property
    def biases(self) -> Sequence[float]:
        """Where the last layer's biases start, in each block."""
        return [0.0] * self.per_target

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        return z

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        """From a derivative by the prediction to that by `z`."""
        return delta

    def spread(self, xp: Namespace, y: Array, outputs: int, c: Arrays) -> Array:
        """The targets with a column for each output, as `loss` and `slope` take them."""
        return y

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        """Columns that add up to each row's loss."""
        raise NotImplementedError

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        """The derivative of a row's loss by `z`. This holds where the loss matches the output."""
        return self.predict(xp, z, c) - y

    # The rest runs once, on the host. `centre` and `scale` are rows, with a column for each target.

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        """The float64 rows in `c`. `scale` is None if the targets are not scaled."""
        return {}

    def unit(self, xp: Namespace, scale: Array) -> Array:
        """The factors that turn the columns of `loss` on scaled targets into raw units."""
        return scale**2

    def logit_scaling(self, xp: Namespace, centre: Array, scale: Array) -> tuple[Array, Array]:
        """A shift and a factor for the logits, after which they predict in raw units."""
        return centre, scale


class Sigmoid(Output):
    """A probability for each column, with its cross-entropy."""

    takes = "labels"

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        return sigmoid(xp, z)

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        return delta * sigmoid(xp, z) * sigmoid(xp, -z)

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return xp.maximum(z, 0.0) - z * y + xp.log1p(xp.exp(-xp.abs(z)))


class Softmax(Output):
    """Probabilities that add up to 1, with their cross-entropy."""

    takes = "classes"

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        odds = xp.exp(z - xp.max(z, axis=1, keepdims=True))
        return odds * (1 / xp.sum(odds, axis=1, keepdims=True))

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        chances = self.predict(xp, z, c)
        return chances * (delta - xp.sum(delta * chances, axis=1, keepdims=True))

    def spread(self, xp: Namespace, y: Array, outputs: int, c: Arrays) -> Array:
        if y.shape[1] == outputs:
            return y
        return xp.astype(y == xp.arange(outputs, dtype=y.dtype, device=y.device), y.dtype)

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        shifted = z - xp.max(z, axis=1, keepdims=True)
        log_total = xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
        return log_total - xp.sum(y * shifted, axis=1, keepdims=True)


class Linear(Output):
    """Any number, with half the squared error."""

    scaling = "mean"

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        error = z - y
        return 0.5 * error * error


class Poisson(Output):
    """An expected count, with half the Poisson deviance."""

    takes = "counts"
    scaling = "size"

    def predict(self, xp: Namespace, z: Array, c: Arrays) -> Array:
        return xp.exp(z)

    def backward(self, xp: Namespace, z: Array, c: Arrays, delta: Array) -> Array:
        return delta * xp.exp(z)

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return y * (xp.log(xp.where(y > 0, y, 1.0)) - z) - y + xp.exp(z)

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return scale

    def logit_scaling(self, xp: Namespace, centre: Array, scale: Array) -> tuple[Array, Array]:
        return xp.log(scale), xp.ones_like(scale)


OUTPUTS = {"sigmoid": Sigmoid(), "softmax": Softmax(), "linear": Linear(), "poisson": Poisson()}
"""Those that `output=` takes by name."""


@dataclass(frozen=True)
class Absolute(Output):
    """The absolute error. The network learns the median, which outliers hardly move.

    Examples
    --------
    >>> from xpnet import Network, losses
    >>> Network.from_weights([([[1.0]], [0.0])], output=losses.Absolute()).loss([[2.0]], [5.0])
    3.0
    """

    scaling = "median"

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return xp.abs(z - y)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return xp.astype(z > y, z.dtype) - xp.astype(z < y, z.dtype)

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return scale


@dataclass(frozen=True)
class Huber(Output):
    """Half the squared error up to `delta`, and a straight line from there on.

    Parameters
    ----------
    delta : float
        The size of error at which the two meet, in the target's own units.

    Examples
    --------
    >>> from xpnet import Network, losses
    >>> Network.from_weights([([[1.0]], [0.0])], output=losses.Huber(1.0)).loss([[2.0]], [5.0])
    2.5
    """

    delta: float = 1.0

    scaling = "median"

    def __post_init__(self) -> None:
        vars(self).update(delta=check_number("delta", self.delta, positive=True))

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        size = xp.abs(z - y)
        curved = xp.minimum(size, cast(xp, c["huber.delta"], z.dtype))
        return curved * cast(xp, c["huber.boost"], z.dtype) * (size - 0.5 * curved)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        delta = cast(xp, c["huber.delta"], z.dtype)
        return xp.maximum(xp.minimum(z - y, delta), -delta) * cast(xp, c["huber.boost"], z.dtype)

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        if scale is None:
            ones = xp.ones((1, targets))
            return {"huber.delta": self.delta * ones, "huber.boost": ones}
        return {"huber.delta": self.delta / scale, "huber.boost": self._boost(xp, scale)}

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return scale**2 / self._boost(xp, scale)

    def _boost(self, xp: Namespace, scale: Array) -> Array:
        """A factor that keeps the slopes from vanishing where `delta` is tiny beside `scale`."""
        return xp.maximum(scale / self.delta, 1.0)


class _Blocks(Output):
    """An output whose first block is a place, and whose others are distances from it.

    Columns are moved by products with matrices of zeros and ones, which every engine can run.
    """

    reach = 0.1  # so that the distances start about alike in all rows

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


@dataclass(frozen=True, init=False, repr=False)
class Loss(Output):
    """Your own loss, of the last layer's values `z` and the targets `y`.

    Both have a column for each output. The network predicts `z`, and the targets are not scaled.

    Parameters
    ----------
    name : str, optional
        What a file calls this loss.
    value : callable
        `value(xp, z, y)`, written with operators and the array API namespace `xp`. Its columns
        add up to each row's loss.
    slope : callable
        `slope(xp, z, y)`, the derivative of a row's loss by `z`. It is checked against `value`.

    Examples
    --------
    >>> from xpnet import Network, losses
    >>> cauchy = losses.Loss(
    ...     "cauchy",
    ...     value=lambda xp, z, y: xp.log1p((z - y) ** 2),
    ...     slope=lambda xp, z, y: 2 * (z - y) / (1 + (z - y) ** 2),
    ... )
    >>> net = Network((3, 16, 1), output=cauchy)
    """

    name: str
    functions: tuple[Callable[..., Array], Callable[..., Array]]
    """`value` and `slope`."""

    def __init__(
        self, name: str = "", *, value: Callable[..., Array], slope: Callable[..., Array]
    ) -> None:
        vars(self).update(
            name=check_functions(name, value, slope, "loss"), functions=(value, slope)
        )

    def __repr__(self) -> str:
        return f"Loss({self.name!r}, value=..., slope=...)"

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        value, _ = self.functions
        return value(xp, z, y)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        _, slope = self.functions
        return cast(xp, slope(xp, z, y), z.dtype)
