"""scikit-learn estimators over xpnet's training loop. They need the `sklearn` extra."""

from .mlp import MLPClassifier, MLPRegressor
from .tabular import TabularClassifier, TabularRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"]
