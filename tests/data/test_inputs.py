"""Data as users hold it gives the clean result. Bad data is named, and changes nothing."""

import copy
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpnet
from xpnet.data import tables
from xpnet.devices import resolve, to_host

try:
    import polars as pl
except ImportError:  # only its own cases are left out
    pl = None

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.integers(0, 100, (70, 2)), RNG.integers(0, 2, 70)]).astype(float)
Y = (X[:, 0] > X[:, 1]).astype(float)
NAMES = ["age", "income", "owner"]
FRAME = pd.DataFrame(X, columns=NAMES)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def pandas_frame(*dtypes):
    return FRAME.astype(dict(zip(NAMES, dtypes, strict=True)))


def polars_frame(*dtypes):
    frame = pl.DataFrame(X.astype(int), schema=NAMES, orient="row")
    return frame.cast(dict(zip(NAMES, dtypes, strict=True)))


def spoiled(array, value, dtype=float):
    """A copy with `value` in row 5, in the second column if there is one."""
    array = array.astype(dtype)
    array[(5, 1)[: array.ndim]] = value
    return array


FORMS = {
    "list": lambda a: a.tolist(),
    "tuple of arrays": tuple,
    "int64": lambda a: a.astype(np.int64),
    "uint8": lambda a: a.astype(np.uint8),
    "float16": lambda a: a.astype(np.float16),
    "float32": lambda a: a.astype(np.float32),
    "longdouble": lambda a: a.astype(np.longdouble),
    "big-endian": lambda a: a.astype(">f8"),
    "objects": np.frompyfunc(decimal.Decimal, 1, 1),
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "nothing masked": lambda a: np.ma.array(a, mask=False),
}
FRAMES = {
    "pandas": FRAME,
    "pandas float32": FRAME.astype("float32"),
    "pandas mixed": pandas_frame("int64", "float16", "bool"),
    "pandas nullable": pandas_frame("Int64", "Float32", "boolean"),
    "pandas objects": pandas_frame("object", "category", "Sparse[int]"),
    "pandas with an index": FRAME.set_axis(RNG.permutation(70)),
    "pandas rows": [row for _, row in FRAME.iterrows()],
}
TARGETS = {
    "column": Y[:, None],
    "booleans": Y > 0,
    "list of booleans": (Y > 0).tolist(),
    "pandas series": pd.Series(Y),
    "pandas nullable": pd.Series(Y, dtype="boolean"),
    "pandas categories": pd.Series(Y, dtype="category"),
    "pandas frame": pd.DataFrame({"y": Y}),
}
if pl:
    FRAMES |= {
        "polars": polars_frame(pl.Float64, pl.Float64, pl.Float64),
        "polars mixed": polars_frame(pl.Int64, pl.Float32, pl.Boolean),
        "polars unusual": polars_frame(pl.UInt64, pl.Decimal(9, 2), pl.Int128),
    }
    TARGETS |= {
        "polars series": pl.Series(Y > 0),
        "polars frame": pl.DataFrame({"y": Y}),
    }


def results(backend, X, y):
    """All that a network makes of the data, as one vector."""
    device, engine = backend
    net = xpnet.Network((3, 4, 1), device=device, seed=0)
    history = net.fit(X, y, epochs=1, engine=engine)
    outputs = net.forward(X, engine=engine), net.predict(X, engine=engine)
    assert all(type(output) is np.ndarray for output in outputs)
    return np.hstack([history.train_loss, net.weights[0][0].ravel(), outputs[0][:, 0], outputs[1]])


def assert_clean(backend, inputs, targets):
    assert_array_equal(results(backend, inputs, targets), results(backend, X, Y))


def trained(X=X, y=Y, **settings):
    net = xpnet.Network((3, 4, 1), seed=0, **settings)
    net.fit(X, y, epochs=1, engine="eager")
    return net


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_array_gives_the_clean_result(backend, form):
    inputs, targets = form(X), form(Y)
    assert_clean(backend, inputs, targets)
    assert_array_equal(np.array(inputs, float), X)
    assert_array_equal(np.array(targets, float), Y)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_any_frame_gives_the_clean_result(backend, frame):
    assert_clean(backend, frame, Y)


@pytest.mark.parametrize("targets", TARGETS.values(), ids=TARGETS)
def test_any_target_gives_the_clean_result(targets):
    assert_clean(("cpu", "compiled"), X, targets)


