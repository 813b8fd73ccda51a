"""`fit_many`: seeds, ensembles and learning-rate sweeps, trained together."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from .history import History
from .network import Callback, Network, run_fit
from .optimizers import Optimizer


def fit_many(
    networks: Sequence[Network],
    X: Any,
    y: Any,
    *,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    validation: Sequence[Any] | None = None,
    sample_weight: Any = None,
    callback: Callback | None = None,
    **options: Any,
) -> list[History]:
    """Train networks of one shape together, on one copy of the data.

    Takes the keywords of `Network.fit`, and `optimizer` may be a list with one for each network.
    Each network ends as `fit` would have left it, to rounding. One that diverges keeps its last
    finite weights and has `diverged` set in its history; there is a warning, and the rest go on.
    """
    inspect.signature(Network.fit).bind(None, X, y, **options)  # refuses what `fit` would
    networks = list(networks)
    _check_alike(networks)
    optimizers: Any = (
        optimizer if isinstance(optimizer, list | tuple) else [optimizer] * len(networks)
    )
    if len(optimizers) != len(networks):
        raise ValueError(f"there are {len(networks)} networks but {len(optimizers)} optimizers")
    data = (X, y, sample_weight)
    trainers = run_fit(networks, data, validation, optimizers, callback, **options)
    if diverged := [place for place, t in enumerate(trainers) if t.history.diverged]:
        message = f"Networks {diverged} diverged. The first: {trainers[diverged[0]].divergence()}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return [trainer.history for trainer in trainers]


def _kind(network: Network) -> tuple:
    return network.sizes, network.activation, network.output, network.dtype, network.device


def _check_alike(networks: list[Network]) -> None:
    if not all(isinstance(network, Network) for network in networks):
        raise TypeError("networks must be a list of xpnet.Network")
    if not networks:
        raise ValueError("networks is empty")
    if len(set(networks)) < len(networks):
        raise ValueError("networks holds the same network twice")
    for place, network in enumerate(networks):
        if _kind(network) != _kind(networks[0]):
            raise ValueError(f"network {place} is {network}, but network 0 is {networks[0]}")
