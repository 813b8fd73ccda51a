"""A column means the same in every library's vector, or is refused with its cause."""

import copy
import pickle
from decimal import Decimal

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xpnet
from xpnet.sklearn import MLPClassifier, MLPRegressor
from xpnet.sklearn.checks import host_values

pl = pytest.importorskip("polars")

pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(6, 2))
SMALL = {"hidden_layer_sizes": 2, "max_iter": 2, "random_state": 0}


def arrow_backed(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


ANY_VALUES = {
    "list": list,
    "objects": lambda v: np.array(v, object),
    "pandas nullable": pd.array,
    "pandas nullable series": lambda v: pd.Series(pd.array(v)),
    "pandas categorical": pd.Categorical,
    "pandas categorical of nullable": lambda v: pd.Series(pd.Categorical(pd.array(v))),
    "pandas index": lambda v: pd.Index(pd.array(v)),
    "pandas arrow": lambda v: arrow_backed(pa.array(v)),
    "pandas arrow dictionary": lambda v: arrow_backed(pa.array(v).dictionary_encode()),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunked": lambda v: pa.chunked_array([pa.array(v)[:2], pa.array(v)[2:]]),
    "arrow chunked dictionary": lambda v: pa.chunked_array([pa.array(v).dictionary_encode()]),
}
WHOLE_NUMBERS = ANY_VALUES | {"polars 128 bits": lambda v: pl.Series(v, dtype=pl.Int128)}
TEXT = ANY_VALUES | {
    "numpy strings": lambda v: np.array(v, np.dtypes.StringDType(na_object=None)),
    "polars categorical": lambda v: pl.Series(v, dtype=pl.Categorical),
    "arrow views": lambda v: pa.array(v, pa.string_view()),
    "pandas arrow views": lambda v: arrow_backed(pa.array(v, pa.string_view())),
    "arrow dictionary of views": lambda v: pl.Series(v, dtype=pl.Categorical).to_arrow(
        compat_level=pl.CompatLevel.newest()
    ),
}
VECTORS = [
    pytest.param(make, labels, id=f"{name}-{labels[0]}")
    for makers, labels in [(WHOLE_NUMBERS, [0, 1]), (ANY_VALUES, [False, True]), (TEXT, ["a", "b"])]
    for name, make in makers.items()
]


@pytest.mark.parametrize(("make", "labels"), VECTORS)
def test_a_vector_keeps_its_values_and_their_type(make, labels):
    found = host_values(make(labels * 3), "y")
    assert type(found) is np.ndarray
    assert repr(found.tolist()) == repr(labels * 3)
    assert found.dtype != object or labels == ["a", "b"]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, Decimal("NaN"), np.float32("nan")])
def test_a_gap_in_a_list_of_text_is_refused(gap):
    with pytest.raises(ValueError, match="missing value at row 2"):
        host_values(["a", "nan", gap], "y")


@pytest.mark.parametrize("form", [lambda masked: masked, list])
def test_a_masked_value_is_refused(form):
    assert_array_equal(host_values(form(np.ma.array([1, 2], mask=False)), "y"), [1, 2])
    with pytest.raises(ValueError, match=r"y has a masked value at \(1,\)"):
        host_values(form(np.ma.array([1, 2], mask=[False, True])), "y")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_targets_becomes_a_matrix(frame):
    assert_array_equal(host_values(frame({"a": [1, 2], "b": [0.5, 4.0]}), "y"), [[1, 0.5], [2, 4]])


def test_decimals_and_other_namespaces_become_numbers():
    elsewhere = array_api_strict.asarray([1.5, 2], device=array_api_strict.Device("device1"))
    for values in (elsewhere, [Decimal("1.5"), Decimal(2)], pa.array([Decimal("1.5"), Decimal(2)])):
        assert_array_equal(host_values(values, "y"), np.array([1.5, 2]), strict=True)


@pytest.mark.parametrize(("make", "labels"), VECTORS)
def test_a_classifier_answers_in_the_type_of_its_labels(make, labels):
    expected = MLPClassifier(**SMALL).fit(X, np.array(labels * 3)).predict(X)
    found = MLPClassifier(**SMALL).fit(X, make(labels * 3)).predict(X)
    assert repr(found.tolist()) == repr(expected.tolist())
    with pytest.raises(ValueError, match="y contains NaN"):
        MLPClassifier(**SMALL).fit(X, make([*labels, None, *labels, labels[0]]))


