"""Rows and columns that carry names and dtypes outside a data frame keep them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpnet.sklearn import TabularRegressor

QUICK = {"n_members": 1, "epochs": 4, "hidden_layer_sizes": 8, "random_state": 0}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "area": rng.uniform(30, 200, 80),
            "age": np.where(rng.random(80) < 0.2, np.nan, rng.uniform(0, 90, 80)),
            "zone": pd.Categorical(rng.integers(1, 5, 80)),
            "town": rng.choice(["Oslo", "Rome"], 80),
            "sold": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 400, 80), "D"),
        }
    )
    return X, X["area"] + 40 * (X["zone"] == 2)


@pytest.fixture(scope="module")
def model(table):
    return TabularRegressor(**QUICK).fit(*table)


@pytest.mark.parametrize("rows", [2, 30])
@pytest.mark.parametrize(
    "hold",
    [
        lambda X: list(X.itertuples()),
        lambda X: list(X.itertuples(index=False)),
        lambda X: X.to_records(),
        lambda X: {name: X[name] for name in X},
        lambda X: {name: X[name].array for name in X},
        lambda X: {name: X[name].to_numpy() for name in X},
        lambda X: {name: pa.array(X[name]) for name in X},
        lambda X: pl.from_pandas(X.astype({"zone": int})).to_dict(),
        pa.RecordBatch.from_pandas,
    ],
)
def test_names_are_matched_in_any_order(table, model, hold, rows):
    X = table[0][:rows]
    assert_allclose(model.predict(hold(X[X.columns[::-1]])), model.predict(X), rtol=1e-6)


def test_a_row_taken_from_a_frame_is_one_row(table, model):
    X = table[0]
    assert_array_equal(model.predict(X.iloc[3][::-1]), model.predict(X[3:4]))


def test_tuples_whose_names_pandas_replaced_are_read_by_position(table):
    X, y = table[0].rename(columns={"area": "floor area"}), table[1]
    model = TabularRegressor(**QUICK).fit(X, y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(model.predict(list(X.itertuples(index=False))), model.predict(X))


def test_a_dictionary_of_series_trains_as_their_frame_does(table, model):
    X, y = table
    other = TabularRegressor(**QUICK).fit({name: X[name] for name in X}, y)
    assert other.feature_kinds_["zone"] == "category"
    assert_array_equal(other.predict(X), model.predict(X))


def test_a_masked_value_in_a_dictionary_of_arrays_is_missing(table, model):
    X = table[0]
    ages = np.ma.array(X["age"].fillna(5), mask=X["age"].isna())
    assert_array_equal(model.predict(dict(X.items()) | {"age": ages}), model.predict(X))


@pytest.mark.parametrize(
    ("X", "message"),
    [([], "X is empty"), ("houses.csv", "not a str"), (iter([{}]), "a list of rows")],
)
def test_what_is_no_table_is_refused_as_such(model, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.predict(X)
