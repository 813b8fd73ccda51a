"""Users' arrays through scikit-learn's validation, which is left out only where it must pass.

It takes longer than predicting a few rows, or than training on a small chunk.
"""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import _check_sample_weight, validate_data

from ..devices import resolve, to_host
from ..frames import FRAMES, column_names, library
from ..tables import BLOCK, Table, host_array, is_plain

DTYPES = (np.float64, np.float32)


def check_inputs(model: Any, X: Any) -> Any:
    """`X` for a prediction, which itself notices values that are not finite."""
    if (known := _recognise(model, X)) is not None:
        return known
    return validate_data(model, X, accept_sparse="csr", reset=False, skip_check_array=_is_away(X))


def explain(model: Any, X: Any) -> None:
    """Raise scikit-learn's own error for `X` if it has one, since programs look for its words."""
    if not _is_away(X):
        check_array(X, accept_sparse="csr", estimator=model, input_name="X")


def check_rows(
    model: Any, X: Any, y: Any, weight: Any, reset: bool = False, stream: bool = False
) -> tuple[Any, Any, np.ndarray | None]:
    """A data set with finite float inputs, and with `y` a vector unless it has several columns."""
    if _is_away(X):
        table = Table(validate_data(model, X, reset=reset, skip_check_array=True), "X")
        table.check_finite(X := table.matrix(resolve(model.device)))
        y = check_array(_to_host(y), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(X, y)
    elif not reset and (known := _recognise_rows(model, X, y)):
        X, y = known
    else:
        X, y = validate_data(
            model, X, y, accept_sparse="csr", multi_output=True, dtype=DTYPES, reset=reset
        )
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y.toarray() if issparse(y) else y, warn=True)
    if weight is not None:
        weight = _check_sample_weight(
            _to_host(weight),
            y,
            dtype=np.float64,
            ensure_non_negative=True,
            allow_all_zero_weights=stream,
        )
    return X, y, weight


def host_values(values: Any, name: str) -> Any:
    """Bring a target or the rows' weights to the host, as a NumPy array of the same shape.

    They may be a list, or an array, a column or a frame of any library, on any device. Booleans
    and integers stay such, also if they were nullable, categorical or Python objects. None and
    sparse matrices are returned as they are.

    Raises
    ------
    ValueError
        If a value is masked or missing. NaN among floats is left to scikit-learn's own checks,
        since programs look for their words.
    """
    if values is None or issparse(values):
        return values
    array = values if type(values) is np.ndarray else host_array(values, name)
    if array.dtype.kind in "SU" and isinstance(values, list | tuple):
        _refuse_missing(np.array(values, object), name)  # NumPy has turned NaN into "nan"
    if array.dtype.kind not in "OT" or not array.ndim:
        return array
    array = array.astype(object, copy=False)
    kinds = _refuse_missing(array, name)
    if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
        return array
    numbers = np.array(array.tolist())
    return numbers.astype(np.float64) if numbers.dtype == object else numbers


def _refuse_missing(objects: np.ndarray, name: str) -> set[type]:
    """Raise for None, NaN, NaT or NA. Return the types of `objects`."""
    kinds = set(map(type, objects.flat))
    if kinds <= {str, bytes, int, bool}:
        return kinds
    for place, value in np.ndenumerate(objects):
        absent = value is None or type(value).__name__ in ("NAType", "NaTType")
        if absent or (isinstance(value, Real | Decimal) and value != value):
            raise ValueError(
                f"Input {name} contains NaN or another missing value at row {place[0]}; "
                "fill it or drop its row"
            )
    return kinds


def _recognise(model: Any, X: Any) -> Any:
    """`X` as a float matrix if it plainly has the model's columns, or else None."""
    names = vars(model).get("feature_names_in_")
    if names is not None:
        if library(X) not in FRAMES or column_names(X) != tuple(names):
            return None
        frame = FRAMES[library(X)](X)
        if len(X) * len(names) > BLOCK or any(frame.doubtful_columns()):
            return None
        X = np.ascontiguousarray(frame[slice(0, len(X))], frame.dtype)
    plain = is_plain(X) or (issparse(X) and X.format == "csr" and X.dtype in DTYPES)
    return (
        X if plain and X.shape[0] and X.shape[1:] == (vars(model).get("n_features_in_"),) else None
    )


def _recognise_rows(model: Any, X: Any, y: Any) -> tuple[Any, np.ndarray] | None:
    X, y = _recognise(model, X), y.to_numpy() if library(y) in FRAMES else y
    sound = (
        X is not None
        and type(y) is np.ndarray
        and y.ndim in (1, 2)
        and y.size >= len(y) == X.shape[0]
        and _has_no_gaps(y)
        and _has_no_gaps(X.data if issparse(X) else X)
    )
    return (X, y) if sound else None


def _has_no_gaps(array: np.ndarray) -> bool:
    if array.dtype.kind == "O":
        return set(map(type, array.flat)) == {str}
    return array.dtype.kind in "biuU" or (
        array.dtype.kind == "f" and np.isfinite(array).all().item()
    )


def _is_away(array: Any) -> bool:
    """Whether `array` belongs to a device or a namespace of which scikit-learn would make NumPy."""
    return not isinstance(array, np.ndarray | np.generic) and (
        hasattr(array, "__cuda_array_interface__") or hasattr(array, "__array_namespace__")
    )


def _to_host(array: Any) -> Any:
    return to_host(array) if _is_away(array) else array
