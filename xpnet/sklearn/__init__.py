"""scikit-learn estimators over xpnet's training loop. They need the `sklearn` extra."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError('xpnet.sklearn needs scikit-learn: in a clone, run pip install ".[sklearn]"')

from .mlp import MLPClassifier, MLPRegressor
from .mlp.converters import register_skl2onnx
from .tabular import TabularClassifier, TabularRegressor

__all__ = [
    "MLPClassifier",
    "MLPRegressor",
    "TabularClassifier",
    "TabularRegressor",
    "register_skl2onnx",
]
