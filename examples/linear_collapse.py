"""Without an activation, any number of layers is one linear map. Needs scikit-learn.

Usage: python examples/linear_collapse.py [DEVICE [PICTURE]]
"""

import sys

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpnet


def main(device="cpu", picture=None):
    X, y = xpnet.datasets.make_deliveries(1600, seed=0)
    X_test, y_test = xpnet.datasets.make_deliveries(4000, seed=1)
    models = {
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y),
        "random forest": RandomForestClassifier(random_state=0).fit(X, y),
    }
    for activation in "identity", "relu":
        net = xpnet.Network((13, 16, 1), activation=activation, device=device, seed=0)
        net.fit(X, y, epochs=300, optimizer=xpnet.SGD(0.1), progress=False)
        models[f"13-16-1, {activation}"] = net

    net = models["13-16-1, identity"]
    (W1, b1), (W2, b2) = net.weights
    one_layer = xpnet.Network.from_weights([(W1 @ W2, b1 @ W2 + b2)], device=device)
    gap = np.abs(one_layer.forward(X_test) - net.forward(X_test)).max()
    print(f"largest gap between the two identity layers and their product: {gap:.0e}")

    accuracy = {name: np.mean(model.predict(X_test) == y_test) for name, model in models.items()}
    for name, value in accuracy.items():
        print(f"{name:>20}: {value:.1%}")
    if picture:
        draw(accuracy, picture)
    return gap, accuracy


def draw(accuracy, picture):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2), layout="constrained")
    ax = figure.subplots()
    names = sorted(accuracy, key=accuracy.get)
    ax.bar_label(ax.barh(names, [100 * (1 - accuracy[name]) for name in names]), fmt=" %.1f")
    ax.set(xlabel="test deliveries misjudged (%)", xmargin=0.15)
    ax.autoscale()
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
