"""The losses that `output=` takes, beside those with names. Their mathematics is in `model/`."""

from .model.losses import Absolute, Gaussian, Huber, Loss, Quantile

__all__ = ["Absolute", "Gaussian", "Huber", "Loss", "Quantile"]
