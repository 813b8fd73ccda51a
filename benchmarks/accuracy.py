"""Test error, log loss and fit time of the tabular estimators and their peers, all untuned.

    python -m benchmarks.accuracy FOLDER

FOLDER holds a NAME.npz for each table, with shuffled rows: finite numbers `X`, a target `y`, and a
`task` that is "classification" or "regression". Up to 10,000 of the first 80% of the rows train,
and the last 20% test. Each fit is saved as it ends.
A peer's is repeated only if its table changes.
"""

import argparse
import hashlib
import itertools
import json
import time
import warnings
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpnet.sklearn

TRAINING_ROWS = 10_000
OURS = "xpnet"


def scaled_mlp(task, seed):
    mlp = getattr(neural_network, f"MLP{task}")(random_state=seed)
    if task == "Regressor":
        mlp = TransformedTargetRegressor(mlp, transformer=StandardScaler())
    return make_pipeline(StandardScaler(), mlp)


def realmlp(task, seed):
    import pytabkit

    return getattr(pytabkit, f"RealMLP_TD_{task}")(random_state=seed, device="cpu")


def defaults(module, family):
    return lambda task, seed: getattr(module, family + task)(random_state=seed)


MODELS = {
    OURS: defaults(xpnet.sklearn, "Tabular"),
    "mlp": scaled_mlp,
    "forest": defaults(ensemble, "RandomForest"),
    "boosting": defaults(ensemble, "HistGradientBoosting"),
    "realmlp": realmlp,
}
"""Each makes a model from "Classifier" or "Regressor" and a seed."""

MEASURES = {
    "error": "Test error: the share of wrong classes, or the RMSE",
    "log_loss": "Log loss",
    "seconds": "Seconds to fit with the first seed, compiling included",
}


def measure(path, name, seed):
    """Fit one model to one table."""
    with np.load(path) as table:
        X, y, classes = table["X"], table["y"], str(table["task"]).startswith("classification")
    cut = int(0.8 * len(y))
    train, test = slice(min(cut, TRAINING_ROWS)), slice(cut, None)
    model = MODELS[name]("Classifier" if classes else "Regressor", seed)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X[train], y[train])
    result = {"seconds": time.perf_counter() - began}
    predicted = model.predict(X[test])
    if not classes:
        return result | {"error": float(metrics.root_mean_squared_error(y[test], predicted))}
    loss = metrics.log_loss(y[test], model.predict_proba(X[test]), labels=model.classes_)
    return result | {"error": float(np.mean(predicted != y[test])), "log_loss": float(loss)}


def update(results, path, names, seeds):
    """Add the fits that `results` lacks for one table, yielding after each."""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    if results.get(path.stem, {}).get("digest") != digest:
        results[path.stem] = {"digest": digest, "fits": {}}
    for name, seed in itertools.product(names, seeds):
        fits = results[path.stem]["fits"].setdefault(name, {})
        if str(seed) not in fits:
            fits[str(seed)] = measure(path, name, seed)
            yield f"{path.stem}, {name}, seed {seed}: {fits[str(seed)]}"


def summarise(tables, what, seeds):
    """`{model: {table: value}}`, for the models and tables that have all `seeds`."""
    seeds = seeds[:1] if what == "seconds" else seeds
    columns = {name: {} for name in MODELS}
    for table, entry in tables.items():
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
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="by default all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:-1])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--resume", action="store_true", help="reuse xpnet's saved fits too")
    parser.add_argument("--results", type=Path, default=Path(".benchmarks/accuracy.json"))
    options = parser.parse_args(arguments)
    paths = sorted(options.folder.glob("*.npz"))
    if options.tables:
        paths = [options.folder / f"{name}.npz" for name in options.tables]
    if not paths or not all(path.is_file() for path in paths):
        parser.error(f"{options.folder} lacks a NAME.npz for each table")

    file = options.results
    file.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}
    for path in paths:
        if not options.resume and OURS in options.models and path.stem in results:
            results[path.stem]["fits"].pop(OURS, None)
        for line in update(results, path, options.models, options.seeds):
            file.with_suffix(".new").write_text(json.dumps(results, indent=1) + "\n")
            file.with_suffix(".new").replace(file)
            print(line, flush=True)
    tables = {path.stem: results[path.stem] for path in paths}
    for what, title in MEASURES.items():
        columns = summarise(tables, what, options.seeds)
        print(f"\n{title}\n\n{markdown(columns, 2 if what == 'seconds' else 4)}")


if __name__ == "__main__":
    main()
