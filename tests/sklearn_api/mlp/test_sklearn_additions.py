"""Devices, dropout, class weights and validation rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.utils.class_weight import compute_sample_weight

import xpnet
from xpnet.data.splits import stratified
from xpnet.devices import device_of, resolve, to_host
from xpnet.model.activations import ACTIVATIONS
from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, X_VAL = RNG.normal(size=(2, 120, 4))
WEIGHT = RNG.uniform(size=120)


def colours(X):
    return np.array(["red", "green", "blue"])[(X[:, :3] + [1, 0, -1]).argmax(axis=1)]


TARGETS = {
    "binary": (MLPClassifier, lambda X: X[:, 0] > 0.5),
    "text": (MLPClassifier, colours),
    "multilabel": (MLPClassifier, lambda X: (X[:, :2] > 0).astype(int)),
    "amounts": (MLPRegressor, lambda X: X[:, :2] * [1, 1000] + 50),
}


@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.2, "class_weight": "balanced", "early_stopping": True},
        {"standardize": False, "early_stopping": True},
        {"solver": "lbfgs"},
    ],
    ids=str,
)
def test_every_device_gives_the_same_model(device, settings):
    settings |= {"max_iter": 3, "batch_size": 50, "random_state": 0}
    host, other = (MLPClassifier(6, device=d, **settings) for d in ("cpu", device))
    expected = host.fit(X, colours(X)).predict_proba(X)
    assert_allclose(other.fit(X, colours(X)).predict_proba(X), expected, atol=1e-9)
    assert other._weights.checkpoint.device == resolve(device)
    assert_allclose(other.coefs_[0], host.coefs_[0], atol=1e-9)
    assert_allclose(other.set_params(device="cpu").predict_proba(X), expected, atol=1e-9)
    assert other._weights.checkpoint.device == "cpu"


def test_arrays_on_a_device_give_results_there(device):
    place, y = resolve(device).asarray, (X[:, 0] > 0).astype(int)
    host, other = (MLPClassifier(6, max_iter=3, device=d, random_state=0) for d in ("cpu", device))
    host.fit(X, y, WEIGHT)
    other.fit(place(X), place(y), place(WEIGHT))
    for method in ("predict", "predict_proba", "predict_log_proba"):
        result = getattr(other, method)(place(X))
        assert device_of(result) == resolve(device)
        assert_allclose(to_host(result), getattr(host, method)(X), atol=1e-9)


def test_a_pickle_from_a_card_that_is_not_here_predicts():
    model = MLPRegressor(max_iter=3).fit(X, X[:, 0])
    expected = model.predict(X)
    model.device = model._weights.device = "cuda:99"
    model._weights.checkpoint.__dict__["device"] = card = xpnet.Device(np)
    card.kind, card.device = "cuda", 99
    restored = pickle.loads(pickle.dumps(model))
    assert_allclose(restored.predict(X), expected)
    with pytest.raises(xpnet.DeviceError):
        restored.partial_fit(X, X[:, 0])


def test_dropout_acts_in_training_only():
    plain, dropped = (
        MLPRegressor(dropout=rate, max_iter=150, random_state=0).fit(X, X[:, 0])
        for rate in (0, 0.5)
    )
    assert dropped.loss_ > 5 * plain.loss_
    assert dropped.score(X, X[:, 0]) > 0.9
    assert_array_equal(dropped.predict(X), dropped.predict(X))


@pytest.mark.parametrize("class_weight", ["balanced", {"blue": 7, "red": 0.5}], ids=str)
def test_class_weights_are_row_weights(class_weight):
    model, y = MLPClassifier(6, max_iter=5, batch_size=30, random_state=0), colours(X)
    factors = class_weight if class_weight == "balanced" else {"green": 1} | class_weight
    expected = clone(model).fit(X, y, compute_sample_weight(factors, y)).predict_proba(X)
    model.set_params(class_weight=class_weight)
    assert_allclose(model.fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("target", TARGETS)
def test_validation_scores_are_those_of_score(target, solver):
    cls, make = TARGETS[target]
    model = cls(hidden_layer_sizes=6, solver=solver, max_iter=4, random_state=0)
    model.fit(X, make(X), X_val=X_VAL, y_val=make(X_VAL), sample_weight_val=WEIGHT)
    assert len(model.validation_scores_) == len(model.validation_loss_curve_) == 4
    assert model.validation_scores_[-1] == pytest.approx(model.score(X_VAL, make(X_VAL), WEIGHT))


def test_early_stopping_ends_with_the_epoch_of_least_validation_loss():
    noisy, y_val = np.where(WEIGHT < 0.3, "red", colours(X)), colours(X_VAL)
    model = MLPClassifier(early_stopping=True, learning_rate_init=0.05, tol=0, random_state=0)
    model.fit(X, noisy, X_val=X_VAL, y_val=y_val, sample_weight_val=WEIGHT)
    curve = model.validation_loss_curve_
    assert np.argmin(curve) + 12 == model.n_iter_ == model.t_ / len(X) < 200
    assert log_loss(y_val, model.predict_proba(X_VAL), sample_weight=WEIGHT) == pytest.approx(
        min(curve)
    )


def test_held_out_rows_have_no_say_in_the_scaling():
    model = MLPRegressor(early_stopping=True, max_iter=1, random_state=0)
    y = 2.0 ** np.arange(20)  # so that the sum of the training rows names them
    total = round(18 * model.fit(X[:20], y)._weights.checkpoint.y_scaler.centre.item())
    assert total.bit_count() == 18


@pytest.mark.parametrize("seed", range(5))
def test_the_stratified_split_is_in_proportion(seed):
    rng = np.random.RandomState(seed)
    codes = rng.geometric(0.3, 500) - 1
    kept, held = stratified(codes, 0.2, rng)
    assert sorted([*kept, *held]) == list(range(500))
    assert (len(held), set(codes[kept])) == (100, set(codes))
    assert (
        np.abs(
            np.bincount(codes[held], minlength=99) - 0.2 * np.bincount(codes, minlength=99)
        ).max()
        < 2
    )


def test_the_warning_comes_only_without_convergence(recwarn):
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(2\)") as caught:
        MLPRegressor(max_iter=2).fit(X, X[:, 0])
    assert caught[0].filename == __file__
    MLPRegressor(tol=1).fit(X, X[:, 0]).partial_fit(X, X[:, 0])
    assert not recwarn


def test_one_class_has_one_column():
    model = MLPClassifier(max_iter=1).fit(X, ["only"] * len(X))
    assert model.predict(X[:2]).tolist() == ["only", "only"]
    assert model.predict_proba(X[:2]).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MLPClassifier(class_weight={"pink": 2}), {}, r"class_weight has \['pink'\]"),
        (MLPClassifier(class_weight={"red": -1}), {}, "at least 0"),
        (MLPClassifier(class_weight="balanced"), {"y": X > 0}, "one class a row"),
        (MLPClassifier(), {"y": X[:, 0]}, "Unknown label type"),
        (MLPClassifier(), {"X_val": X_VAL}, "both X_val and y_val"),
        (MLPClassifier(), {"X_val": X_VAL[:, :2], "y_val": colours(X)}, "X_val.*2 features"),
        (MLPClassifier(), {"X_val": X_VAL, "y_val": ["pink"] * 120}, "`y_val` has classes"),
        (MLPClassifier(), {"sample_weight": -WEIGHT}, "Negative values"),
        (MLPClassifier(dropout=1), {}, "'dropout' parameter"),
        (MLPClassifier(dropout=0.1, solver="lbfgs"), {}, "dropout needs"),
        (MLPClassifier((5, 0)), {}, "hidden_layer_sizes must be > 0"),
        (MLPClassifier(device="gpu"), {}, "device must be"),
        (MLPRegressor(), {}, "must hold numbers"),
        (MLPRegressor("poisson"), {"y": X[:, 0]}, "needs values from 0 up"),
    ],
)
def test_bad_input_is_named(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": colours(X)} | data)


def test_a_network_has_the_poisson_output_too(backend):
    device, engine = backend
    counts = RNG.poisson(np.exp(X[:, 0]))
    network = xpnet.Network((4, 1), output="poisson", dtype="float64", device=device, seed=0)
    network.fit(X, counts, epochs=30, optimizer=xpnet.Adam(0.1), engine=engine)
    assert network.weights[0][0][:, 0] == pytest.approx([1, 0, 0, 0], abs=0.25)
    deviance = mean_poisson_deviance(counts, network.predict(X))
    assert network.loss(X, counts) == pytest.approx(deviance / 2)
    with pytest.raises(ValueError, match="counts cannot be negative"):
        network.fit(X, -counts)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("target", ["binary", "text", "multilabel"])
def test_log_probabilities_are_finite_where_probabilities_round_to_zero(target, form):
    narrow = X.astype(np.float32)
    model = MLPClassifier(6, max_iter=5, random_state=0).fit(narrow, TARGETS[target][1](X))
    logs = model.predict_log_proba(form(narrow))
    assert_allclose(np.exp(logs), model.predict_proba(narrow), atol=1e-6, strict=True)

    far = 1000 * narrow
    (W0, W1), (b0, b1) = model.coefs_, model.intercepts_
    z = np.maximum(far @ W0 + b0, 0) @ W1 + b1
    z = np.hstack([0 * z, z]) if target == "binary" else z
    expected = z - (
        np.logaddexp(0, z) if target == "multilabel" else logsumexp(z, 1, keepdims=True)
    )
    assert (model.predict_proba(far) == 0).any()
    assert_allclose(model.predict_log_proba(form(far)), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_is_taken_by_name(activation, tmp_path):
    """The predictions are those of a network with that activation and the same weights."""
    model = MLPRegressor(hidden_layer_sizes=4, activation=activation, max_iter=5, random_state=0)
    model.fit(X, X[:, 0]).save(tmp_path / "model")
    weights = list(zip(model.coefs_, model.intercepts_, strict=True))
    net = xpnet.Network.from_weights(
        weights, activation=activation, output="linear", dtype="float64"
    )
    assert_allclose(xpnet.load(tmp_path / "model").predict(X), net.predict(X, engine="eager"))
    assert model.loss_curve_[-1] < model.loss_curve_[0]
