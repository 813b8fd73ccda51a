"""Learning-rate schedules: a factor for each epoch, counted from the first that uses them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .errors import check_count, check_number


@dataclass(frozen=True)
class CosineDecay:
    """Fall along half a cosine to `floor` times the rate after `epochs`, then rise again.

    This is PyTorch's `CosineAnnealingLR`.

    Parameters
    ----------
    epochs : int
    floor : float
        From 0 up to 1.

    Examples
    --------
    >>> from xpnet import CosineDecay
    >>> [CosineDecay(2)(epoch) for epoch in range(3)]
    [1.0, 0.5, 0.0]
    """

    epochs: int
    floor: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            epochs=check_count("epochs", self.epochs),
            floor=check_number("floor", self.floor, below=1),
        )

    def __call__(self, epoch: int) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * epoch / self.epochs)) / 2


@dataclass(frozen=True)
class StepDecay:
    """Multiply the rate by `factor` after each `every` epochs.

    This is PyTorch's `StepLR`, and its `ExponentialLR` when `every` is 1.

    Parameters
    ----------
    factor : float
        Between 0 and 1.
    every : int

    Examples
    --------
    >>> from xpnet import StepDecay
    >>> [StepDecay(0.5, every=2)(epoch) for epoch in range(4)]
    [1.0, 1.0, 0.5, 0.5]
    """

    factor: float
    every: int = 1

    def __post_init__(self) -> None:
        vars(self).update(
            factor=check_number("factor", self.factor, below=1, positive=True),
            every=check_count("every", self.every),
        )

    def __call__(self, epoch: int) -> float:
        return self.factor ** (epoch // self.every)


@dataclass(frozen=True)
class Settle:
    """Keep the rate, and lower it to almost nothing over the last `falling` of `epochs`.

    A fit gives this to the default optimiser if the loss needs it.
    """

    epochs: int
    falling: int

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_count("falling", self.falling, least=0)

    def __call__(self, epoch: int) -> float:
        left = self.epochs - epoch % self.epochs
        return min(1.0, left / (self.falling + 1)) ** 2


Schedule: TypeAlias = Callable[[int], float]
