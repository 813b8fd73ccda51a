"""What xpnet 0.1.0 saved or pickled still opens, predicts as it did, and trains on.

files/write_released.py wrote the files with that version. Never write them with another.
"""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import released_cases as cases
from folders import FILES
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xpnet

FOLDER = FILES / "released"
with np.load(FOLDER / "expected.npz") as arrays:
    EXPECTED = dict(arrays)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
)


def unpickle(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def unpickle_twice(name):
    """What was converted can be stored again, in today's format."""
    return pickle.loads(pickle.dumps(unpickle(name)))


def load(name):
    return xpnet.load(FOLDER / f"{name}.safetensors")


def assert_as_released(actual, name, share=1e-4):
    """Equal to within a `share` of each column's range, and float32's rounding."""
    expected = EXPECTED[name]
    assert np.shape(actual) == expected.shape
    allowed = share * np.ptp(expected, axis=0) + 1e-6 * np.abs(expected)
    assert (np.abs(actual - expected) / allowed).max() <= 1


@pytest.mark.parametrize("read", [load, unpickle, unpickle_twice])
@pytest.mark.parametrize("name", cases.NETWORKS)
def test_a_network_predicts_and_resumes(name, read):
    net, (settings, inputs, _, _) = read(f"network_{name}"), cases.NETWORKS[name]
    assert net.sizes == settings["sizes"]
    assert net.activation == settings.get("activation", "relu")
    assert net.dtype == settings.get("dtype", "float32")
    assert net.device == ("cpu" if read is load else settings.get("device", "cpu"))
    assert_as_released(net.forward(inputs), f"network_{name}")
    assert_as_released(cases.resume_network(net, name), f"network_{name}_resumed")


@pytest.mark.parametrize("read", [load, unpickle])
def test_a_network_keeps_its_column_names(read):
    net, reordered = read("network_linear"), cases.FRAME[["rate", "age", "income"]]
    assert_as_released(net.forward(reordered), "network_linear")
    assert net.loss(reordered, cases.PAIRS[["time", "cost"]]) == net.loss(cases.FRAME, cases.PAIRS)


@pytest.mark.parametrize("read", [load, unpickle])
def test_an_untrained_network_still_learns_its_scaling(read):
    net = read("network_blank")
    assert_as_released(net.forward(cases.X), "network_blank")
    net.fit(cases.X, cases.AMOUNTS, epochs=100, optimizer=xpnet.Adam(0.03), engine="eager")
    assert np.abs(net.predict(cases.X) - cases.AMOUNTS).mean() < 0.3 * cases.AMOUNTS.std()


@pytest.mark.parametrize("read", [unpickle, unpickle_twice])
def test_a_perceptron_predicts_and_resumes(read):
    perceptron = read("perceptron")
    assert_array_equal(perceptron.predict(cases.Z), EXPECTED["perceptron"])
    with pytest.raises(ValueError, match="income"):
        perceptron.predict(cases.FRAME.rename(columns={"income": "wage"}))
    perceptron.fit(cases.Z, cases.FLAGS, epochs=2)
    assert_allclose([*perceptron.weights, perceptron.bias], EXPECTED["perceptron_resumed"])


@pytest.mark.parametrize("read", [unpickle, unpickle_twice])
@pytest.mark.parametrize("name", cases.MLPS)
def test_an_mlp_predicts_and_resumes(name, read):
    model, (kind, settings, inputs, _) = read(f"mlp_{name}"), cases.MLPS[name]
    assert type(model) is kind
    assert clone(model).get_params().items() >= settings.items()
    assert_as_released(cases.mlp_outputs(model, name), f"mlp_{name}")
    if kind is cases.MLPClassifier:
        assert_array_equal(model.predict(inputs), EXPECTED[f"mlp_{name}_predicted"])
    assert_allclose(model.coefs_[0], EXPECTED[f"mlp_{name}_coefs"], rtol=1e-5)
    assert model.loss_curve_ == (curve := EXPECTED[f"mlp_{name}_curve"].tolist())

    # More rows move the scaling, by a policy that may improve. Without scaling, nothing may differ.
    share = 0.1 if model.standardize else 1e-4
    assert_as_released(cases.resume_mlp(model, name), f"mlp_{name}_resumed", share)
    assert model.loss_curve_[: len(curve)] == curve
    assert len(model.loss_curve_) > len(curve)


@pytest.mark.parametrize("read", [unpickle, unpickle_twice])
@pytest.mark.parametrize("name", cases.TABULARS)
def test_a_tabular_model_predicts(name, read):
    model = read(f"tabular_{name}")
    assert_as_released(cases.tabular_outputs(model), f"tabular_{name}")
    if type(model) is cases.TabularClassifier:
        assert_array_equal(model.predict(cases.ORDERS[:60]), EXPECTED[f"tabular_{name}_predicted"])
    assert model.feature_kinds_ == EXPECTED[f"tabular_{name}_kinds"].tolist()
    assert list(model.feature_names_in_) == list(cases.ORDERS)
    assert sum(model.blend_.values()) == pytest.approx(1)
    assert_array_equal(model.predict(cases.ORDERS.iloc[:, ::-1]), model.predict(cases.ORDERS))


def test_unfitted_estimators_keep_their_settings_and_fit():
    mlp, tabular = unpickle("unfitted")
    assert (mlp.alpha, tabular.epochs) == (0.5, 3)
    assert (
        mlp.set_params(random_state=0).fit(cases.X, cases.FLAGS).score(cases.X, cases.FLAGS) > 0.8
    )
    tabular.set_params(n_members=1, hidden_layer_sizes=2).fit(cases.X, cases.AMOUNTS)
    assert tabular.epochs_ == 3


def test_histories_and_summaries_open():
    history, mistakes, summary, values = unpickle("reports")
    assert_array_equal([history.train_loss, history.val_loss], EXPECTED["history"])
    assert history.best_epoch == np.argmin(history.val_loss)
    assert "3 epochs" in repr(history)
    assert mistakes.mistakes == EXPECTED["mistakes"].tolist()
    assert [layer.n_parameters for layer in summary.layers] == [8, 3]
    assert "epochs trained: 3" in str(summary)
    assert_array_equal(values[0].activation, np.maximum(values[0].pre_activation, 0))


def test_optimizers_open_and_train():
    for stored, made in zip(unpickle("optimizers"), cases.OPTIMIZERS, strict=True):
        assert (stored, hash(stored)) == (made, hash(made))
        histories = [
            xpnet.Network((3, 2, 1), seed=0).fit(cases.X, cases.FLAGS, epochs=4, optimizer=one)
            for one in (stored, made)
        ]
        assert histories[0].train_loss == histories[1].train_loss


@pytest.mark.parametrize("name", ["network_softmax", "mlp_warm", "tabular_regressor"])
def test_a_pickle_opens_in_a_process_that_has_not_imported_xpnet(name):
    script = """if True:
        import pickle, sys
        assert "xpnet" not in sys.modules
        with open(sys.argv[1], "rb") as file:
            model = pickle.load(file)
        predict = getattr(model, "forward", model.predict)
        sys.stdout.buffer.write(pickle.dumps(predict(pickle.load(sys.stdin.buffer))))
    """
    inputs = cases.ORDERS[:60] if name.startswith("tabular") else cases.X
    command = [sys.executable, "-c", script, FOLDER / f"{name}.pickle"]
    done = subprocess.run(command, input=pickle.dumps(inputs), stdout=subprocess.PIPE, check=True)
    assert_allclose(pickle.loads(done.stdout), EXPECTED[name][:60], rtol=1e-4)
