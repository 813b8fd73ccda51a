"""128 neurons learn 200 rows by heart. Stopping early does better on new rows.

Usage: python examples/overfitting.py [DEVICE [PICTURE]]
"""

import sys

import xpnet


def main(device="cpu", picture=None):
    X, y = xpnet.datasets.make_deliveries(200, seed=0)
    validation = xpnet.datasets.make_deliveries(400, seed=1)
    test = xpnet.datasets.make_deliveries(4000, seed=2)
    histories, test_loss = {}, {}
    for name, patience in {"to the end": None, "stopped early": 50}.items():
        net = xpnet.Network((13, 128, 1), device=device, seed=0)
        history = net.fit(X, y, epochs=2000, validation=validation, patience=patience)
        histories[name], test_loss[name] = history, net.loss(*test)
        print(
            f"{name}: {len(history.train_loss)} epochs, loss {net.loss(X, y):.3f} on the "
            f"training rows and {test_loss[name]:.2f} on new ones"
        )
    if picture:
        draw(histories["to the end"], picture)
    return histories, test_loss


def draw(history, picture):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2.8), layout="constrained")
    history.plot(figure.subplots())
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
