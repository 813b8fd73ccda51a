"""Where parameters start. Each of these is called with a NumPy generator and a shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .types import Array

Shape: TypeAlias = tuple[int, int]
Initialiser: TypeAlias = Callable[[Any, Shape], Array]
"""It may return anything that broadcasts to the shape."""


@dataclass(frozen=True)
class Constant:
    """`value` is a number, or an array that broadcasts to the shape."""

    value: Array

    def __call__(self, rng: Any, shape: Shape) -> Array:
        return self.value


@dataclass(frozen=True)
class Normal:
    deviation: float

    def __call__(self, rng: Any, shape: Shape) -> Array:
        return rng.normal(0, self.deviation, shape)


@dataclass(frozen=True)
class Uniform:
    bound: float

    def __call__(self, rng: Any, shape: Shape) -> Array:
        return rng.uniform(-self.bound, self.bound, shape)


def he(shape: Shape, factor: float = 1.0) -> Initialiser:
    """Weights that keep the size of a signal of which a rectifier passes half (He et al., 2015)."""
    return Normal(factor * math.sqrt(2 / shape[0]))


def glorot(shape: Shape, factor: float = 1.0) -> Initialiser:
    """Weights that about keep a signal's size in both directions (Glorot and Bengio, 2010)."""
    return Uniform(factor * math.sqrt(6 / sum(shape)))
