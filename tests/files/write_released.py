"""Write the models in released/, with what xpnet 0.1.0 (commit 327c6c7) says about each.

It runs only on a checkout of that commit, since the files stand for what users have stored:

    PYTHONPATH=CHECKOUT:tests python tests/files/write_released.py
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import released_cases as cases
from sklearn.exceptions import ConvergenceWarning
from xpnet.records import VERSION

import xpnet

FOLDER = Path(__file__).with_name("released")


def store(name, model):
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))


def main():
    if VERSION != 1:
        raise SystemExit("put a checkout of commit 327c6c7 on PYTHONPATH")
    warnings.simplefilter("ignore", ConvergenceWarning)
    expected = {}
    for name, (_, inputs, _, _) in cases.NETWORKS.items():
        net = cases.train_network(name)
        store(f"network_{name}", net)
        net.save(FOLDER / f"network_{name}.safetensors")
        expected[f"network_{name}"] = net.forward(inputs)
        expected[f"network_{name}_resumed"] = cases.resume_network(net, name)

    blank = xpnet.Network((3, 4, 1), output="linear", seed=0)
    store("network_blank", blank)
    blank.save(FOLDER / "network_blank.safetensors")
    expected["network_blank"] = blank.forward(cases.X)

    perceptron, mistakes = cases.train_perceptron()
    store("perceptron", perceptron)
    expected["perceptron"] = perceptron.predict(cases.Z)
    perceptron.fit(cases.Z, cases.FLAGS, epochs=2)
    expected["perceptron_resumed"] = [*perceptron.weights, perceptron.bias]

    for name, (_, _, inputs, _) in cases.MLPS.items():
        model = cases.train_mlp(name)
        store(f"mlp_{name}", model)
        expected[f"mlp_{name}"] = cases.mlp_outputs(model, name)
        expected[f"mlp_{name}_predicted"] = model.predict(inputs)
        expected[f"mlp_{name}_coefs"] = model.coefs_[0].copy()
        expected[f"mlp_{name}_curve"] = list(model.loss_curve_)
        expected[f"mlp_{name}_resumed"] = cases.resume_mlp(model, name)
    store("unfitted", [cases.MLPClassifier(alpha=0.5), cases.TabularRegressor(epochs=3)])

    for name in cases.TABULARS:
        model = cases.train_tabular(name)
        store(f"tabular_{name}", model)
        expected[f"tabular_{name}"] = cases.tabular_outputs(model)
        expected[f"tabular_{name}_predicted"] = model.predict(cases.ORDERS[:60])
        expected[f"tabular_{name}_kinds"] = model.feature_kinds_

    net = xpnet.Network((3, 2, 1), seed=0)
    history = net.fit(cases.X, cases.FLAGS, epochs=3, validation=(cases.X, cases.FLAGS))
    store("reports", (history, mistakes, net.summary(), net.layer_values(cases.X[:2])))
    expected["history"] = [history.train_loss, history.val_loss]
    expected["mistakes"] = mistakes.mistakes
    store("optimizers", cases.OPTIMIZERS)
    np.savez_compressed(FOLDER / "expected.npz", allow_pickle=False, **expected)


if __name__ == "__main__":
    main()
