"""`TabularClassifier` and `TabularRegressor`: their targets, and what they predict."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions

from ...data.outliers import wild_targets
from ...data.scaling import Scaler, learn_targets
from ...devices import Device
from ...errors import check_number
from ...model.losses import Absolute, Output, Quantile
from ..labels import Labels
from .base import BaseTabular, HostScore
from .blending import mix
from .targets import check_labels, check_values

ENCODED_CLASSES = 8
"""The commonest classes, whose rates describe the levels of a large category."""
LEAST_PROBABILITY = 1e-7
"""Closer to 0 or 1 than this, float32 outputs are rounding."""


class TabularClassifier(HostScore, ClassifierMixin, BaseTabular):
    """A blend of small networks that classifies the rows of a raw table, with nothing to tune.

    Parameters
    ----------
    n_members : int, optional
        The networks of each of the four kinds. By default 2, or 4 below 3,000 rows.
    hidden_layer_sizes : sequence of int
    epochs : int, optional
        By default 18: more where those would be few steps, and fewer beyond 20,000.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights, and so shifts the probabilities towards the heavier classes.
    device : {"cpu", "cuda", "cuda:N", "auto"} or xpnet.Device
    random_state : int or RandomState, optional
    progress : bool, optional
        Show a bar. By default only on a terminal or in a notebook.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn.
    feature_kinds_ : list of str
        How each column was read: "number", "date", "category" or "unused".
    feature_importances_ : array of float
        How much the held-out loss rises when a column is shuffled, as shares that add up to 1.
        Both can be indexed by a column's name.
    blend_ : dict
        The share of the prediction that each (kind of network, epochs trained) has.
    n_members_, epochs_ : int
        The values that were used.

    Examples
    --------
    >>> from xpnet.sklearn import TabularClassifier
    >>> rows = [{"city": city, "price": f"${n}"} for city in ("Oslo", "Rome") for n in range(50)]
    >>> labels = ["north"] * 50 + ["south"] * 50
    >>> model = TabularClassifier(random_state=0).fit(rows, labels)
    >>> model.feature_kinds_
    ['category', 'number']
    >>> model.predict({"city": "Rome", "price": "$7"}).tolist()
    ['south']
    """

    _parameter_constraints: ClassVar[dict] = {
        **BaseTabular._parameter_constraints,
        "class_weight": [Mapping, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        *,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | int = (96, 96, 96),
        epochs: int | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        device: str | Device = "cpu",
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            n_members=n_members,
            hidden_layer_sizes=hidden_layer_sizes,
            epochs=epochs,
            device=device,
            random_state=random_state,
            progress=progress,
        )
        self.class_weight = class_weight

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likeliest class, or for a multilabel target 0 or 1 for each label.

        Parameters
        ----------
        X : table with training's columns, or one row as a dict

        Returns
        -------
        array of shape (rows,), or (rows, labels)
        """
        blocks = self._outputs(X)
        if self._labels.multilabel:
            return np.concatenate([block > 0.5 for block in blocks]).astype(np.int64)
        codes = [self._probabilities(block).argmax(axis=1) for block in blocks]
        return self._labels.decode(np.concatenate(codes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, with a column for each of `classes_`.

        Parameters
        ----------
        X : table with training's columns, or one row as a dict

        Returns
        -------
        array of shape (rows, classes)
        """
        return np.concatenate([self._probabilities(block) for block in self._outputs(X)])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`, which is always finite.

        Parameters
        ----------
        X : table with training's columns, or one row as a dict

        Returns
        -------
        array of shape (rows, classes)
        """
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return self._bounded(self._labels.probabilities(outputs))

    def _bounded(self, chances: np.ndarray) -> np.ndarray:
        if self._labels.multilabel:
            return chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        chances = chances.clip(LEAST_PROBABILITY, None)
        return chances / chances.sum(axis=1, keepdims=True)

    def _learn_target(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[int, str]:
        y = check_labels(y)
        labels = Labels(np.arange(y.shape[1]), multilabel=True) if y.ndim == 2 else Labels.learn(y)
        self._labels, self.classes_ = labels, labels.classes
        self._class_totals = labels.totals(labels.encode(y), weight)
        return labels.outputs, labels.output

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        codes = self._labels.encode(y, name)
        return codes, self._labels.weigh(self.class_weight, codes, weight, self._class_totals)

    def _describe_target(self, y: np.ndarray) -> np.ndarray:
        if not self._labels.multilabel:
            commonest = np.argsort(-self._class_totals, kind="stable")
            y = y == commonest[: min(self._labels.outputs, ENCODED_CLASSES)]
        return super()._describe_target(y)


class TabularRegressor(HostScore, RegressorMixin, BaseTabular):
    """A blend of small networks that predicts numbers from a raw table, with nothing to tune.

    It predicts within the range of the training targets. It has `TabularClassifier`'s parameters
    and attributes, less those about classes, and the following.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "poisson", "quantile"}
        These predict the mean, the median, the mean of a count or other amount that cannot be
        negative, and the `quantile`.
    quantile : float, optional
        Between 0 and 1. Only `loss="quantile"` reads it, and needs it.
    n_members, hidden_layer_sizes, epochs, device, random_state, progress
        As for `TabularClassifier`.

    Attributes
    ----------
    wild_rows_ : array of int
        The training rows that were left out since their target is far beyond all others, as 9999
        for "unknown" is. Most tables have none.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from xpnet.sklearn import TabularRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = TabularRegressor(random_state=0).fit(X, y)
    >>> model.predict_interval(X[:5], coverage=0.9).shape
    (5, 2)
    """

    _parameter_constraints: ClassVar[dict] = {
        **BaseTabular._parameter_constraints,
        "loss": [StrOptions({"squared_error", "absolute_error", "poisson", "quantile"})],
        "quantile": [Interval(Real, 0, 1, closed="neither"), None],
    }

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantile: float | None = None,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | int = (96, 96, 96),
        epochs: int | None = None,
        device: str | Device = "cpu",
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            n_members=n_members,
            hidden_layer_sizes=hidden_layer_sizes,
            epochs=epochs,
            device=device,
            random_state=random_state,
            progress=progress,
        )
        self.loss = loss
        self.quantile = quantile

    def predict(self, X: Any) -> np.ndarray:
        """Return a value for each row, or a column for each of several targets.

        Parameters
        ----------
        X : table with training's columns, or one row as a dict

        Returns
        -------
        array of shape (rows,), or (rows, targets)
        """
        values = self._bounded(np.concatenate(list(self._outputs(X))))
        return values[:, 0] if values.shape[1] == 1 else values

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds between which the target lies with the chance `coverage`.

        They are calibrated on the held-out rows, so they hold for rows like those. Rows that are
        harder to predict get wider intervals.

        Parameters
        ----------
        X : table with training's columns, or one row as a dict
        coverage : float
            Between 0 and 1.

        Returns
        -------
        array of shape (rows, 2), or (rows, 2, targets) for several
            The lower and the upper bounds.
        """
        coverage = check_number("coverage", coverage, below=1, positive=True)
        blocks, blend = self._inputs(X), self._blend
        if blend.spread is None or blend.record is None:
            raise ValueError("xpnet 0.1.0 kept nothing to calibrate on: fit this model again")
        pairs = [(mix([blend.spread], block), blend.outputs(block)) for block in blocks]
        quantiles, predicted = map(np.concatenate, zip(*pairs, strict=True))
        bounds = blend.record.bounds(quantiles, predicted, coverage)
        if self.loss != "quantile":
            bounds[:, 0], bounds[:, 1] = (
                np.fmin(bounds[:, 0], predicted),
                np.fmax(bounds[:, 1], predicted),
            )
        bounds = self._bounded(bounds)
        return bounds[:, :, 0] if bounds.shape[2] == 1 else bounds

    def _bounded(self, outputs: np.ndarray) -> np.ndarray:
        """In raw units, and within the range of the training targets."""
        return (outputs * self._scaler.scale + self._scaler.centre).clip(*self._range)

    def _screen(self, y: np.ndarray, weight: np.ndarray | None, name: str) -> np.ndarray | None:
        counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        values = check_values(y, name)[counted]
        rows = counted[np.any([wild_targets(target) for target in values.T], axis=0)]
        if name == "y":
            self.wild_rows_ = rows
        if len(rows):
            weight = np.ones(len(y)) if weight is None else weight
            weight[rows] = 0
        return weight

    def _learn_target(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[int, str | Output]:
        counted = slice(None) if weight is None else weight > 0
        values = check_values(y, "y")[counted]
        weight = np.ones(len(values)) if weight is None else weight[counted]
        self._range = values.min(axis=0), values.max(axis=0)
        self._scaler, output = _scaling(values, weight, self.loss, self.quantile)
        return values.shape[1], output

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        values, (centre, scale) = check_values(y, name), self._scaler
        if values.shape[1] != centre.size:
            raise ValueError(f"{name} has {values.shape[1]} target(s), but y has {centre.size}")
        if self.loss == "poisson" and (values if weight is None else values[weight > 0]).min() < 0:
            raise ValueError(f'loss="poisson" needs a {name} that is not negative')
        return ((values - centre) / scale).astype(np.float32, order="C"), weight


def _scaling(
    values: np.ndarray, weight: np.ndarray, loss: str, quantile: float | None
) -> tuple[Scaler, str | Output]:
    """The networks' output, and a scaling under which logits of zero are the best constant."""
    usual = learn_targets(values, weight[:, None])
    if loss == "squared_error":
        return usual, "linear"
    if loss == "poisson":
        if values.min() < 0 or not values.any(axis=0).all():
            raise ValueError('loss="poisson" needs a y that is not negative, and not all zero')
        return Scaler(np.zeros_like(usual.centre), usual.centre), "poisson"
    level = 0.5 if loss == "absolute_error" else quantile
    if level is None:
        raise ValueError('loss="quantile" needs a level, such as quantile=0.9')
    centre = np.quantile(values, [level], axis=0, weights=weight, method="inverted_cdf")
    distance = np.average(np.abs(values - centre), axis=0, weights=weight, keepdims=True)
    scaler = Scaler(centre, np.where(usual.flat, usual.scale, distance))
    return scaler, Absolute() if loss == "absolute_error" else Quantile([level])
