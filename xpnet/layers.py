"""The layers that `Network.from_layers` takes. Their mathematics is in `model/`."""

from .model.activations import Activation
from .model.layers import Dense, Dropout, LayerNorm, Residual

__all__ = ["Activation", "Dense", "Dropout", "LayerNorm", "Residual"]
