"""Targets and weights mean the same in every library's vector, or are refused by their cause."""

from decimal import Decimal

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from xpnet.sklearn.checks import host_values

pa = pytest.importorskip("pyarrow")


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
