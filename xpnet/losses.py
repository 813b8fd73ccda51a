"""The losses that `output=` takes, beside those with names. Their mathematics is in `model/`."""

from .model.losses import *  # noqa: F403
