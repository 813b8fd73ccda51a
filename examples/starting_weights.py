"""Two ways to fail from the start: equal weights, and many sigmoid layers.

Usage: python examples/starting_weights.py [DEVICE [PICTURE]]
"""

import sys

import numpy as np

import xpnet

X, y = xpnet.datasets.make_deliveries(512, seed=0)
X = (X - X.mean(axis=0)) / X.std(axis=0)


def distinct_neurons(device):
    """How many of 8 hidden neurons differ after training, from equal and from random weights."""
    equal = [(np.full((13, 8), 0.1), np.zeros(8)), (np.full((8, 1), 0.1), np.zeros(1))]
    settings = {"activation": "tanh", "device": device, "dtype": "float64", "seed": 0}
    networks = {
        "equal": xpnet.Network.from_weights(equal, **settings),
        "random": xpnet.Network((13, 8, 1), **settings),
    }
    counts = {}
    for name, net in networks.items():
        net.fit(X, y, epochs=30, optimizer=xpnet.SGD(0.5), progress=False)
        counts[name] = len(np.unique(net.weights[0][0].T.round(6), axis=0))
        print(f"{name} weights: {counts[name]} of 8 neurons distinct, loss {net.loss(X, y):.2f}")
    return counts


def gradient_sizes(device):
    """The norm of each layer's gradient, in a new network with 10 hidden layers."""
    sizes = {}
    for name in "sigmoid", "relu":
        net = xpnet.Network((13, *[32] * 10, 1), activation=name, device=device, seed=0)
        sizes[name] = [np.linalg.norm(dW) for dW, _ in net.gradients(X, y)]
        print(
            f"{name}: gradient {sizes[name][0]:.0e} in layer 1, {sizes[name][-1]:.0e} in layer 11"
        )
    return sizes


def main(device="cpu", picture=None):
    counts, sizes = distinct_neurons(device), gradient_sizes(device)
    if picture:
        draw(sizes, picture)
    return counts, sizes


def draw(sizes, picture):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2.8), layout="constrained")
    ax = figure.subplots()
    for name, norms in sizes.items():
        ax.semilogy(range(1, len(norms) + 1), norms, "o-", label=name)
    ax.set(xlabel="layer, from input to output", ylabel="norm of the gradient")
    ax.legend()
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
