"""Which rows training leaves out, that users can see them, and that no signal goes with them."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import r2_score

import xpnet
from xpnet.data.survey import survey
from xpnet.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Z = np.random.default_rng(0).normal(size=(2000, 4))
Y = Z @ [1, 0.7, 0.5, 0]


def spoilt(table, rows, value):
    table = table.copy()
    table[(rows, 0)[: table.ndim]] = value
    return table


def wild(X, y, output, weight=None):
    y = np.asarray(y, float)[:, None]
    return survey(X, y, weight, output, adam=True, fresh=True).wild.tolist()


def network(X, y, output="linear"):
    net = xpnet.Network((4, 32, 1), output=output, seed=0)
    net.fit(X, y)
    return net


def estimator(X, y, **settings):
    return MLPRegressor(random_state=0, **settings).fit(X, y)


def stream(X, y, passes):
    model = MLPRegressor(random_state=0)
    for start in passes * list(range(0, len(y), 50)):
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    return model


def test_users_see_the_rows_that_were_left_out():
    X, y = spoilt(Z, [7], 1e12), spoilt(Y, [30, 1999], -999)
    weight = spoilt(np.ones(2000), [30], 0)  # which the user has left out already
    net = xpnet.Network((4, 8, 1), output="linear", seed=0)
    assert net.fit(X, y, sample_weight=weight, epochs=1).wild_rows == [7, 1999]
    assert net.fit(Z, Y, epochs=1).wild_rows == []
    model = MLPRegressor(max_iter=1, random_state=0).fit(X, y, weight)
    assert_array_equal(pickle.loads(pickle.dumps(model)).wild_rows_, [7, 1999])
    assert not hasattr(MLPRegressor(), "wild_rows_")


def test_a_stream_names_the_rows_of_its_last_chunk():
    model = stream(Z[:500], Y[:500], passes=1)
    assert_array_equal(model.partial_fit(Z[:10], spoilt(Y[:10], [3], 9999)).wild_rows_, [3])
    assert_array_equal(model.partial_fit(Z[10:20], Y[10:20]).wild_rows_, [])


@pytest.mark.parametrize(
    ("learner", "least"),
    [
        (network, 0.35),
        (partial(network, output=xpnet.losses.Huber(1.0)), 0.35),
        (estimator, 0.35),
        (partial(estimator, solver="sgd"), 0.35),
        (partial(estimator, solver="lbfgs", max_iter=40), 0.3),
        (partial(stream, passes=1), 0),
        (partial(stream, passes=10), 0),
    ],
)
@pytest.mark.parametrize(("every", "code"), [(20, -999), (100, 9999), (300, 9999), (100, 1e20)])
def test_a_regression_stays_sound_where_a_stray_input_recurs(learner, least, every, code):
    """The other columns alone explain 0.42, and a stream must at least beat the mean."""
    X = spoilt(Z, slice(70, None, every), code)
    assert r2_score(Y[1000:], learner(X[:1000], Y[:1000]).predict(X[1000:])) > least


@pytest.mark.parametrize("learner", [network, estimator])
def test_a_regression_learns_a_lone_stray_that_is_within_reach(learner):
    X = spoilt(Z, [500, 1500], 9999)
    assert r2_score(Y[1000:], learner(X[:1000], Y[:1000]).predict(X[1000:])) > 0.95


@pytest.mark.parametrize("rare", [1, 2])
def test_far_rows_that_share_a_class_stay_although_it_has_many_others(rare):
    labels = spoilt(np.arange(2000) % 2 * (3 - rare), slice(0, 100), rare)
    assert wild(spoilt(Z, slice(0, 5), 1e9), labels, "softmax") == []
    assert wild(spoilt(Z, slice(100, 105), 1e9), labels, "softmax") == list(range(100, 105))


@pytest.mark.parametrize("rows", [12, 30, 2000])
def test_a_rare_class_keeps_its_far_row(rows):
    labels = np.arange(rows) < 2
    assert wild(spoilt(Z[:rows], [0], 1e9), labels, "sigmoid") == []
    assert wild(spoilt(Z[:rows], [5], 1e9), labels, "sigmoid") == [5]


def test_frauds_that_come_one_to_a_chunk_are_learnt():
    fraud = np.arange(2000) % 100 == 50
    X, model = spoilt(Z, fraud, 1e4), MLPClassifier(random_state=0)
    for rows in 10 * np.split(np.arange(2000), 20):
        model.partial_fit(X[rows], fraud[rows], classes=[False, True])
    assert_array_equal(model.predict(X), fraud)


def test_a_slip_is_found_beyond_the_heavy_tail_of_a_small_table():
    amounts = np.exp(2 * Z[:60, 0])
    assert wild(Z[:60], amounts, "linear") == []
    assert wild(Z[:60], spoilt(amounts, [9], 2000 * amounts.max()), "linear") == [9]


def test_a_tiny_table_keeps_its_targets():
    assert wild(Z[:15], spoilt(Y[:15], [0], 500), "linear") == []


def test_a_row_with_much_of_the_weight_stays():
    y, weight = spoilt(Y, [0], 5000), np.ones((2000, 1))
    assert wild(Z, y, "linear", weight) == [0]
    assert wild(Z, y, "linear", spoilt(weight, [0], 1000)) == []


@pytest.mark.parametrize("learner", [network, estimator, partial(stream, passes=10)])
def test_rare_large_targets_that_nothing_explains_keep_their_mean(learner):
    claims = Y + 500 * (np.arange(2000) % 100 == 25)
    assert learner(Z, claims).predict(Z).mean() == pytest.approx(claims.mean(), rel=0.3)


def test_a_stream_does_not_count_a_slip_again_on_each_pass():
    model = stream(Z[:150], spoilt(Y[:150], [70], 4321), passes=60)
    assert model.score(Z, Y) > 0.95
