"""scikit-learn's random draws, in its order, so that one `random_state` gives both one start."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...devices import CPU, Device, to_host
from ...engines.jobs import Feed
from ...model.architecture import Architecture
from ...model.initialisers import Uniform
from ...model.steps import listed_order
from ...model.types import Arrays, Order
from ...state.checkpoint import Checkpoint, create, draw
from ...state.packing import restore_random_state
from ...training.loop import RowOrder, Trainer


def initial(
    net: Architecture, dtype: str, device: Device, rng: np.random.RandomState
) -> Checkpoint:
    """Uniform weights and biases, within the bounds that scikit-learn takes from Glorot.

    The seed is a hash of the first biases, so that `rng` makes no draw which scikit-learn does not.
    """
    CPU.require_memory(3 * 8 * net.n_parameters, "This network", "Use smaller layers.")
    spread, starts = 2 if net.activation == "sigmoid" else 6, {}
    for depth, shape in enumerate(itertools.pairwise(net.sizes)):
        starts[f"w{depth}"] = starts[f"b{depth}"] = Uniform(math.sqrt(spread / sum(shape)))
    arrays = draw(net, rng, starts)
    seed = zlib.crc32(arrays[net.names.index("b0")].data)
    return replace(create(net, dtype, device, 0, [arrays]), seed=seed)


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


class DrawnOrder(RowOrder):
    """Has a trainer visit its rows in the order of `shuffles`."""

    def __init__(self, shuffles: Shuffles) -> None:
        self.shuffles = shuffles

    def visit(self, trainer: Trainer) -> Order:
        return listed_order

    def feed(self, trainer: Trainer, epochs: int, constants: Arrays) -> Feed:
        rows, data = trainer.examples.feed(constants)
        order = self.shuffles.draw(rows, epochs)
        order = to_host(data["order"])[order] if "order" in data else order[:, None]
        return Feed(rows, {**data, "order": trainer.checkpoint.device.asarray(order)})
