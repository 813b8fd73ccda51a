"""The layers that `Network.from_layers` takes. Their mathematics is in `model/`."""

from .model.activations import Activation as Activation
from .model.layers import *  # noqa: F403
