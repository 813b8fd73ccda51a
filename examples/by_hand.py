"""One forward pass, one backward pass and one step, by hand and then by xpnet.

Usage: python examples/by_hand.py [DEVICE]
"""

import sys

import numpy as np

import xpnet

W1, b1 = np.array([[0.8, -0.4], [0.5, 0.9]]), np.array([0.1, 0.2])
W2, b2 = np.array([[1.2], [-0.7]]), np.array([-0.3])
x, y = np.array([1.0, 1.5]), 1


def main(device="cpu"):
    z1 = x @ W1 + b1
    a1 = np.maximum(z1, 0)
    z2 = a1 @ W2 + b2
    p = 1 / (1 + np.exp(-z2))
    show(a1=a1, z2=z2, p=p, loss=-np.log(p))

    delta2 = p - y
    delta1 = (W2 @ delta2) * (z1 > 0)
    by_hand = [(np.outer(x, delta1), delta1), (np.outer(a1, delta2), delta2)]
    show(dW2=by_hand[1][0], db2=delta2, dW1=by_hand[0][0], db1=delta1)

    net = xpnet.Network.from_weights([(W1, b1), (W2, b2)], device=device)
    by_xpnet = net.gradients([x], [y])
    net.fit([x], [y], epochs=1, optimizer=xpnet.SGD(0.5), progress=False)
    after = net.forward([x])[0]
    show(xpnet_dW1=by_xpnet[0][0], p_after_step=after)
    return by_hand, by_xpnet, after


def show(**arrays):
    for name, array in arrays.items():
        print(f"{name:>12} = {array.astype(float).round(3).tolist()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