@pytest.mark.parametrize("library", ["numpy", "pandas", "polars"])
def test_boolean_inputs_give_the_clean_result(backend, library):
    flags = X > 50 if library == "numpy" else pytest.importorskip(library).DataFrame(X > 50)
    assert_array_equal(results(backend, flags, Y), results(backend, 1.0 * (X > 50), Y))


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_gives_the_clean_result(backend, tmp_path, order):
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    assert_clean(backend, np.load(tmp_path / "X.npy", mmap_mode="r"), Y)


def test_a_tensor_that_requires_a_gradient_is_read():
    torch = pytest.importorskip("torch")
    assert_clean(("cpu", "eager"), torch.tensor(X, requires_grad=True), torch.tensor(Y))


def test_results_go_back_to_where_the_input_was(device):
    place, net = resolve(device), trained()
    output = net.forward(place.asarray(X))
    assert output.device == place.asarray(X).device
    assert_array_equal(to_host(output), net.forward(X))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_timestamps_beside_float32_columns_keep_their_digits(library):
    stamps = 1_700_000_000 + X[:, 0].astype(np.int32)
    frame = library.DataFrame({"a": stamps, "b": X[:, 1].astype("float32"), "c": X[:, 2] > 0})
    backend = "cpu", "eager"
    assert_allclose(results(backend, frame, Y), results(backend, X, Y), atol=1e-6)


@pytest.mark.parametrize("data", [X.astype(int), *FRAMES.values()], ids=["int64", *FRAMES])
def test_rows_that_span_blocks_give_the_clean_result(monkeypatch, data):
    expected = results(("cpu", "compiled"), X, Y)
    monkeypatch.setattr(tables, "BLOCK", 8)
    assert_array_equal(results(("cpu", "compiled"), data, Y), expected)


# Column names

SHUFFLED = FRAME[["owner", "age", "income"]]
REORDERED = {
    "pandas": lambda: SHUFFLED,
    "pandas rows": lambda: [row for _, row in SHUFFLED.iterrows()],
    "polars": lambda: pytest.importorskip("polars").DataFrame(SHUFFLED.to_dict("list")),
    "arrow": lambda: pytest.importorskip("pyarrow").table(SHUFFLED.to_dict("list")),
    "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(SHUFFLED, npartitions=2),
}


@pytest.mark.parametrize("make", REORDERED.values(), ids=REORDERED)
def test_columns_in_another_order_are_matched_by_name(device, make):
    net, frame = trained(FRAME, device=device), make()
    assert_array_equal(net.forward(frame), net.forward(X))
    assert_array_equal(net.predict(frame), net.predict(X))
    assert_array_equal(net.layer_values(frame)[0].activation, net.layer_values(X)[0].activation)
    assert_array_equal(net.gradients(frame, Y)[0][0], net.gradients(X, Y)[0][0])
    assert net.loss(frame, Y) == net.loss(X, Y)
    twin = copy.deepcopy(net)
    assert net.fit(frame, Y, epochs=1).train_loss == twin.fit(X, Y, epochs=1).train_loss
    assert_array_equal(net.forward(FRAME), twin.forward(X))


def test_a_first_fit_matches_its_validation_columns_by_name():
    net = xpnet.Network((3, 1), seed=0)
    history = net.fit(FRAME, Y, epochs=1, validation=(SHUFFLED, Y))
    assert history.val_loss == pytest.approx([net.loss(X, Y)])


def test_target_columns_are_matched_by_name():
    net = xpnet.Network((3, 3), output="linear", seed=0)
    net.fit(X, FRAME, epochs=1)
    assert net.loss(X, SHUFFLED) == net.loss(X, X)


def test_other_columns_are_refused():
    with pytest.raises(ValueError, match=r"missing \['income'\], unknown \['salary'\]"):
        trained(FRAME).predict(FRAME.rename(columns={"income": "salary"}))
    with pytest.raises(ValueError, match=r"unknown \['label'\]"):
        trained(FRAME).fit(FRAME.assign(label=Y), Y)


def test_repeated_names_must_keep_their_order():
    net = trained(frame := FRAME.set_axis(["a", "a", "b"], axis=1))
    assert_array_equal(net.forward(frame), net.forward(X))
    with pytest.raises(ValueError, match="names are repeated"):
        net.forward(frame.iloc[:, ::-1])


def test_networks_that_train_together_must_agree_on_their_columns():
    with pytest.raises(ValueError, match="different columns"):
        xpnet.fit_many([trained(FRAME), trained(SHUFFLED)], FRAME, Y)
    pair = [xpnet.Network((3, 3), output="linear") for _ in range(2)]
    for net, targets in zip(pair, (FRAME, SHUFFLED), strict=True):
        net.fit(X, targets, epochs=1)
    with pytest.raises(ValueError, match="different columns"):
        xpnet.fit_many(pair, X, FRAME)


