"""A pytest plugin that makes scikit-learn's own tests import xpnet's classes, with scaling off."""

import sklearn.neural_network

import xpnet.sklearn

for name in ("MLPClassifier", "MLPRegressor"):
    ours = getattr(xpnet.sklearn, name)
    ours.__init__.__kwdefaults__["standardize"] = False
    setattr(sklearn.neural_network, name, ours)
