"""The models in files/released: their data, how each was trained, and how each is used again.

files/write_released.py runs this with xpnet 0.1.0, and test_released_models.py with today's.
The data must never change, since the stored predictions are for these rows.
"""

import array_api_strict
import numpy as np
import pandas as pd

import xpnet
from xpnet import SGD, Adam, CosineDecay, Network, Perceptron, StepDecay
from xpnet.sklearn import MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor

RNG = np.random.RandomState(0)  # NumPy promises never to change this generator's stream
Z = RNG.normal(size=(60, 3))
X = Z * [1, 20, 0.1] + [0, 100, -3]
FRAME = pd.DataFrame(X, columns=["age", "income", "rate"])
FLAGS = (Z[:, 0] + Z[:, 1] > 0).astype(int)
CODES = Z.argmax(axis=1)
WORDS = np.array(["low", "mid", "top"])[CODES]
AMOUNTS = 5000 + 300 * Z[:, 0] - 200 * Z[:, 2]
PAIRS = pd.DataFrame({"cost": AMOUNTS, "time": Z[:, 1]})
COUNTS = RNG.poisson(20 * np.exp(Z[:, 0] / 2))
WEIGHTS = RNG.uniform(0.5, 2, len(X))


def _orders(rows):
    """A raw table with each kind of column, and a target that depends on most of them."""
    size, price = RNG.normal(size=rows), RNG.uniform(5, 3000, rows).round(2)
    region, shop = RNG.randint(3, size=rows), RNG.randint(36, size=rows)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.randint(700, size=rows), "D")
    table = {
        "size": np.where(np.arange(rows) % 17, size, np.nan),
        "price": [f"${amount:,.2f}" for amount in price],
        "mass": [f"{amount:.1f} kg".replace(".", ",") for amount in RNG.uniform(1, 9, rows)],
        "stock": [str(n) if n else "unknown" for n in RNG.randint(25, size=rows)],
        "region": np.array(["North", "south", "N/A"])[region],
        "answer": np.array(["TRUE", "FALSE", "maybe"])[RNG.randint(3, size=rows)],
        "version": pd.Categorical(np.array(["3.1", "3.10", "4"])[RNG.randint(3, size=rows)]),
        "band": pd.cut(RNG.randint(1, 90, rows), [0, 18, 65, 100]),
        "postcode": np.array(["02139", "10001", "00501"])[RNG.randint(3, size=rows)],
        "shop": [f"shop {number}" for number in shop],
        "member": size > 0.5,
        "ordered": days,
        "sent": days.strftime("%d/%m/%Y"),
        "paid": days.tz_localize("Europe/Paris"),
        "wait": pd.to_timedelta(RNG.randint(90, size=rows), "h"),
        "id": [f"order-{row}" for row in range(rows)],
        "constant": 1,
    }
    return pd.DataFrame(
        table
    ), size + price / 1000 + region + shop % 2 + days.day_of_week.values / 3


ORDERS, TOTALS = _orders(300)

NETWORKS = {
    # name: (the constructor's settings, X, y, the first fit's settings)
    "linear": (
        {"sizes": (3, 4, 2), "activation": "tanh", "output": "linear"},
        *(FRAME, PAIRS),
        {"optimizer": Adam(0.01, weight_decay=0.01, schedule=CosineDecay(10, 0.1))},
    ),
    "sigmoid": (
        {"sizes": (3, 4, 3, 1), "activation": "relu"},
        *(FRAME, FLAGS),
        {"optimizer": SGD(0.1, 0.9, nesterov=True, schedule=StepDecay(0.5, 2))},
    ),
    "softmax": (
        {"sizes": (3, 4, 3), "activation": "silu", "dtype": "float64"},
        *(X, CODES),
        {"optimizer": Adam(0.01, weight_decay=0.1, decoupled_weight_decay=True)},
    ),
    "poisson": (
        {"sizes": (3, 4, 1), "activation": "sigmoid", "output": "poisson"},
        *(X, COUNTS),
        {"optimizer": Adam(0.01, convention="sklearn")},
    ),
    "unscaled": (
        {"sizes": (3, 2, 1), "activation": "identity"},
        *(Z, FLAGS),
        {"optimizer": SGD(0.1), "standardize": False},
    ),
    "strict": (
        {"sizes": (3, 2, 1), "device": xpnet.Device(array_api_strict)},
        *(X, FLAGS),
        {"optimizer": Adam(0.01)},
    ),
}

