"""scikit-learn: `MLPClassifier` with its penalty, momentum and stopping rule turned off."""

import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.peers import in_chunks


def supports(device):
    return device == "cpu"


def build(workload, weights):
    if workload.sizes[-1] == 2:  # its two-class model is a sigmoid of the logits' difference
        weights = [*weights[:-1], [np.diff(array) for array in weights[-1]]]
    model = MLPClassifier(
        workload.sizes[1:-1],
        activation=workload.activation.replace("sigmoid", "logistic"),
        solver=workload.optimizer,
        learning_rate_init=workload.learning_rate,
        max_iter=workload.epochs,
        alpha=0,
        momentum=0,
        nesterovs_momentum=False,
        n_iter_no_change=np.inf,
        random_state=0,
    )
    # Only a fit creates the attributes that the given weights then replace.
    classes = np.arange(max(workload.sizes[-1], 2))
    X = np.zeros((len(classes), workload.sizes[0]), workload.dtype)
    model.partial_fit(X, classes, classes=classes)
    model.coefs_ = [np.array(W, workload.dtype) for W, _ in weights]
    model.intercepts_ = [np.array(b, workload.dtype) for _, b in weights]
    return model.set_params(warm_start=True, batch_size=workload.batch_size)


def trainer(workload, weights, device):
    model = build(workload, weights)
    X, y = workload.data()
    return lambda: np.array(model.fit(X, y).loss_curve_[-workload.epochs :])


def predictor(workload, weights):
    model = build(workload, weights)
    return in_chunks(lambda X: model.predict_proba(X)[:, -workload.sizes[-1] :])
