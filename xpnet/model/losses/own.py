"""A loss that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass

from ...errors import check_functions
from ..types import Array, Arrays, Namespace, cast
from .output import Output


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
