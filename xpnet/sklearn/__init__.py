"""scikit-learn estimators over xpnet's training loop. They need the `sklearn` extra."""
