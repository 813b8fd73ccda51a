"""Raw tables. `reading` reads, `encoder` and `layout` encode, `recipe` trains, `blending` mixes."""

from .estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
