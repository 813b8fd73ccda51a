"""`TabularClassifier` and `TabularRegressor`: checks, targets and attributes around the blend."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, _fit_context
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from ...devices import Device, resolve
from ...errors import check_count
from ...scaling import learn_targets
from ..checks import host_values
from ..labels import Labels
from ..versions import Versioned
from . import version1
from .blend import Labelled, fit_blend, mix
from .features import Encoder, Inputs
from .members import Plan, default_batch_size, default_epochs, default_members
from .names import find_columns, learn_names
from .reading.columns import Column
from .reading.sources import open_table
from .reading.values import Unreadable
from .targets import check_labels, check_values, wild

ENCODED_CLASSES = 8
"""The commonest classes, whose rates describe the levels of a large category."""
LEAST_PROBABILITY = 1e-7
"""Closer to 0 or 1 than this, float32 outputs are rounding."""
FEW_ROWS = 8
"""Up to so many rows are read a value at a time."""


class HostScore:
    """scikit-learn's `score`, for targets of any library and on any device."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        """
        y, weight = host_values(y, "y"), host_values(sample_weight, "sample_weight")
        return float(super().score(X, y, weight))  # type: ignore[misc]


class BaseTabular(Versioned, ABC):
    """A fit that fails or is interrupted changes nothing."""

    _state_version = 2
    _parameter_constraints: ClassVar[dict] = {
        "n_members": [Interval(Integral, 1, None, closed="left"), None],
        "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
        "epochs": [Interval(Integral, 1, None, closed="left"), None],
        "device": [str, Device],
        "random_state": ["random_state"],
        "progress": ["boolean", None],
    }

    def __init__(
        self,
        *,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | int = (128, 128, 128),
        epochs: int | None = None,
        device: str | Device = "cpu",
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.n_members = n_members
        self.hidden_layer_sizes = hidden_layer_sizes
        self.epochs = epochs
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @abstractmethod
    def _learn_target(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[int, str]:
        """Learn what `_encode_target` needs. Return the networks' number and kind of outputs."""

    @abstractmethod
    def _encode_target(
        self, y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`y` as a float32 column, and the rows' weights in the loss."""

    def _screen(self, y: np.ndarray, weight: np.ndarray | None, name: str) -> np.ndarray | None:
        """The rows' weights, with zero for those whose target cannot be meant."""
        return weight

    def _describe_target(self, y: np.ndarray) -> np.ndarray:
        """Standardised columns, for judging inputs and for describing a category's levels."""
        return y.astype(np.float64)

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Encode the table, train the networks and blend them.

        Parameters
        ----------
        X : data frame, Arrow table, array, or list of rows or of dicts
            Numbers, booleans, text, categories, dates and durations, any of which may be missing.
        y : of shape (n_samples,)
        sample_weight : of shape (n_samples,), optional
            Only the ratios matter. Rows with a weight of zero are left out.
        X_val, y_val, sample_weight_val : optional
            Rows to choose the blend on. The networks then hold out none of `X`.
        """
        before = dict(vars(self))
        try:
            self._fit((X, y, sample_weight), (X_val, y_val, sample_weight_val))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("_state_version") == 1:
            state["_state_version"] = 2
            if "_encoder" in state:
                version1.upgrade(state["_encoder"])
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, data: tuple, validation: tuple) -> None:
        device, rng = resolve(self.device), check_random_state(self.random_state)
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        hidden = tuple(check_count("each of hidden_layer_sizes", size) for size in sizes)
        columns, y, weight = self._check_rows(*data)
        outputs, output = self._learn_target(y, weight)
        columns, y, weight = self._counted_rows(columns, y, weight, "y")
        self._encoder = encoder = Encoder()
        targets = self._describe_target(y)
        rows = Labelled(encoder.learn(columns, targets, rng.randint(2**31)), y, weight)
        held = self._read_validation(*validation)

        self.n_members_ = int(self.n_members or default_members(len(y)))
        self.epochs_ = int(self.epochs or default_epochs(len(y)))
        batch_size = default_batch_size(len(y))
        plan = Plan(hidden, outputs, output, self.epochs_, batch_size, device, self.progress)
        self._parts = fit_blend(plan, self.n_members_, rows, targets, held, rng)
        self._placed = self.device
        self.blend_ = {(part.kind.name, part.epochs): part.share for part in self._parts}
        kinds = {place: reading.kind for place, reading in encoder.readings.items()}
        self.feature_kinds_ = [kinds.get(place, "unused") for place in range(len(columns))]

    def _check_rows(
        self, X: Any, y: Any, weight: Any, suffix: str = ""
    ) -> tuple[list[Column], np.ndarray, np.ndarray | None]:
        source = open_table(X, f"X{suffix}")
        if not suffix:
            learn_names(self, source)
        columns = [source.column(place) for place in find_columns(self, source)]
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = column_or_1d(host_values(y, f"y{suffix}"), warn=True)
        if len(y) != (rows := len(columns[0].values)):
            raise ValueError(f"X{suffix} has {rows} rows, but y{suffix} has {len(y)}")
        if (weight := host_values(weight, f"sample_weight{suffix}")) is not None:
            weight = _check_sample_weight(weight, y, dtype=np.float64, ensure_non_negative=True)
            weight = weight / weight.max()
        return columns, y, self._screen(y, weight, f"y{suffix}")

    def _counted_rows(
        self, columns: list[Column], y: np.ndarray, weight: np.ndarray | None, name: str
    ) -> tuple[list[Column], np.ndarray, np.ndarray | None]:
        """The rows that have any weight, with their targets encoded."""
        y, weight = self._encode_target(y, weight, name)
        if weight is None or weight.all():
            return columns, y, weight
        if not len(rows := np.flatnonzero(weight)):
            raise ValueError(f"class_weight leaves every row of {name} with a weight of zero")
        return [column.take(rows) for column in columns], y[rows], weight[rows]

    def _read_validation(self, X: Any, y: Any, weight: Any) -> Labelled | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError("validation needs both X_val and y_val")
        columns, y, weight = self._counted_rows(*self._check_rows(X, y, weight, "_val"), "y_val")
        return Labelled(self._encoder.read(columns), y, weight)

    def _outputs(self, X: Any) -> Iterator[np.ndarray]:
        """The blend's outputs, a block of rows at a time."""
        if "_parts" not in vars(self):  # the check itself is slow beside one row's prediction
            check_is_fitted(self, "_parts")
        blocks = self._inputs(X)
        if self.device != self._placed:
            self._parts = [
                part._replace(networks=[network.to(self.device) for network in part.networks])
                for part in self._parts
            ]
            self._placed = self.device
        return (mix(self._parts, inputs) for inputs in blocks)

    def _inputs(self, X: Any) -> Iterable[Inputs]:
        source = open_table(X)
        places = find_columns(self, source)
        if source.count <= FEW_ROWS and (rows := source.rows()) is not None:
            with suppress(Unreadable):  # reading by column then raises, with the column's name
                return [self._encoder.read_rows(rows, places)]
        return self._encoder.read([source.column(place) for place in places]).blocks()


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