@pytest.mark.parametrize("make", WHOLE_NUMBERS.values(), ids=WHOLE_NUMBERS)
def test_numbers_serve_as_targets_and_weights(make):
    values, net = [3, 1, 4, 1, 5, 9], xpnet.Network((2, 1), output="linear", seed=0)
    assert net.loss(X, make(values), make(values)) == net.loss(X, values, values)
    plain = MLPRegressor(**SMALL).fit(X, values, values)
    assert MLPRegressor(**SMALL).fit(X, make(values), make(values)).loss_ == plain.loss_
    gapped = make([3, 1, None, 1, 5, 9])
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) at row 2"):
        net.loss(X, gapped)
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        MLPRegressor(**SMALL).fit(X, values, gapped)


@pytest.mark.parametrize("make", TEXT.values(), ids=TEXT)
def test_a_network_refuses_text_by_name(make):
    with pytest.raises(TypeError, match="y holds text"):
        xpnet.Network((2, 1)).loss(X, make(["a", None, "b"] * 2))


def dictionary(values):
    return pa.chunked_array([pa.array(values).dictionary_encode()])


@pytest.mark.parametrize(
    "table",
    [
        lambda a, b: pl.DataFrame({"a": pl.Series(a, dtype=pl.Int128), "b": b}),
        lambda a, b: pa.table({"a": dictionary(a), "b": b}),
        lambda a, b: pd.DataFrame({"a": arrow_backed(dictionary(a)), "b": b}),
    ],
    ids=["polars", "arrow", "pandas"],
)
def test_inputs_of_rare_types(table):
    a, y = [3, 1, 4, 1, 5, 9], X[:, 0]
    plain, net = pd.DataFrame({"a": a, "b": y}), xpnet.Network((2, 1), seed=0)
    assert_array_equal(net.forward(table(a, y)), net.forward(plain))
    model = MLPRegressor(**SMALL).fit(table(a, y), y)
    assert_array_equal(
        model.predict(table(a, y)), MLPRegressor(**SMALL).fit(plain, y).predict(plain)
    )
    for predict in (net.forward, model.predict):
        with pytest.raises(ValueError, match="NaN"):
            predict(table([3, None, *a[2:]], y))


def test_text_in_arrow_views_is_refused_as_inputs():
    table = pa.table({"a": pa.array(["x", None] * 3, pa.string_view()), "b": X[:, 0]})
    with pytest.raises(TypeError, match="holds text"):
        xpnet.Network((2, 1)).forward(table)
    with pytest.raises(ValueError, match="could not convert string"):
        MLPRegressor(**SMALL).fit(table, X[:, 0])


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "X_val", "y_val"])
def test_an_estimator_refuses_what_is_masked(name):
    data = {"X": X, "y": X[:, 0], "sample_weight": np.ones(6), "X_val": X, "y_val": X[:, 0]}
    model = MLPRegressor(**SMALL).fit(**{k: np.ma.array(v, mask=False) for k, v in data.items()})
    masked = np.ma.masked_equal(data[name], data[name].flat[3])
    with pytest.raises(ValueError, match="has a masked value"):
        model.fit(**data | {name: masked})
    if name == "X":
        with pytest.raises(ValueError, match=r"X has a masked value at \(1, 1\)"):
            model.predict(masked)


def years(*names):
    return pd.DataFrame(X, columns=names)


def test_columns_that_are_numbered_are_read_by_name():
    model = pickle.loads(pickle.dumps(MLPRegressor(**SMALL).fit(years(2021, 2022), X[:, 0])))
    expected, swapped = model.predict(years(2021, 2022)), years(2021, 2022)[[2022, 2021]]
    assert_array_equal(model.predict(swapped), expected)
    assert_array_equal(model.predict(X), expected)
    twin = copy.deepcopy(model).partial_fit(swapped, X[:, 0])
    assert_array_equal(twin.predict(X), model.partial_fit(X, X[:, 0]).predict(X))
    for other in (years(2022, 2023), years(0, 1), years("a", "b")):
        with pytest.raises(ValueError, match=r"missing \['2021'"):
            model.predict(other)
    assert len(model.fit(X, X[:, 0]).predict(years(2022, 2023))) == len(X)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    ("trained", "given", "order"),
    [
        (("2021", "2022"), (2022, 2021), [1, 0]),
        ((2021, 2022), ("2022", "2021"), [1, 0]),
        ((0, 1), (1, 0), [1, 0]),
        (("1", "0"), (0, 1), [1, 0]),
        (("a", "b"), (0, 1), [0, 1]),
        ((0, 1), ("a", "b"), [0, 1]),
    ],
)
def test_numbers_match_their_text_and_positions_match_any_text(trained, given, order):
    model = MLPRegressor(**SMALL).fit(years(*trained), X[:, 0])
    assert_array_equal(model.predict(years(*given)), model.predict(X[:, order]))
