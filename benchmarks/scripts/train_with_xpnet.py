"""Train 13-16-1 on the .npz file given, and print the last loss."""

import sys

import numpy as np

import xpnet

X, y = np.load(sys.argv[1]).values()
network = xpnet.Network((13, 16, 1), seed=0)
history = network.fit(X, y, epochs=300, batch_size=64, optimizer=xpnet.SGD(0.1))
print(history.train_loss[-1])
