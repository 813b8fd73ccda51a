"""scikit-learn's random draws, in its order, so that one `random_state` gives both one start."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...devices import CPU, Device
from ...model.steps import Architecture
from ...state.checkpoint import Checkpoint, count_parameters, create
from ...state.packing import restore_random_state


def initial(
    net: Architecture, dtype: str, device: Device, rng: np.random.RandomState
) -> Checkpoint:
    """Glorot's uniform weights and biases. The seed is their hash, which costs `rng` no draw."""
    CPU.require_memory(24 * count_parameters(net.sizes), "This network", "Use smaller layers.")
    layers = []
    for shape in itertools.pairwise(net.sizes):
        bound = math.sqrt((2 if net.activation == "sigmoid" else 6) / sum(shape))
        layers.append(
            (rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, (1, shape[1])))
        )
    return replace(create(net, dtype, device, 0, layers), seed=zlib.crc32(layers[0][1].data))


@dataclass(eq=False)
class Shuffles:
    """The rows' order in each epoch, which is the order of the last epoch shuffled again."""

    rng: np.random.RandomState
    origin: dict[str, Any]
    """The state of `rng` before the first shuffle."""
    rows: int = 0
    drawn: int = 0
    """The shuffles so far."""
    order: np.ndarray | None = None
    """The last epoch's, unless `shrink` has dropped it."""

    def __post_init__(self) -> None:
        """Generated code trusts the order, which may come from a file."""
        order = self.order
        if order is not None and not np.array_equal(np.sort(order), np.arange(len(order))):
            raise ValueError("the order of the rows is not a permutation")

    @classmethod
    def start(cls, rng: np.random.RandomState) -> "Shuffles":
        return cls(rng, rng.get_state(legacy=False), order=np.arange(0))

    def draw(self, rows: int, epochs: int) -> np.ndarray:
        """The next epochs' orders, end to end."""
        if self.order is None:
            self.rng, self.order = restore_random_state(self.origin), np.arange(self.rows)
            for _ in range(self.drawn):
                self.rng.shuffle(self.order)
        if rows != len(self.order):
            self.rows, self.order = rows, np.arange(rows)
        orders = np.empty((epochs, rows), np.int64)
        for order in orders:
            order[:] = self.order
            self.rng.shuffle(order)
            self.order = order
        self.order, self.drawn = self.order.copy(), self.drawn + epochs
        return orders.ravel()

    def shrink(self) -> None:
        """Drop the order, which is as long as the data set. It can be drawn again."""
        self.order = None
