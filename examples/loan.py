"""A 3-4-1 network scores a loan application, with its inputs scaled and unscaled.

The weights and the applicants' statistics are made up.

Usage: python examples/loan.py [DEVICE]
"""

import sys

import numpy as np

import xpnet

APPLICATION = np.array([12, 5, 3])  # income, amount, years employed
MEAN, DEVIATION = np.array([10, 6, 5]), np.array([4, 2, 4])

W1 = [[0.9, -0.5, 0.3, 0.6], [-0.7, 0.8, -0.2, 0.1], [0.2, -0.3, 0.8, 0.4]]
W2 = [[1.1], [-1.3], [0.6], [0.4]]
WEIGHTS = [(W1, [0.1, 0.7, 0.4, 0.2]), (W2, [-0.4])]


def main(device="cpu"):
    net = xpnet.Network.from_weights(WEIGHTS, device=device)
    print(net.summary(), end="\n\n")
    found = {}
    for name, x in {"unscaled": APPLICATION, "scaled": (APPLICATION - MEAN) / DEVIATION}.items():
        hidden, output = net.layer_values([x])
        p = output.activation.item()
        found[name] = p, p * (1 - p)
        print(f"{name}: x = {x}, hidden = {hidden.activation[0].round(2)}")
        print(f"  z = {output.pre_activation.item():.2f}, p = {p:.3f}, slope = {p * (1 - p):.3f}")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
