"""Raw tables. `columns` reads, `features` encodes, `members` train, `blend` mixes."""

from .estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
