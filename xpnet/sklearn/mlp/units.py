"""How far an estimator scales its data: only as far as the run needs.

A standardised network learns fastest, so on a small table it also overfits soonest. Settings that
were chosen for scikit-learn count on the slower pace of the data's own units. Those are therefore
kept where they are moderate and the run is long enough to learn in them. The constants were chosen
with benchmarks/drop_in.py.
"""

from typing import Any, NamedTuple

import numpy as np

from ...data.scaling import Moments, Scaler
from ...data.survey import Columns
from ...state.checkpoint import Checkpoint
from .descent import batch_size
from .weights import with_layers

FEWEST_ROWS, LEAST_ROOM = 10, 0.2
"""Tables of fewer rows cannot be judged, and with fewer parameters per row little is overfitted."""
LEAST_SCALE, MOST_SCALE, MOST_CENTRE = 0.01, 8, 10
"""The bounds of a moderate column, on which a network can be trained raw."""
MOST_RATIO = 10
"""How many times a moderate column's scale its own centre may be, and the table's typical scale."""
MOST_BOOST = 8
"""How many times its far values may raise a column's deviation, if a classifier takes it raw."""
NEAR_STANDARD = 0.5
"""The typical scale from which moderate columns are not worth magnifying."""
RAW_PACE, SCALED_PACE = 0.05, 0.15
"""The inputs' scale times a run's length: that lets them stay raw, and that magnifying aims at."""
LEAST_TARGET = 0.15
"""The deviation below which a raw target drowns in the outputs of a new network."""
GROWTH = 25
"""The size that a network's output can reach in a run, over the square of the run's length."""
SGD_STRETCH = 0.05
"""The most that the target's size times SGD's rate may be, since its steps grow with the target."""
LEAST_STRETCH, MOST_STRETCH = 2, 100
"""The least stretch that is worth making, and the most over the parameters per row squared."""
LEAST_START = 0.3
"""The least factor for the last layer's first weights."""
SLIGHT = 1e-4
"""scikit-learn's default `alpha` and `tol`, which hold no scaled network back."""
LOOSE_TOL = 1e-3
"""With this `tol`, over the target's variance, a run may end at any time."""
SOON = 0.05
"""The share of the size that an output can reach, which it reaches early in a run."""
SHORT_LBFGS = 30
"""The iterations below which L-BFGS is far from converging."""


