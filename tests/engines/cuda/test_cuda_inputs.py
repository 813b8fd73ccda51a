"""Data on its way to a card, and other libraries' data that is on one."""

import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xpnet
from xpnet import devices
from xpnet.data import tables
from xpnet.data.tables import Table
from xpnet.devices import device_of, resolve, to_host
from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(12, 2))
CODES = np.arange(12) % 3
FRAME = pd.DataFrame({"size": X[:, 0], "count": CODES, "flag": X[:, 1] > 0})
SMALL = {"hidden_layer_sizes": 2, "max_iter": 2, "random_state": 0}


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame, np.int32])
@pytest.mark.parametrize("staged_bytes", [0, devices.STAGED_BYTES])
def test_a_host_table_goes_to_the_card_in_one_copy(machine, monkeypatch, form, staged_bytes):
    monkeypatch.setattr(devices, "STAGED_BYTES", staged_bytes)
    monkeypatch.setattr(tables, "BLOCK", 64)
    data, card = form(np.arange(3000.0).reshape(-1, 3)), resolve("cuda")
    machine.log.clear()
    matrix = Table(data, "X").matrix(card)
    assert (machine.count("copy"), machine.count("operation")) == (1, 0)
    assert matrix.flags.c_contiguous
    assert_array_equal(to_host(matrix), data)


def tensor_on(card, values):
    """A PyTorch tensor that, like one on a card, lends its memory only to CuPy."""
    torch = pytest.importorskip("torch")

    class OnCard(torch.Tensor):
        def __dlpack_device__(self):
            return 2, card.device

        def __dlpack__(self, **settings):
            if settings or self.requires_grad:
                raise BufferError("Unsupported device in DLTensor")
            return card.asarray(self.numpy(force=True))

        def numpy(self, force=False):
            if not force:
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return super().numpy(force=True)

    return torch.tensor(values).as_subclass(OnCard)


def test_a_classifier_trains_on_pytorchs_cuda_tensors(machine):
    card, weight = resolve("cuda"), 1.0 + CODES
    expected = MLPClassifier(**SMALL).fit(X, CODES, weight)
    rows, *targets = (tensor_on(card, values) for values in (X, CODES, weight))
    model = MLPClassifier(**SMALL, device="cuda").fit(rows.requires_grad_(), *targets)
    found = model.predict_proba(rows)
    assert device_of(found) == card
    assert_allclose(to_host(found), expected.predict_proba(X))
    assert_array_equal(to_host(model.predict(rows)), expected.predict(X))


def test_without_cupy_a_cuda_tensor_goes_through_the_host(machine, monkeypatch):
    rows, labels = (tensor_on(resolve("cuda"), values) for values in (X, CODES))
    monkeypatch.setitem(sys.modules, "cupy", None)
    expected = MLPClassifier(**SMALL).fit(X, CODES).predict_proba(X)
    assert_array_equal(MLPClassifier(**SMALL).fit(rows, labels).predict_proba(rows), expected)


class Cudf:
    """What xpnet may use of a cuDF series, with the habits that cuDF's source shows."""

    __module__ = "cudf.core.frame"

    def __init__(self, data):
        self._data, self.ndim, self.shape = data, data.ndim, data.shape

    dtype = property(lambda self: self._data.dtype)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a host NumPy array is not allowed")

    def to_numpy(self):
        raise AssertionError("this casts text and dates, and refuses nulls")

    def to_pandas(self):
        return self._data

    def astype(self, dtype):
        """It parses text, and counts the ticks of dates."""
        return type(self)(self._data.apply(pd.to_numeric).astype(dtype))

    def to_cupy(self, na_value=None):
        return resolve("cuda").asarray(np.asfortranarray(self._data.fillna(na_value)))


class CudfFrame(Cudf):
    __module__ = "cudf.core.dataframe"
    columns = property(lambda self: self._data.columns)
    dtypes = property(lambda self: self._data.dtypes)

    def head(self, rows):
        return CudfFrame(self._data.head(rows))

    @property
    def iloc(self):
        data = self._data
        return type("Indexer", (), {"__getitem__": lambda _, key: CudfFrame(data.iloc[key])})()


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype("float32"),
        FRAME.assign(count=pd.Categorical(10 * CODES), flag=Decimal("1.5")),
    ],
    ids=["numbers", "float32", "categories and decimals"],
)
def test_a_cudf_frame_is_read_as_pandas_is(machine, frame):
    net, labels = xpnet.Network((3, 3), seed=0), pd.Series(CODES)
    net.fit(CudfFrame(frame), Cudf(labels), epochs=1)
    found = net.forward(CudfFrame(frame.iloc[:, ::-1]))
    assert device_of(found) == "cuda:0"
    twin = xpnet.Network((3, 3), seed=0)
    twin.fit(frame, labels, epochs=1)
    assert_allclose(to_host(found), twin.forward(frame), rtol=1e-5)

    words = pd.Series(["a", "b", "c"] * 4)
    model = MLPClassifier(**SMALL).fit(CudfFrame(frame), Cudf(words), Cudf(labels + 1))
    expected = clone(model).fit(frame, words, labels + 1)
    assert list(model.feature_names_in_) == list(frame)
    assert_array_equal(model.predict(CudfFrame(frame)), expected.predict(frame))
    found = to_host(model.predict_proba(CudfFrame(frame)))
    assert_allclose(found, expected.predict_proba(frame), rtol=1e-5, strict=True)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(CudfFrame(frame.iloc[:, ::-1]))


def test_numbered_columns_of_a_cudf_frame_are_read_by_name(machine):
    frame = FRAME.set_axis([2021, 2022, 2023], axis=1)
    model = MLPRegressor(**SMALL).fit(CudfFrame(frame), X[:, 0])
    assert_allclose(to_host(model.predict(CudfFrame(frame.iloc[:, ::-1]))), model.predict(frame))


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (pd.date_range("2024", periods=12), TypeError, "column 'count' of X holds dates"),
        (CODES.astype(str), TypeError, "column 'count' of X holds text"),
        (pd.array([*CODES[1:], None]), ValueError, "missing value .* row 11, column 'count'"),
    ],
)
def test_what_is_no_number_in_a_cudf_frame_is_refused_by_name(machine, column, error, message):
    frame = CudfFrame(FRAME.assign(count=column))
    for fit in (xpnet.Network((3, 3)).fit, MLPRegressor(**SMALL).fit):
        with pytest.raises(error, match=message):
            fit(frame, CODES)
