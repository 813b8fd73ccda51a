"""`MLPClassifier` and `MLPRegressor`: scikit-learn's interface, solvers and stopping rules."""

from .estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
