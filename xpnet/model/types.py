"""What the mathematics is given by an engine, and what it hands back."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Arrays: TypeAlias = Mapping[str, Array]
Scalars: TypeAlias = Mapping[str, Any]
"""Python numbers, or traced stand-ins for them: use operators on these, never `math` or `if`."""


class Batch(NamedTuple):
    """Some rows of a sweep over a data set."""

    take: Callable[[Array], Array]
    """Gathers this batch's rows from one of the data set's arrays."""
    positions: Array
    """Each row's place in the sweep, as a column of integers."""
    size: int
    """Rows in this batch."""
    rows: int
    """Rows in the whole sweep."""
    epoch: int
    """Sweeps finished since the job began."""
    step: int
    """Batches finished since the job began."""


class Result(NamedTuple):
    """What a step makes of one batch."""

    total: Array
    """A (1, 1) float64 array, which the engine adds up over the sweep."""
    updates: Arrays = MappingProxyType({})
    """New values for some of the state."""
    output: Array | None = None
    """One row for each of the batch's rows."""


class Step(Protocol):
    """A hashable function of one batch. Equal steps share compiled code.

    It reads `data` through `batch.take`, except for arrays of one row, which it may use directly.
    """

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch, /
    ) -> Result: ...


class Order(Protocol):
    """A hashable function from places in a sweep of `rows` rows to row numbers."""

    def __call__(
        self, xp: Namespace, data: Arrays, scalars: Scalars, places: Array, rows: int, epoch: int, /
    ) -> Array: ...


def cast(xp: Namespace, array: Array, dtype: object) -> Array:
    """`array` in `dtype`, at no cost if it has that already."""
    return array if array.dtype == dtype else xp.astype(array, dtype)


def total(xp: Namespace, array: Array) -> Array:
    """The sum of all of `array`, as a (1, 1) float64 array."""
    by_column = xp.astype(xp.sum(array, axis=0, keepdims=True), xp.float64, copy=False)
    return xp.sum(by_column, axis=1, keepdims=True)
