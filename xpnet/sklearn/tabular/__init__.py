"""Raw tables. `columns` and `parsing` read, `features` encodes, `members` train, `blend` mixes."""

from .estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
