"""The same jobs in other libraries, each written to be as fast as that library allows.

Every module offers:

``supports(device)``
    Whether the installed build can use "cpu" or "cuda".
``trainer(workload, weights, device)``
    A function that trains for the workload's epochs, reshuffling before each, and returns the
    loss curve on the host. The data is on the device beforehand, and the weights carry on from
    one call to the next.
``predictor(workload, weights)``
    A function from a NumPy array of float32 to one of probabilities.
"""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

NAMES = ("jax", "torch", "sklearn")
CHUNK_ROWS = 10_000


def load(names, device):
    """Those of the named peers that are installed and can use the device, by name."""
    modules = {name: import_module(f"{__name__}.with_{name}") for name in names if find_spec(name)}
    return {name: module for name, module in modules.items() if module.supports(device)}


def in_chunks(forward):
    """Split a long input, so that its activations stay in cache."""

    def predict(X):
        if len(X) <= CHUNK_ROWS:
            return np.asarray(forward(X))
        starts = range(0, len(X), CHUNK_ROWS)
        return np.concatenate([forward(X[start : start + CHUNK_ROWS]) for start in starts])

    return predict