class Units(NamedTuple):
    """How the scaling departs from the standard one. A model's first call settles it."""

    least_scale: float | None = None
    """If given, moderate columns are magnified to this scale at most, and never shrunk."""
    centre_inputs: bool = True
    """Whether moderate columns are centred."""
    stretch: float = 1.0
    """The deviation of the scaled target."""
    centre_target: bool = True
    calm_start: bool = False
    """Whether a new network's outputs shrink with the target, as they would in raw units."""

    @classmethod
    def choose(
        cls, model: Any, point: Checkpoint, columns: Columns, x: Scaler, rows: int, stream: bool
    ) -> "Units":
        """Suit the settings of `model` to `columns`, whose standard scaler of inputs is `x`."""
        room, y = point.n_parameters / rows, columns.y
        if rows < FEWEST_ROWS or room < LEAST_ROOM:
            return cls()
        if y and (point.net.output != "linear" or y.for_targets().flat.any()):
            y = None
        deviation = float(y.deviation.min()) if y else 1.0
        length = 0.0 if stream else _length(model, rows, deviation)
        units = cls(calm_start=y is not None)
        alike = MOST_RATIO * x.scale.min() >= _typical(x)
        tame = columns.y is not None or np.max(columns.boost) <= MOST_BOOST
        if alike and tame and _is_moderate(x).all():
            units = units._for_inputs(model, x, length * max(len(point.net.sizes) - 2, 1))
        return units._for_target(model, y, length, room) if y else units

    def _for_target(self, model: Any, y: Moments, length: float, room: float) -> "Units":
        deviation, reach = float(y.deviation.min()), GROWTH * length**2
        most = min(reach, MOST_STRETCH * (max(room, 1) if model.solver == "lbfgs" else room) ** 2)
        if model.solver == "sgd":  # momentum lengthens its steps, and magnified inputs do too
            most = min(most / (1 - model.momentum + 1e-9), SGD_STRETCH / model.learning_rate_init)
            most = 1 if self.least_scale == 1 else most
        stretch = min(deviation, most if most >= LEAST_STRETCH else 1)
        if self.centre_inputs or not length or deviation < LEAST_TARGET:
            return self._replace(stretch=max(stretch, 1))
        # Raw inputs, and perhaps a raw scale: then the centre stays too, if it is soon reached.
        near = max(1, min(SOON * reach, MOST_RATIO * deviation))
        raw = stretch == deviation and np.abs(y.mean).max() <= near
        return self._replace(stretch=stretch, centre_target=not raw)

    def _for_inputs(self, model: Any, x: Scaler, length: float) -> "Units":
        typical = _typical(x)
        if model.solver == "sgd":  # whose steps, unlike Adam's, shrink with the inputs
            length *= min(typical, 1)
        large = typical >= NEAR_STANDARD
        if typical * length >= RAW_PACE or (large and np.abs(x.centre).mean() <= typical):
            return self._replace(least_scale=0.0, centre_inputs=False)
        wanted = SCALED_PACE / max(length, SCALED_PACE)
        return self._replace(least_scale=min(wanted, NEAR_STANDARD) if large else wanted)

    def inputs(self, standard: Scaler) -> Scaler:
        if self.least_scale is None:
            return standard
        (centre, scale), moderate = standard, _is_moderate(standard)
        centre = centre if self.centre_inputs else np.where(moderate, 0, centre)
        return Scaler(
            centre, np.where(moderate, scale / np.maximum(scale, self.least_scale), scale)
        )

    def targets(self, standard: Scaler) -> Scaler:
        if self.stretch == 1 and self.centre_target:
            return standard
        centre = standard.centre if self.centre_target else np.zeros_like(standard.centre)
        return Scaler(centre, standard.scale / self.stretch)

    def start(self, point: Checkpoint, boost: np.ndarray | float) -> Checkpoint:
        """A new regressor whose first outputs are no wilder than its target.

        The weights of inputs with far values shrink by their `boost`.
        """
        if point.y_scaler is None or not (self.calm_start or np.max(boost) > 1):
            return point
        layers = point.host_layers()
        layers[0] = layers[0][0] / np.transpose(boost), layers[0][1]
        if self.calm_start:
            factor = np.clip(1 / point.y_scaler.scale, LEAST_START, 1)
            layers[-1] = layers[-1][0] * factor, layers[-1][1] * factor
        return with_layers(point, layers)


def scaled_settings(model: Any, point: Checkpoint) -> tuple[float, float]:
    """`alpha` and `tol` for the scaled target, as near as may be to their meaning for a raw one."""
    if point.y_scaler is None:
        return model.alpha, model.tol
    shrinking = max(float(point.y_scaler.scale.min()), 1)
    alpha = min(model.alpha, max(model.alpha / shrinking, SLIGHT))
    if model.early_stopping:  # scikit-learn watches R², which moves twice as far as the loss
        return alpha, model.tol / 2
    return alpha, min(model.tol, max(model.tol / shrinking**2, SLIGHT))


def _is_moderate(x: Scaler) -> np.ndarray:
    near_zero = np.abs(x.centre) <= np.minimum(MOST_CENTRE, MOST_RATIO * x.scale)
    return (x.scale >= LEAST_SCALE) & (x.scale <= MOST_SCALE) & near_zero


def _typical(x: Scaler) -> float:
    return float(np.sqrt(np.mean(x.scale**2)))


def _length(model: Any, rows: int, deviation: float) -> float:
    """A run's length: the rate times its steps, or 0 if it may well be cut short."""
    if model.solver == "lbfgs":
        return np.inf if model.max_iter >= SHORT_LBFGS else 0.0
    if model.early_stopping or model.tol >= LOOSE_TOL * max(deviation, 1) ** 2:
        return 0.0
    return model.learning_rate_init * model.max_iter * -(-rows // batch_size(model))
