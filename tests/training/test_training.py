"""What `fit` does over epochs: curves, continuing, stopping, weights, dropout and scaling."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import xpnet

X, y = xpnet.datasets.make_deliveries(300, seed=0)


def flat(net):
    return np.concatenate([array.ravel() for layer in net.weights for array in layer])


@pytest.fixture
def trained(backend):
    """Make a float64 network on the backend and fit it. Return it and its history."""

    def trained(X=X, y=y, sizes=(13, 8, 1), output=None, dtype="float64", **settings):
        net = xpnet.Network(sizes, output=output, dtype=dtype, device=backend[0], seed=0)
        return net, net.fit(X, y, engine=backend[1], **{"epochs": 3} | settings)

    return trained


def test_raw_digits_reach_96_percent_with_default_settings():
    images, digits = load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(digits)), [1400])
    net = xpnet.Network((64, 100, 10), seed=0)
    assert net.fit(images[train], digits[train]).engine == "compiled"
    assert (net.predict(images[test]) == digits[test]).mean() >= 0.96


def test_one_seed_gives_one_result_on_every_backend(trained):
    reference = xpnet.Network((13, 8, 1), dtype="float64", seed=0)
    reference.fit(X, y, epochs=3, dropout=0.2, engine="eager")
    np.testing.assert_allclose(flat(trained(dropout=0.2)[0]), flat(reference), atol=1e-9)


def test_the_curves_count_every_row_once(trained):
    """300 rows leave a short last batch. At a rate of zero, each epoch's loss is the plain loss."""
    net, history = trained(optimizer=xpnet.SGD(0), validation=(X[:50], y[:50]))
    assert history.train_loss == pytest.approx([net.loss(X, y)] * 3)
    assert history.val_loss == pytest.approx([net.loss(X[:50], y[:50])] * 3)
    assert len(history.epoch_seconds) == 3


def test_a_second_fit_carries_on(trained, backend):
    optimizer = xpnet.Adam(0.01, schedule=xpnet.CosineDecay(5))
    whole, history = trained(epochs=5, optimizer=optimizer, dropout=0.1)
    parts, first = trained(epochs=2, optimizer=optimizer, dropout=0.1)
    second = parts.fit(X, y, epochs=3, dropout=0.1, engine=backend[1])
    assert first.train_loss + second.train_loss == history.train_loss
    assert np.array_equal(flat(parts), flat(whole))


def test_training_carries_on_after_a_move(trained):
    net, _ = trained()
    moved = net.to("cpu")
    assert moved.fit(X, y, epochs=2).train_loss == pytest.approx(net.fit(X, y, epochs=2).train_loss)
    assert str(moved.device) == "cpu"


def test_patience_stops_and_restores_the_best_weights(trained):
    settings = {"optimizer": xpnet.Adam(0.05), "validation": (X[60:], y[60:])}
    net, history = trained(X[:60], y[:60], epochs=200, patience=4, **settings)
    assert len(history.val_loss) == history.best_epoch + 5 < 200
    assert net.loss(X[60:], y[60:]) == pytest.approx(min(history.val_loss))


def test_whole_number_weights_equal_repeated_rows(trained):
    counts = np.random.default_rng(0).integers(4, size=len(X))
    weighted, first = trained(sample_weight=counts / 7, batch_size=1000)
    repeated, second = trained(X.repeat(counts, axis=0), y.repeat(counts), batch_size=1000)
    assert first.train_loss == pytest.approx(second.train_loss)
    np.testing.assert_allclose(flat(weighted), flat(repeated), atol=1e-7)


def test_l2_shrinks_weights_and_leaves_biases(backend):
    weights, no_error = [([[2.0]], [3.0])], ([[0.0]] * 4, [3.0] * 4)
    net = xpnet.Network.from_weights(weights, output="linear", device=backend[0])
    history = net.fit(*no_error, epochs=1, l2=1, optimizer=xpnet.SGD(1), engine=backend[1])
    assert flat(net) == pytest.approx([2 - 2 / 4, 3])
    assert history.train_loss == pytest.approx([2**2 / 2 / 4])


def test_units_do_not_matter(trained):
    """Timestamps in float32, a constant column, and a target in the hundreds of thousands."""
    rng = np.random.default_rng(0)
    plain = np.c_[rng.normal(size=(200, 2)), np.zeros(200)]
    target, raw = plain[:, 0] - plain[:, 1] ** 2, plain * [30, 1e-6, 1] + [1.7e9, 0, 0.1]
    settings = {"sizes": (3, 8, 1), "output": "linear", "dtype": "float32"}
    (small, first), (large, second) = (
        trained(plain, target, **settings),
        trained(raw, 3e5 + 2e4 * target, **settings),
    )
    np.testing.assert_allclose((large.predict(raw) - 3e5) / 2e4, small.predict(plain), atol=1e-4)
    np.testing.assert_allclose(second.train_loss, 4e8 * np.array(first.train_loss), rtol=1e-4)


