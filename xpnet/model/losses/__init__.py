"""Outputs: how the last layer's values `z`, the logits, become a prediction and a loss.

Losses start from the logits, so they stay finite when a prediction saturates. In a step the
targets `y` are scaled, and `c` holds the rows that the output's `constants` made.
"""

from .distributions import Gaussian, Quantile
from .named import OUTPUTS as OUTPUTS
from .named import Linear as Linear
from .named import Poisson as Poisson
from .output import Output as Output
from .own import Loss
from .robust import Absolute, Huber

__all__ = ["Absolute", "Gaussian", "Huber", "Loss", "Quantile"]
"""What `xpnet.losses` shows."""
