"""scikit-learn's random draws, in its order, so that one `random_state` gives both one start."""

import itertools
import math
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from ...devices import CPU, Device
from ...model.steps import Architecture
from ...state.checkpoint import Checkpoint, count_parameters, create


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


def resume(state: Any) -> np.random.RandomState:
    """A generator of our own, in a state that `get_state(legacy=False)` gave."""
    rng = np.random.RandomState(getattr(np.random, state["bit_generator"])(0))
    rng.set_state(state)
    return rng


class Shuffles:
    """The rows' order in each epoch, which is the order of the last epoch shuffled again."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self._rng, self._origin = rng, rng.get_state(legacy=False)
        self._rows = self._drawn = 0
        self._order: np.ndarray | None = np.arange(0)

    def draw(self, rows: int, epochs: int) -> np.ndarray:
        """The next epochs' orders, end to end."""
        if self._order is None:
            self._rng, self._order = resume(self._origin), np.arange(self._rows)
            for _ in range(self._drawn):
                self._rng.shuffle(self._order)
        if rows != self._rows:
            self._rows, self._order = rows, np.arange(rows)
        orders = np.empty((epochs, rows), np.int64)
        for order in orders:
            order[:] = self._order
            self._rng.shuffle(order)
            self._order = order
        self._order, self._drawn = self._order.copy(), self._drawn + epochs
        return orders.ravel()

    def shrink(self) -> None:
        """After one data set, drop the order, which is as long. It can be drawn again."""
        self._order = None
