"""A network or an MLP that was trained on named columns predicts from what a service holds."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import xpnet
from xpnet.sklearn import MLPRegressor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["a", "b", 2024])
WIDER = X.rename(columns=str).iloc[:, ::-1].assign(note="text", gap=np.nan)


@pytest.fixture(scope="module")
def net():
    net = xpnet.Network((3, 4, 1), output="linear", seed=0)
    net.fit(X, X["a"] - X["b"], epochs=2)
    return net


@pytest.mark.parametrize(
    "table",
    [
        WIDER,
        pl.from_pandas(WIDER),
        pa.Table.from_pandas(WIDER),
        WIDER.to_dict("records"),
        WIDER.to_dict("list"),
        {name: pa.array(WIDER[name]) for name in WIDER},
        X.to_dict("records"),
    ],
)
def test_columns_are_found_by_name_and_others_ignored(net, table):
    assert_array_equal(net.forward(table), net.forward(X.to_numpy()))
    assert_array_equal(net.predict(table), net.predict(X.to_numpy()))


def test_one_dictionary_is_one_row(net):
    row = WIDER.iloc[0].to_dict() | {"tags": [1, 2]}
    assert_array_equal(net.predict(row), net.predict(X[:1]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"a": 1, "b": 2, 2024: 3}, {"a": 1, 2024: 3}], "row 1 of X lacks 'b'"),
        ({"a": 1, "b": None, 2024: 3}, "missing value .* at row 0, column 'b'"),
        ({"a": [1], "b": [1, 2], 2024: [3]}, "differ in length"),
        (WIDER.drop(columns=["a", "note"]).assign(c=1), r"missing \['a'\]"),
        (pd.concat([X, X["a"]], axis=1), r"unknown \['a'\]"),
    ],
)
def test_what_is_lacking_or_in_doubt_is_named(net, table, message):
    with pytest.raises(ValueError, match=message):
        net.predict(table)


def test_keys_are_never_read_by_position():
    with pytest.raises(TypeError, match="not dict"):
        xpnet.Network((2, 1)).predict({"a": 1, "b": 2})


def test_the_mlp_takes_dictionaries_and_wider_frames():
    named = X.rename(columns=str)
    mlp = MLPRegressor(hidden_layer_sizes=4, random_state=0).partial_fit(named, X["a"])
    for table in WIDER.to_dict("records"), WIDER.to_dict("list"), named.assign(note="text"):
        assert_array_equal(mlp.predict(table), mlp.predict(named))
    assert_array_equal(mlp.predict(WIDER.iloc[0].to_dict()), mlp.predict(named[:1]))
    with pytest.raises(ValueError, match="lacks 'b'"):
        mlp.predict({"a": 1, "2024": 2})
