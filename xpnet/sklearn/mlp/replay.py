"""Earlier rows, for a stream that arrives in the order of its target.

Each chunk of such a stream pulls all predictions towards its own targets, and the last has the
last word. Mixed with a sample of the rows before it, it does not. Other streams keep no sample.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import is_sorted
from .data import Rows, join

KEPT = 2048
"""The rows in the sample."""
EARLIER = 4
"""The earlier rows that are trained on with each new one."""
FEWEST = 20
"""The rows from which a stream's order is no accident."""
STEPS_PER_TURN = 4
"""The least steps in a stream's main direction for each step back, which a new pass takes."""


class Replay(NamedTuple):
    """What is known of a stream that has been sorted so far."""

    last: tuple[float, float] | None = None
    """The least and the greatest target of the last chunk."""
    rises: int = 0
    falls: int = 0
    """How often a chunk lay above the one before it, and how often below."""
    seen: int = 0
    sample: Rows | None = None
    """Those of the `seen` rows that drew the lowest random `keys`."""
    keys: np.ndarray = np.zeros(0)

    def mix(self, chunk: Rows, seed: int) -> tuple["Replay | None", Rows]:
        """Count `chunk` in, and return the rows to train on. None means that it is not sorted."""
        y = chunk.y[:, 0]
        later = self._follow(float(y.min()), float(y.max()))
        if later is None or (self.last is None and not is_sorted(y)):
            return later, chunk
        rng, copy = np.random.default_rng([seed, self.seen]), chunk.copy_to_host()
        if self.sample and self.seen >= FEWEST and later.rises + later.falls:
            draws = rng.integers(self.sample.size, size=min(EARLIER * copy.size, self.seen))
            chunk = join(self.sample.take(draws), copy)
            chunk = chunk.take(rng.permutation(chunk.size))
        pool = join(self.sample, copy) if self.sample else copy
        keys = np.concatenate([self.keys, rng.random(copy.size)])
        kept, seen = keys.argsort()[:KEPT], self.seen + copy.size
        return later._replace(seen=seen, sample=pool.take(kept), keys=keys[kept]), chunk

    def _follow(self, least: float, greatest: float) -> "Replay | None":
        """Go on to a chunk with this range of targets, or return None if it is out of order."""
        if self.last is None:
            return self._replace(last=(least, greatest))
        above, below = least >= self.last[1], greatest <= self.last[0]
        rises, falls = self.rises + int(above and not below), self.falls + int(below and not above)
        if not (above or below) or STEPS_PER_TURN * min(rises, falls) > max(rises, falls):
            return None
        return self._replace(last=(least, greatest), rises=rises, falls=falls)
