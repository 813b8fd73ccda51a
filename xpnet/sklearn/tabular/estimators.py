"""`TabularClassifier` and `TabularRegressor`: their targets, and what they predict."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import StrOptions

from ...devices import Device
from ...scaling import learn_targets
from ..labels import Labels
from .base import BaseTabular, HostScore
from .targets import check_labels, check_values, wild

ENCODED_CLASSES = 8
"""The commonest classes, whose rates describe the levels of a large category."""
LEAST_PROBABILITY = 1e-7
"""Closer to 0 or 1 than this, float32 outputs are rounding."""


class TabularClassifier(HostScore, ClassifierMixin, BaseTabular):
    """A blend of small networks that classifies the rows of a raw table, with nothing to tune.

    Parameters
    ----------
    n_members : int, optional
        The networks of each of the three kinds. By default 2, or 4 below 3,000 rows.
    hidden_layer_sizes : sequence of int
    epochs : int, optional
        By default 64: more for 224 rows or fewer, and fewer beyond 20,000.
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
    blend_ : dict
        The share of the prediction that each (kind of network, epochs trained) has.
    n_members_, epochs_ : int
        The values that were used.
    """

    _parameter_constraints: ClassVar[dict] = {
        **BaseTabular._parameter_constraints,
        "class_weight": [Mapping, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        *,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | int = (128, 128, 128),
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
        """Return each row's likeliest class."""
        codes = [self._probabilities(block).argmax(axis=1) for block in self._outputs(X)]
        return self._labels.decode(np.concatenate(codes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, with a column for each of `classes_`."""
        return np.concatenate([self._probabilities(block) for block in self._outputs(X)])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`, which is always finite."""
        return np.log(self.predict_proba(X))

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        chances = np.maximum(self._labels.probabilities(outputs), LEAST_PROBABILITY)
        return chances / chances.sum(axis=1, keepdims=True)

    def _learn_target(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[int, str]:
        self._labels = labels = Labels.learn(check_labels(y))
        self.classes_ = labels.classes
        self._class_totals = labels.totals(labels.encode(y), weight)
        return labels.outputs, labels.output

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        codes = self._labels.encode(y, name)
        return codes, self._labels.weigh(self.class_weight, codes, weight, self._class_totals)

    def _describe_target(self, y: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-self._class_totals, kind="stable")
        rates = (y == commonest[: min(self._labels.outputs, ENCODED_CLASSES)]).astype(np.float64)
        centre, scale = learn_targets(rates, None)
        return (rates - centre) / scale


class TabularRegressor(HostScore, RegressorMixin, BaseTabular):
    """A blend of small networks that predicts a number from a raw table, with nothing to tune.

    It minimises the squared error, and predicts within the range of the training targets. Its
    parameters and attributes are `TabularClassifier`'s, less those about classes.

    Attributes
    ----------
    wild_rows_ : array of int
        The training rows that were left out since their target is far beyond all others, as 9999
        for "unknown" is. Most tables have none.
    """

    def predict(self, X: Any) -> np.ndarray:
        """Return a value for each row."""
        outputs = np.concatenate(list(self._outputs(X)))
        return (outputs * self._scaler.scale + self._scaler.centre).clip(*self._range)[:, 0]

    def _screen(self, y: np.ndarray, weight: np.ndarray | None, name: str) -> np.ndarray | None:
        counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        rows = counted[wild(check_values(y, name)[counted, 0])]
        if name == "y":
            self.wild_rows_ = rows
        if len(rows):
            weight = np.ones(len(y)) if weight is None else weight
            weight[rows] = 0
        return weight

    def _learn_target(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[int, str]:
        counted = slice(None) if weight is None else weight > 0
        values = check_values(y, "y")[counted]
        self._scaler = learn_targets(values, None if weight is None else weight[counted, None])
        self._range = values.min(), values.max()
        return 1, "linear"

    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        scaled = (check_values(y, name) - self._scaler.centre) / self._scaler.scale
        return scaled.astype(np.float32), weight
