"""scikit-learn's checks, its own tests of its MLP, and its meta-estimators."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from folders import FILES, ROOT
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from xpnet.sklearn import MLPClassifier, MLPRegressor

pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_iris(return_X_y=True)
MODEL = MLPClassifier(10, max_iter=40, learning_rate_init=0.03, random_state=0)

PRIVATE = {
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
}
FAULTS = {"test_mlp_diverging_loss", "test_mlp_partial_fit_after_fit"}


@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_check_estimator(estimator, check):
    check(estimator)


def test_the_installed_tests_of_scikit_learn(tmp_path):
    """All pass but those that read private attributes, and two that insist on a fault."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rfE", "-p", "upstream_plugin"]
    command += ["--pyargs", "sklearn.neural_network.tests.test_mlp"]
    paths = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTEST_ADDOPTS": ""}
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert set(re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", report.stdout, re.M)) == PRIVATE | FAULTS
    assert int(re.search(r"(\d+) passed", report.stdout)[1]) >= 50


def test_a_search_over_a_pipeline_is_the_same_in_worker_processes():
    pipeline = Pipeline([("scale", MinMaxScaler()), ("mlp", MODEL)])
    grid = {"mlp__alpha": [1e-4, 100], "mlp__dropout": [0, 0.1]}
    with joblib.parallel_config("loky", idle_worker_timeout=1):
        here, there = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_allclose(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])
    assert there.best_params_["mlp__alpha"] == 1e-4
    assert there.best_score_ > 0.9


@pytest.mark.parametrize(("interface", "kind"), [("spmatrix", csr_matrix), ("sparray", csr_array)])
def test_sparse_labels_come_back_in_the_configured_interface(interface, kind):
    model = clone(MODEL).fit(X, csr_array(np.eye(3)[y]))
    with sklearn.config_context(sparse_interface=interface):
        assert type(model.predict(X)) is kind


def test_calibration():
    model = CalibratedClassifierCV(MODEL, cv=2).fit(X, y, sample_weight=1 + y)
    assert model.score(X, y) > 0.9


def test_weights_and_validation_rows_are_routed():
    weight, scaled = 1 + np.arange(150) % 7, MinMaxScaler().fit_transform(X)
    direct = clone(MODEL).fit(scaled, y, weight, X_val=scaled[::5], y_val=y[::5])
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(MODEL).set_fit_request(sample_weight=True, X_val=True, y_val=True)
        model.set_score_request(sample_weight=False)
        pipeline = Pipeline([("scale", MinMaxScaler()), ("mlp", model)], transform_input=["X_val"])
        pipeline.fit(X, y, sample_weight=weight, X_val=X[::5], y_val=y[::5])
        ignored = {"sample_weight": 1.0 * (y != 2)}
        scores = cross_validate(model, X, y, cv=2, params=ignored)["test_score"]
    assert_allclose(model.validation_loss_curve_, direct.validation_loss_curve_)
    assert scores.max() < 0.7


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_a_joblib_dump_predicts_and_trains_on(tmp_path, mmap_mode):
    model = clone(MODEL).set_params(standardize=False, batch_size=50, warm_start=True).fit(X, y)
    joblib.dump(model, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib", mmap_mode)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.fit(X, y).loss_curve_ == model.fit(X, y).loss_curve_


def test_pickles_of_the_first_version_predict_and_train_on():
    """The file holds models of iris, each with its `y` and predictions. Never write it again."""
    saved = (FILES / "mlp_version1.pickle").read_bytes()
    for model, target, expected in pickle.loads(saved):
        predict = getattr(model, "predict_proba", model.predict)
        assert_allclose(predict(X), expected, rtol=1e-6)
        epochs, score = len(model.loss_curve_), model.score(X, target)
        assert len(model.partial_fit(X, target).loss_curve_) == epochs + 1
        assert model.set_params(warm_start=True).fit(X, target).score(X, target) > score - 0.05


@pytest.mark.parametrize("standardize", [True, False])
def test_a_pickle_does_not_grow_with_the_rows(standardize):
    model = clone(MODEL).set_params(max_iter=1, standardize=standardize)
    few, many = (len(pickle.dumps(model.fit(np.tile(X, (n, 1)), np.tile(y, n)))) for n in (2, 100))
    assert many < few + 100


@pytest.mark.parametrize("library", [pd, pl], ids=lambda library: library.__name__)
def test_data_frames_give_the_result_of_arrays(library):
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
    model = clone(MODEL).fit(frame, library.Series(np.array(["x", "y", "z"])[y].tolist()))
    assert_array_equal(model.predict_proba(frame), clone(MODEL).fit(X, y).predict_proba(X))
    labels = library.Series(model.predict(frame).tolist())
    assert model.partial_fit(frame, labels).t_ == 150 * len(model.loss_curve_)
    with pytest.raises(ValueError, match="contains NaN"):
        model.predict(frame * np.nan)
    with pytest.raises(ValueError, match="contains NaN"):
        model.partial_fit(frame * np.nan, labels)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)


def test_the_example_on_the_migration_page(capsys):
    page = (ROOT / "docs" / "sklearn.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert capsys.readouterr().out == "1.0\n"
