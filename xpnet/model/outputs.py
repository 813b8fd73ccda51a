"""The outputs that have names, as the estimators ask for them."""

from .losses import OUTPUTS

QUANTITIES = tuple(name for name, loss in OUTPUTS.items() if loss.takes in ("amounts", "counts"))
"""The outputs that predict amounts. The others predict classes."""