def test_a_new_network_beside_a_trained_one_does_not_hide_its_target_names():
    new, old = (xpnet.Network((3, 3), output="linear", seed=0) for _ in range(2))
    old.fit(X, FRAME, epochs=1)
    expected = copy.deepcopy(old).fit(X, FRAME, epochs=1).train_loss
    assert xpnet.fit_many([new, old], X, SHUFFLED, epochs=1)[1].train_loss == expected


# Bad data


def assert_refused(net, call, cause, error=(ValueError, TypeError)):
    before = pickle.dumps(net)
    with pytest.raises(error, match=cause):
        call()
    assert pickle.dumps(net) == before


GAP = pd.DataFrame(spoiled(X, np.nan), columns=NAMES)
MASKED = np.ma.masked_equal(spoiled(X, -999), -999)
DAY = np.datetime64("2024-01-01")
BAD_INPUTS = {
    "NaN": (spoiled(X, np.nan), r"missing value \(NaN\) at row 5, column 1"),
    "infinity": (spoiled(X, -np.inf), "infinity at row 5, column 1"),
    "float16 infinity": (spoiled(X, np.inf, "float16"), "infinity at row 5"),
    "None inside": (spoiled(X, None, object).tolist(), "missing value .* row 5"),
    "pandas NA": (GAP.astype("Int64"), "missing value .* row 5, column 'income'"),
    "pandas NA as an object": (GAP.astype("Int64").astype(object), "'income' .* missing"),
    "pandas missing category": (GAP.astype("category"), "'income' .* missing"),
    "masked": (MASKED, r"masked value at \(5, 1\)"),
    "masked rows": (list(MASKED), r"masked value at \(5, 1\)"),
    "complex": (X + 0j, "complex"),
    "complex object": (spoiled(X, 1j, object), "complex"),
    "complex column": (FRAME.astype({"age": complex}), "column 'age' .* complex"),
    "text": (X.astype(str), "text"),
    "text inside": (spoiled(X, "12", object), "text, such as '12'"),
    "text column": (FRAME.astype({"age": str}), "column 'age' .* text"),
    "text categories": (FRAME.assign(age=pd.Categorical(["7"] * 70)), "column 'age' .* text"),
    "a path": ("data.csv", "text"),
    "dates": (FRAME.assign(age=DAY), "column 'age' .* dates"),
    "a date inside": (spoiled(X, DAY, object), "dates"),
    "a dict": (FRAME.to_dict("list"), "X must be an array, .* not dict"),
    "a generator": (iter(X.tolist()), "X must be an array, .* not list_iterator"),
    "None": (None, "X must be an array, .* not None"),
    "no rows": (X[:0], "empty"),
    "empty list": ([], "empty"),
    "empty frame": (FRAME[:0], "empty"),
    "ragged": ([[1, 2, 3], [4, 5]], "differ in length"),
    "one flat row": ([1, 2, 3], r"pass \[row\]"),
    "three axes": (X[None], r"shape \(1, 70, 3\)"),
    "too few columns": (X[:, :2], "2 columns, but the network has 3 inputs"),
    "too large": (spoiled(X, 1e100), r"1e\+100 at row 5, column 1, too large for float32"),
}
if pl:
    POLARS = FRAMES["polars"]
    BAD_INPUTS |= {
        "polars null": (pl.DataFrame(GAP.to_dict("list")).fill_nan(None), "missing .* 'income'"),
        "polars null flag": (
            pl.DataFrame(dict.fromkeys(NAMES, [True, None] * 35)),
            "missing .* row 1",
        ),
        "polars text": (POLARS.cast({"age": pl.String}), "column 'age' .* text"),
        "polars dates": (polars_frame(pl.Date, pl.Int8, pl.Int8), "column 'age' .* dates"),
        "polars arrays": (POLARS.with_columns(age=pl.Series(X)), "column 'age' .* several values"),
        "polars lists": (POLARS.with_columns(age=pl.Series(X.tolist())), "'age' .* not a number"),
        "a lazy frame": (POLARS.lazy(), "X must be an array, .* not LazyFrame"),
        "empty polars frame": (pl.DataFrame(), "empty"),
    }


