"""A perceptron learns AND and OR but not XOR. One hidden layer is enough for XOR.

Usage: python examples/xor.py [DEVICE [PICTURE]]
"""

import sys

import numpy as np

import xpnet

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}


def main(device="cpu", picture=None):
    models = {}
    for gate, y in GATES.items():
        perceptron = models["perceptron", gate] = xpnet.Perceptron(2, device=device)
        history = perceptron.fit(X, y, epochs=20)
        print(f"perceptron, {gate}: {perceptron.predict(X)} {history}")

    net = models["2-8-1", "XOR"] = xpnet.Network(
        (2, 8, 1), activation="tanh", device=device, seed=0
    )
    net.fit(X, GATES["XOR"], epochs=100, optimizer=xpnet.Adam(0.05), progress=False)
    print(f"2-8-1 network, XOR: {net.predict(X)}")
    if picture:
        draw(models, picture)
    return models


def draw(models, picture):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.4), layout="constrained")
    u, v = np.meshgrid(*[np.linspace(-0.4, 1.4, 300)] * 2)
    colours = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}
    for ax, ((name, gate), model) in zip(figure.subplots(1, 4), models.items(), strict=True):
        answers = model.predict(np.column_stack([u.ravel(), v.ravel()]))
        ax.contourf(u, v, answers.reshape(u.shape), [-0.5, 0.5, 1.5], alpha=0.3, **colours)
        ax.scatter(*X.T, c=GATES[gate], s=90, edgecolors="black", **colours)
        ax.set(title=f"{name}, {gate}", xticks=[0, 1], yticks=[0, 1], aspect="equal")
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
