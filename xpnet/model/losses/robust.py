"""Losses whose slopes are bounded, so that outliers do little harm."""

from dataclasses import dataclass

from ...errors import check_number
from ..types import Array, Arrays, Namespace, cast
from .output import Output

__all__ = ["Absolute", "Huber"]
"""What `xpnet.losses` shows."""


@dataclass(frozen=True)
class Absolute(Output):
    """The absolute error. The network learns the median, which outliers hardly move.

    Examples
    --------
    >>> from xpnet import Network, losses
    >>> Network.from_weights([([[1.0]], [0.0])], output=losses.Absolute()).loss([[2.0]], [5.0])
    3.0
    """

    scaling = "median"
    settles = True

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return xp.abs(z - y)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        return xp.astype(z > y, z.dtype) - xp.astype(z < y, z.dtype)

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return scale


@dataclass(frozen=True)
class Huber(Output):
    """Half the squared error up to `delta`, and a straight line from there on.

    Parameters
    ----------
    delta : float
        The size of error at which the two meet, in the target's own units.

    Examples
    --------
    >>> from xpnet import Network, losses
    >>> Network.from_weights([([[1.0]], [0.0])], output=losses.Huber(1.0)).loss([[2.0]], [5.0])
    2.5
    """

    delta: float = 1.0

    scaling = "median"
    settles = True

    def __post_init__(self) -> None:
        vars(self).update(delta=check_number("delta", self.delta, positive=True))

    def loss(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        size = xp.abs(z - y)
        curved = xp.minimum(size, cast(xp, c["huber.delta"], z.dtype))
        return curved * cast(xp, c["huber.boost"], z.dtype) * (size - 0.5 * curved)

    def slope(self, xp: Namespace, z: Array, y: Array, c: Arrays) -> Array:
        delta = cast(xp, c["huber.delta"], z.dtype)
        return xp.maximum(xp.minimum(z - y, delta), -delta) * cast(xp, c["huber.boost"], z.dtype)

    def constants(self, xp: Namespace, targets: int, scale: Array | None) -> dict[str, Array]:
        if scale is None:
            ones = xp.ones((1, targets))
            return {"huber.delta": self.delta * ones, "huber.boost": ones}
        return {"huber.delta": self.delta / scale, "huber.boost": self._boost(xp, scale)}

    def unit(self, xp: Namespace, scale: Array) -> Array:
        return scale**2 / self._boost(xp, scale)

    def _boost(self, xp: Namespace, scale: Array) -> Array:
        """A factor that keeps the slopes from vanishing where `delta` is tiny beside `scale`."""
        return xp.maximum(scale / self.delta, 1.0)