@pytest.mark.parametrize(("bad", "cause"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_inputs_are_refused_everywhere(backend, bad, cause):
    device, engine = backend
    net = trained(device=device)
    for call in (
        lambda: net.fit(bad, Y, epochs=1, engine=engine),
        lambda: net.fit(X, Y, epochs=1, engine=engine, validation=(bad, Y)),
        lambda: net.forward(bad, engine=engine),
        lambda: net.predict(bad, engine=engine),
        lambda: net.layer_values(bad),
        lambda: net.loss(bad, Y),
        lambda: net.gradients(bad, Y),
    ):
        assert_refused(net, call, cause)


@pytest.mark.parametrize(
    ("outputs", "output", "bad", "cause"),
    [
        (1, "sigmoid", Y[:-1], "X has 70 rows, but y has 69"),
        (1, "sigmoid", 2 * Y - 1, "labels of -1 and 1, pass y > 0"),
        (1, "sigmoid", spoiled(Y, 2), "2 at row 5.* one output for each class"),
        (1, "sigmoid", spoiled(Y, 7.5), '7.5 at row 5.*output="linear"'),
        (1, "sigmoid", spoiled(Y, np.nan), "y has a missing value .* row 5"),
        (1, "sigmoid", np.where(Y, "yes", "no"), "y holds text"),
        (1, "sigmoid", None, "y must be an array"),
        (1, "linear", spoiled(Y, np.inf), "y has infinity at row 5"),
        (1, "linear", Y + 1j, "y holds complex"),
        (2, "linear", Y, "1 column.* 2 linear output"),
        (2, "softmax", 2 * Y - 1, "labels of -1 and 1"),
        (3, "softmax", spoiled(Y, 3), "3 at row 5.* codes from 0 to 2"),
        (3, "softmax", spoiled(Y, 0.5), "0.5 at row 5.* class codes"),
        (3, "softmax", np.ones((70, 3)), "does not add up to 1"),
    ],
)
def test_bad_targets_are_refused(device, outputs, output, bad, cause):
    net = xpnet.Network((3, outputs), output=output, device=device)
    assert_refused(net, lambda: net.fit(X, bad), cause)
    assert_refused(net, lambda: net.loss(X, bad), cause)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Y[:3], "sample_weight has 3"),
        (spoiled(Y, -1), "row 5; it cannot be negative"),
        (spoiled(Y, np.nan), "missing value"),
        (0 * Y, "zero for every row"),
        (X, "one number a row"),
    ],
)
def test_bad_row_weights_are_refused(device, bad, cause):
    net = xpnet.Network((3, 1), device=device)
    assert_refused(net, lambda: net.fit(X, Y, sample_weight=bad), cause)


def test_an_error_counts_rows_from_the_top_not_from_its_block(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK", 8)
    late = np.asfortranarray(np.vstack([X, spoiled(X, np.nan)]))
    for call in trained().forward, lambda X: trained().fit(X, np.tile(Y, 2)):
        with pytest.raises(ValueError, match="row 75, column 1"):
            call(late)


# Bad settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("epochs", value) for value in (0, -1, 2.5, "3", True)),
        *(("batch_size", value) for value in (0, 0.5)),
        *(("dropout", value) for value in (-0.1, 1, np.nan)),
        *(("l2", value) for value in (-1, np.inf)),
        *(("optimizer", value) for value in ("adam", xpnet.Adam, 0.01)),
        *(("validation", value) for value in (1.5, X, (X,))),
        *(("patience", value) for value in (0, 3)),
        *(("shuffle", value) for value in ("no", Y)),
        ("standardize", None),
        ("progress", "bar"),
        ("engine", "fast"),
        ("callback", []),
        ("learning_rate", 0.1),
    ],
    ids=lambda value: str(value)[:12],
)
def test_nonsense_in_fit_is_refused(name, value):
    net = xpnet.Network((3, 1))
    assert_refused(net, lambda: net.fit(X, Y, **{name: value}), name)
    assert_refused(net, lambda: xpnet.fit_many([net], X, Y, **{name: value}), name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("sizes", value) for value in (3, "31", (3,), (3, 0, 1), (3, -1), (3, 1.5), {3, 1})),
        *(("activation", value) for value in ("swish", np.tanh, None)),
        *(("output", value) for value in ("softmax", "relu")),
        *(("dtype", value) for value in ("float16", int, None)),
        *(("seed", value) for value in (-1, 0.5)),
        *(("device", value) for value in ("gpu", 0)),
    ],
    ids=str,
)
def test_nonsense_in_a_new_network_is_refused(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        xpnet.Network(**{"sizes": (3, 1), name: value})


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([], "empty"),
        ([X, Y], r"\(W, b\) pairs"),
        ([(X, Y)], r"not \(70, 3\) and \(70,\)"),
        ([(X, X[0]), (X, X[0])], "layer 1 takes 70 inputs, but layer 0 has 3"),
        ([(spoiled(X, np.nan), X[0])], "W of layer 0 has a missing value"),
        ([(spoiled(X, 1e100), X[0])], "too large for float32"),
    ],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        xpnet.Network.from_weights(weights)
