"""Test error, log loss and fit time of the tabular estimators and their peers, all untuned.

    python -m benchmarks.accuracy SUITE

SUITE is "raw", "later", "wide" or "long" (see tables.py), or a folder. A folder holds a NAME.npz
for each table, with shuffled rows: finite numbers `X`, a target `y`, and a `task` that is
"classification" or "regression". Up to 10,000 of the first 80% of the rows train (all of them in
"later" and "long"), and the last 20% test. Each fit is saved as it ends.
A peer's is repeated only if its table changes.
"""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path
from statistics import fmean, geometric_mean

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import xpnet.sklearn

from . import tables

OURS = "xpnet"


def scaled_mlp(task, seed):
    mlp = getattr(neural_network, f"MLP{task}")(random_state=seed)
    if task == "Regressor":
        mlp = TransformedTargetRegressor(mlp, transformer=StandardScaler())
    return make_pipeline(StandardScaler(), mlp)


def realmlp(task, seed):
    import pytabkit

    return getattr(pytabkit, f"RealMLP_TD_{task}")(random_state=seed, device="cpu")


def catboost(task, seed):
    import catboost

    quiet = {"verbose": False, "allow_writing_files": False}
    return getattr(catboost, f"CatBoost{task}")(random_seed=seed, thread_count=1, **quiet)


def defaults(module, family):
    return lambda task, seed: getattr(module, family + task)(random_state=seed)


MODELS = {
    OURS: defaults(xpnet.sklearn, "Tabular"),
    "mlp": scaled_mlp,
    "forest": defaults(ensemble, "RandomForest"),
    "boosting": defaults(ensemble, "HistGradientBoosting"),
    "catboost": catboost,
    "realmlp": realmlp,
}
"""Each makes a model from "Classifier" or "Regressor" and a seed."""

MEASURES = {
    "error": "Test error: the share of wrong classes, or the RMSE",
    "log_loss": "Log loss",
    "seconds": "CPU seconds to fit on one thread with the first seed, compiling included",
}


def for_peer(X, name):
    """The table with its text as categories, and what `fit` must be told of them."""
    if name == OURS or isinstance(X, np.ndarray):
        return X, {}
    text = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    X = X.assign(**{column: X[column].fillna("").astype("category") for column in text})
    return X, {"cat_features": text} if name == "catboost" else {}


def measure(table, name, seed, validation=False):
    """Fit one model to one table."""
    (X, told), y = for_peer(table.X, name), table.y
    train, test = table.split(validation)
    model = MODELS[name]("Classifier" if table.classes else "Regressor", seed)
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        began = time.process_time()
        model.fit(X[train], y[train], **told)
        result = {"seconds": time.process_time() - began}
    predicted = model.predict(X[test]).ravel()
    if not table.classes:
        return result | {"error": float(metrics.root_mean_squared_error(y[test], predicted))}
    loss = metrics.log_loss(y[test], model.predict_proba(X[test]), labels=model.classes_)
    return result | {"error": float(np.mean(predicted != y[test])), "log_loss": float(loss)}


def update(entry, table, options):
    """Add the fits that one table's `entry` lacks, yielding after each."""
    train, test = table.split(options.validation)
    rows = pd.util.hash_pandas_object(pd.DataFrame(table.X)).to_numpy()
    digest = joblib.hash((rows, table.y, train.stop, test.start))
    if entry.get("digest") != digest:
        entry.update(digest=digest, fits={})
    if not options.resume and OURS in options.models:
        entry["fits"].pop(OURS, None)
    for name, seed in itertools.product(options.models, options.seeds):
        fits = entry["fits"].setdefault(name, {})
        if str(seed) not in fits:
            fits[str(seed)] = measure(table, name, seed, options.validation)
            yield f"{name}, seed {seed}: {fits[str(seed)]}"


def summarise(entries, what, seeds):
    """`{model: {table: value}}`, for the models and tables that have all `seeds`."""
    seeds = seeds[:1] if what == "seconds" else seeds
    columns = {name: {} for name in MODELS}
    for table, entry in entries.items():
        for name, fits in entry["fits"].items():
            values = [fits.get(str(seed), {}).get(what) for seed in seeds]
            if None not in values:
                columns[name][table] = fmean(values)
    return {name: column for name, column in columns.items() if column}


def markdown(columns, digits):
    """A row for each table, then the geometric mean of xpnet's value over each model's."""
    rows = [["table", *columns], ["---", *["---:"] * len(columns)]]
    for table in sorted(set().union(*columns.values())):
        values = (column.get(table) for column in columns.values())
        rows.append(
            [table, *("" if v is None else f"{float(f'{v:.{digits}g}'):g}" for v in values)]
        )
    ours, ratios = columns.get(OURS, {}), []
    for column in columns.values():
        shared = [ours[t] / value for t, value in column.items() if value and ours.get(t)]
        ratios.append(f"**{geometric_mean(shared):.3f}**" if shared else "")
    rows.append([f"**{OURS} / this**", *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="by default all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[OURS, "boosting"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--resume", action="store_true", help="reuse xpnet's saved fits too")
    parser.add_argument("--validation", action="store_true", help="leave the test rows unseen")
    parser.add_argument("--results", type=Path, help="by default .benchmarks/accuracy-SUITE.json")
    options = parser.parse_args(arguments)
    sources = tables.find(options.suite)
    names = options.tables or list(sources)
    if not names or not sources.keys() >= set(names):
        parser.error(f"{options.suite} is no suite, or folder of NAME.npz, with all those tables")

    file = options.results or Path(f".benchmarks/accuracy-{Path(options.suite).name}.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in names:
        for line in update(results.setdefault(name, {}), sources[name].load(), options):
            file.with_suffix(".new").write_text(json.dumps(results, indent=1) + "\n")
            file.with_suffix(".new").replace(file)
            print(f"{name}, {line}", flush=True)
    for what, title in MEASURES.items():
        columns = summarise({name: results[name] for name in names}, what, options.seeds)
        print(f"\n{title}\n\n{markdown(columns, 2 if what == 'seconds' else 4)}")


if __name__ == "__main__":
    main()
