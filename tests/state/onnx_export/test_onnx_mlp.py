"""The MLP estimators in ONNX Runtime: from `to_onnx`, and from skl2onnx beside scikit-learn's."""

import json
import pickle

import numpy as np
import pytest
import released_cases as cases
import skl2onnx
from folders import FILES
from numpy.testing import assert_allclose, assert_array_equal
from onnx_runs import describe, exported, open_session, run
from sklearn import neural_network
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpnet.sklearn
from xpnet.sklearn import MLPClassifier, MLPRegressor, register_skl2onnx

RELEASED = FILES / "released"
SMALL = {"hidden_layer_sizes": (5, 4), "max_iter": 8, "random_state": 0}
TARGETS = {
    "words": ("MLPClassifier", np.char.add(cases.WORDS, ' "é"')),
    "binary": ("MLPClassifier", 7 * cases.FLAGS),
    "booleans": ("MLPClassifier", cases.FLAGS > 0),
    "floats": ("MLPClassifier", cases.CODES + 1.0),
    "multilabel": ("MLPClassifier", (cases.Z > 0).astype(int)),
    "amounts": ("MLPRegressor", cases.AMOUNTS),
    "pairs": ("MLPRegressor", cases.PAIRS.to_numpy()),
}

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_file_gives_probabilities_or_values(target, activation, tmp_path):
    kind, y = TARGETS[target]
    X = cases.X + 1e9
    model = getattr(xpnet.sklearn, kind)(activation=activation, **SMALL).fit(X, y)
    session, expected = exported(model, tmp_path), outputs(model, X)
    assert describe(session.get_inputs()) == [("X", "tensor(double)", ["rows", 3])]
    assert describe(session.get_outputs())[0][::2] == ("outputs", ["rows", expected.shape[1]])
    assert_allclose(run(session, X=X), expected, rtol=1e-9, atol=1e-9)


def test_the_file_names_its_columns_and_classes(tmp_path):
    model = MLPClassifier(**SMALL).fit(cases.FRAME, TARGETS["words"][1])
    notes = exported(model, tmp_path).get_modelmeta().custom_metadata_map
    assert json.loads(notes["columns"]) == list(cases.FRAME)
    assert json.loads(notes["classes"]) == list(model.classes_)


def test_one_class_is_certain(tmp_path):
    model = MLPClassifier(**SMALL).fit(cases.X, ["only"] * len(cases.X))
    assert_array_equal(run(exported(model, tmp_path), X=cases.X), model.predict_proba(cases.X))


def test_edits_to_the_weights_are_exported(tmp_path):
    model = MLPRegressor(**SMALL).fit(cases.X, cases.AMOUNTS)
    before = outputs(model, cases.X)
    model.intercepts_[-1] += 100
    assert_allclose(run(exported(model, tmp_path), X=cases.X), before + 100)


@pytest.mark.parametrize("name", cases.MLPS)
def test_a_released_pickle_exports(name, tmp_path):
    model, X = pickle.loads((RELEASED / f"mlp_{name}.pickle").read_bytes()), cases.MLPS[name][2]
    found = run(exported(model, tmp_path), X=np.asarray(X, np.float64))
    assert_allclose(found, outputs(model, X), rtol=1e-5)


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        MLPRegressor().to_onnx(tmp_path / "model")


def converted(library, target, dtype, options=None, **settings):
    """A fitted pipeline, its session, and that session's outputs."""
    register_skl2onnx()
    kind, y = TARGETS[target]
    X, last = cases.X.astype(dtype), getattr(library, kind)(**SMALL)
    pipeline = make_pipeline(StandardScaler(), last).fit(X, y)
    options = options and {id(last): options}
    session = open_session(skl2onnx.to_onnx(pipeline, X[:1], options=options, **settings))
    return pipeline, session, session.run(None, {"X": X})


def form(results):
    return [list(r[0]) if isinstance(r, list) else (r.shape, r.dtype) for r in results]


@pytest.mark.parametrize(
    "options",
    [None, {"zipmap": "columns"}, {"nocl": True}, {"zipmap": False, "output_class_labels": True}],
    ids=str,
)
@pytest.mark.parametrize("target", ["words", "binary"])
def test_a_pipeline_takes_the_options_of_scikit_learns(target, options):
    if options == {"nocl": True} and target == "words":  # it is for classes that are numbers
        target = "floats"
    _, ours, found = converted(xpnet.sklearn, target, np.float32, options)
    _, theirs, expected = converted(neural_network, target, np.float32, options)
    assert describe(ours.get_outputs()) == describe(theirs.get_outputs())
    assert form(found) == form(expected)


@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, 12), (np.float32, None), (float, 17)])
@pytest.mark.parametrize("target", TARGETS)
def test_a_pipeline_predicts_the_same_in_scikit_learns_form(target, dtype, opset):
    classifies = TARGETS[target][0] == "MLPClassifier"
    settings = {"options": {"zipmap": False} if classifies else None, "target_opset": opset}
    pipeline, ours, found = converted(xpnet.sklearn, target, dtype, **settings)
    if (target, dtype) != ("multilabel", float):  # for which scikit-learn's gives no valid model
        _, theirs, expected = converted(neural_network, target, dtype, **settings)
        assert [x.name for x in ours.get_outputs()] == [x.name for x in theirs.get_outputs()]
        assert form(found) == form(expected)
    X = cases.X.astype(dtype)
    assert_allclose(found[-1].ravel(), outputs(pipeline, X).ravel(), rtol=1e-4, atol=1e-5)
    if classifies:
        assert_array_equal(found[0], pipeline.predict(X))


def test_a_multilabel_pipeline_converts_with_the_default_options():
    pipeline, _, (labels, chances) = converted(xpnet.sklearn, "multilabel", np.float32)
    assert_array_equal(labels, pipeline.predict(cases.X))
    assert_allclose([list(row.values()) for row in chances], outputs(pipeline, cases.X), atol=1e-5)


def test_too_old_an_opset_is_refused():
    with pytest.raises(ValueError, match="target_opset from 12 up"):
        converted(xpnet.sklearn, "amounts", np.float32, target_opset=11)
