"""A loss that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...errors import check_functions
from ..types import Array, Arrays, Namespace, cast
from .output import Output

__all__ = ["Loss"]
"""What `xpnet.losses` shows."""


@dataclass(frozen=True, init=False, repr=False)
class Loss(Output):
    """Your own loss, of the last layer's values `z` and the targets `y`.

    Both have a column for each output, and are in raw units. The network predicts `z`.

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
    marks: dict[int, list[float]] = field(hash=False)
    """For each number of outputs, values that it gave at first. See `custom.check_unchanged`."""

    scaling = "median"
    sees_raw_targets = True

    def __init__(
        self, name: str = "", *, value: Callable[..., Array], slope: Callable[..., Array]
    ) -> None:
        vars(self).update(
            name=check_functions(name, value, slope, "loss"), functions=(value, slope), marks={}
        )

    def __repr__(self) -> str:
        return f"Loss({self.name!r}, value=..., slope=...)"

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        value, _ = self.functions
        if "loss.size" not in c:
            return value(xp, z, y)
        return value(xp, _raw(xp, z, c), y) / c["loss.size"]

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        _, slope = self.functions
        if "loss.size" not in c:
            return cast(xp, slope(xp, z, y), z.dtype)
        return cast(xp, slope(xp, _raw(xp, z, c), y) / (c["y.gain"] * c["loss.size"]), z.dtype)

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        return {} if scale is None else {"loss.size": self.unit(xp, scale)}

    def unit(self, xp: Namespace, scale: Array) -> Array:
        """Twice what a usual error costs. Training divides by it, so that slopes are about 1.

        All columns share one factor, which keeps the weights that the user gave them.
        """
        value, _ = self.functions
        with xp.errstate(all="ignore"):  # on the host, `xp` is NumPy
            cost = 2 * xp.mean(value(xp, 2 * scale, scale) - value(xp, scale, scale))
        return xp.full((1, 1), cost if 0 < cost < xp.inf else 1.0, dtype=xp.float64)


def _raw(xp: Namespace, z: Array, c: Arrays) -> Array:
    """Scaled logits in the targets' own units."""
    return cast(xp, z, xp.float64) / c["y.gain"] + c["y.centre"]