def test_rare_columns_do_not_drown_out_a_useful_one():
    rng = np.random.default_rng(0)
    words = np.c_[rng.normal(size=1500), rng.random((1500, 400)) < 0.004]

    def error(inputs, **settings):
        net = xpnet.Network((401, 16, 1), seed=0)
        net.fit(inputs[:1000], words[:1000, 0] > 0, epochs=30, **settings)
        return (net.predict(inputs[1000:]) != (words[1000:, 0] > 0)).mean()

    z_scores = (words - words.mean(axis=0)) / np.maximum(words.std(axis=0), 1e-9)
    assert error(words) < 0.5 * error(z_scores, standardize=False)


def test_a_target_that_is_constant_at_first_can_still_be_learnt(backend):
    x = np.linspace(-1, 3, 400)[:, None]
    target = 7 + 1e4 * np.maximum(x[:, 0], 0)
    net = xpnet.Network((1, 16, 1), output="linear", device=backend[0], seed=0)
    net.fit(x[:100], target[:100], epochs=2)
    net.fit(x, target, epochs=1, optimizer=xpnet.Adam(0), engine=backend[1])
    np.testing.assert_allclose(net.predict(x), 7, rtol=1e-6)
    net.fit(x, target, epochs=30, optimizer=xpnet.Adam(0.01), engine=backend[1])
    assert np.std(net.predict(x) - target) < 0.2 * target.std()


def test_large_counts_are_learnt_with_default_settings():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    mean = 1e5 * np.exp(0.3 * x[:, 0])
    net = xpnet.Network((3, 16, 1), output="poisson", seed=0)
    net.fit(x, rng.poisson(mean))
    assert np.std(net.predict(x) - mean) < 0.2 * mean.std()


def test_the_default_length_suits_four_rows():
    corners, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    for seed in range(5):
        net = xpnet.Network((2, 16, 1), seed=seed)
        assert len(net.fit(corners, xor).train_loss) == 2000
        assert net.predict(corners).tolist() == xor


def test_a_copy_from_weights_keeps_the_digits_of_timestamps():
    stamped = np.c_[X, 1.7e9 + 2 * np.arange(len(X))]
    net = xpnet.Network((14, 8, 1), seed=0)
    assert xpnet.Network.from_weights(net.weights).dtype == "float32"
    net.fit(stamped, y, epochs=5)
    copy = xpnet.Network.from_weights(net.weights)
    np.testing.assert_allclose(copy.forward(stamped), net.forward(stamped), atol=1e-5)


def test_weights_are_in_raw_units(trained):
    net, _ = trained(y=1000 + X[:, 0], output="linear")
    copy = xpnet.Network.from_weights(net.weights, output="linear", dtype="float64")
    np.testing.assert_allclose(copy.forward(X), net.forward(X), rtol=1e-10)


def test_scaling_never_changes_under_existing_weights(trained):
    net, _ = trained()
    for other in (net, xpnet.Network.from_weights(net.weights, dtype="float64")):
        before = other.forward(X)
        other.fit(5 * X + 100, y, epochs=1, optimizer=xpnet.SGD(0))
        np.testing.assert_allclose(other.forward(X), before, rtol=1e-12)


def test_auto_compiles_once_a_network_has_enough_work():
    net = xpnet.Network((13, 8, 1))
    engines = [net.fit(X, y, epochs=20).engine for _ in range(4)]
    assert engines == ["eager", "eager", "compiled", "compiled"]
    assert xpnet.Network((13, 8, 1)).fit(X, y, epochs=20).engine == "eager"
    many = np.tile(X, (200, 1)), np.tile(y, 200)
    assert xpnet.Network((13, 8, 1)).fit(X, y, epochs=20, validation=many).engine == "compiled"


def test_the_bar_shows_only_when_asked_for_or_watched(capsys):
    net = xpnet.Network((13, 8, 1))
    net.fit(X, y, epochs=2)
    assert capsys.readouterr() == ("", "")
    net.fit(X, y, epochs=2, progress=True)
    assert "2/2" in capsys.readouterr().err


def test_the_plot_holds_both_curves():
    history = xpnet.Network((13, 8, 1)).fit(X, y, epochs=3, validation=(X[:9], y[:9]))
    training, validation, _ = history.plot().lines
    assert list(training.get_ydata()) == history.train_loss
    assert list(validation.get_ydata()) == history.val_loss
