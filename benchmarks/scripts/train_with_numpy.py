"""The job of train_with_xpnet.py, written out in NumPy."""

import sys

import numpy as np

X, y = np.load(sys.argv[1]).values()
X, y = ((X - X.mean(0)) / X.std(0)).astype(np.float32), y.astype(np.float32)[:, None]
rng = np.random.default_rng(0)
W1, b1 = rng.standard_normal((13, 16), np.float32) * (2 / 13) ** 0.5, np.zeros(16, np.float32)
W2, b2 = rng.standard_normal((16, 1), np.float32) * (2 / 16) ** 0.5, np.zeros(1, np.float32)
logits, curve = np.empty_like(y), []

for _ in range(300):
    order = rng.permutation(len(X))
    inputs, targets = X[order], y[order]
    for start in range(0, len(X), 64):
        batch = slice(start, start + 64)
        x = inputs[batch]
        hidden = np.maximum(x @ W1 + b1, 0)
        logits[batch] = z = hidden @ W2 + b2
        dz = (1 / (1 + np.exp(-z)) - targets[batch]) * (0.1 / len(x))
        dh = dz * W2.T * (hidden > 0)
        W2 -= hidden.T @ dz
        b2 -= dz.sum(0)
        W1 -= x.T @ dh
        b1 -= dh.sum(0)
    curve.append(np.mean(np.logaddexp(0, logits) - targets * logits))
print(curve[-1])