MLPS = {
    # name: (the class, its settings, X, y)
    "adam": (MLPClassifier, {"class_weight": "balanced", "dropout": 0.1}, FRAME, WORDS),
    "sgd": (MLPRegressor, {"solver": "sgd", "learning_rate": "invscaling"}, X, PAIRS.to_numpy()),
    "lbfgs": (MLPRegressor, {"solver": "lbfgs", "activation": "tanh"}, X, AMOUNTS),
    "poisson": (MLPRegressor, {"loss": "poisson"}, X.astype(np.float32), COUNTS),
    "multilabel": (MLPClassifier, {"device": xpnet.Device(np)}, X, (Z > 0).astype(int)),
    "early": (MLPClassifier, {"early_stopping": True, "learning_rate_init": 0.5}, X, FLAGS),
    "warm": (MLPRegressor, {"warm_start": True}, X, AMOUNTS),
    "stream": (MLPClassifier, {"class_weight": "balanced"}, X, CODES),
    "stream_of_amounts": (MLPRegressor, {}, X, AMOUNTS),
    "edited": (MLPRegressor, {}, X, AMOUNTS),
    "unscaled": (MLPClassifier, {"standardize": False, "activation": "logistic"}, Z, FLAGS),
    "unscaled_warm": (MLPRegressor, {"standardize": False, "warm_start": True}, Z, Z[:, 0]),
}

TABULARS = {
    "classifier": (TabularClassifier, np.array(["low", "mid", "top"])[np.digitize(TOTALS, [3, 5])]),
    "binary": (TabularClassifier, TOTALS > 4),
    "regressor": (TabularRegressor, 1000 * TOTALS),
}

OPTIMIZERS = [
    SGD(0.1, 0.9, nesterov=True, weight_decay=0.01, schedule=StepDecay(0.5, 2)),
    Adam(0.01, (0.8, 0.9), 1e-6, convention="sklearn", schedule=CosineDecay(10, 0.1)),
]


def train_network(name):
    settings, inputs, targets, first = NETWORKS[name]
    net = Network(**settings, seed=0)
    net.fit(inputs, targets, epochs=3, batch_size=16, **first)
    return net


def resume_network(net, name):
    """The optimiser's state, the schedule's place and the random stream all shape the result."""
    _, inputs, targets, _ = NETWORKS[name]
    net.fit(inputs, targets, epochs=3, batch_size=16, dropout=0.2, engine="eager")
    return net.forward(inputs, engine="eager")


def train_perceptron():
    perceptron = Perceptron(3, learning_rate=0.5)
    return perceptron, perceptron.fit(pd.DataFrame(Z, columns=FRAME.columns), FLAGS, epochs=1)


def train_mlp(name):
    kind, settings, inputs, targets = MLPS[name]
    small = {"hidden_layer_sizes": (4,), "max_iter": 5, "batch_size": 16, "random_state": 0}
    model = kind(**small, **settings)
    if name.startswith("stream"):
        classes = {"classes": [0, 1, 2]} if kind is MLPClassifier else {}
        for rows in np.split(np.arange(len(inputs)), 3):
            model.partial_fit(inputs[rows], targets[rows], sample_weight=WEIGHTS[rows], **classes)
        return model
    model.fit(inputs, targets)
    if model.warm_start:
        model.fit(inputs, targets)
    if name == "edited":
        model.coefs_[0][1] = 0
    return model


def mlp_outputs(model, name):
    return getattr(model, "predict_proba", model.predict)(MLPS[name][2])


def resume_mlp(model, name):
    _, _, inputs, targets = MLPS[name]
    if name.startswith("stream"):
        model.partial_fit(inputs, targets)
    else:
        model.set_params(warm_start=True, max_iter=2).fit(inputs, targets)
    return mlp_outputs(model, name)


def train_tabular(name):
    kind, targets = TABULARS[name]
    return kind(n_members=1, hidden_layer_sizes=2, epochs=8, random_state=0).fit(ORDERS, targets)


def tabular_outputs(model):
    """For rows of training, and for rows with a missing value or a level that it never saw."""
    new = ORDERS[:4].assign(shop="shop 99", region="East", price=None, stock="lost", sent=None)
    predict = getattr(model, "predict_proba", model.predict)
    return np.concatenate([predict(ORDERS[:60]), predict(new)])
