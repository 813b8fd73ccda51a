"""The optimisers' update rules, for one parameter `w` with gradient `g`.

`s` holds the settings; a term whose setting is absent is left out. `t` counts steps from 1.
"""

from collections.abc import Sequence

from .types import Array, Namespace, Scalars


def sgd(
    xp: Namespace, w: Array, g: Array, slots: Sequence[Array], s: Scalars, t: int
) -> list[Array]:
    """Return the new `w`, then the new velocity if there is momentum.

    PyTorch applies the learning rate after the velocity (`rate`), scikit-learn before (`gain`).
    """
    if "weight_decay" in s:
        g = g + s["weight_decay"] * w
    if "momentum" not in s:
        return [w - (s["rate"] * s["gain"]) * g]
    push = s["gain"] * g
    velocity = s["momentum"] * slots[0] + push
    direction = push + s["lookahead"] * velocity if "lookahead" in s else velocity
    return [w - s["rate"] * direction, velocity]


def adam(
    xp: Namespace, w: Array, g: Array, slots: Sequence[Array], s: Scalars, t: int
) -> list[Array]:
    """Return the new `w` and the two new moments (Kingma and Ba, 2015).

    PyTorch adds epsilon after the bias correction (`eps`), scikit-learn before (`raw_eps`).
    """
    if "weight_decay" in s:
        g = g + s["weight_decay"] * w
    if "shrink" in s:
        w = w * (1 - s["rate"] * s["shrink"])
    m = s["beta1"] * slots[0] + (1 - s["beta1"]) * g
    v = s["beta2"] * slots[1] + (1 - s["beta2"]) * (g * g)
    correction = (1 - s["beta2"] ** t) ** 0.5
    step_size = s["rate"] * correction / (1 - s["beta1"] ** t)
    return [w - step_size * m / (xp.sqrt(v) + (s["eps"] * correction + s["raw_eps"])), m, v]
