"""Raw tables. `reading` reads, `encoder` and `layout` encode, `members` train, `blend` mixes."""

from .estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
