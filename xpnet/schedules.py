"""Learning-rate schedules: a factor for each epoch, counted from the first that uses them."""

import math
from dataclasses import dataclass
from typing import TypeAlias

from .errors import check_count, check_number


@dataclass(frozen=True)
class CosineDecay:
    """Fall along half a cosine to `floor` times the rate after `epochs`, then rise again.

    This is PyTorch's `CosineAnnealingLR`.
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


Schedule: TypeAlias = CosineDecay | StepDecay
