"""Callbacks, Ctrl-C, divergence, memory limits and threads: a long run loses nothing."""

import copy
import pickle
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xpnet

X, Y = xpnet.datasets.make_deliveries(60)


def new(device, sizes=(13, 4, 1), **settings):
    return xpnet.Network(sizes, device=device, seed=0, **settings)


def flat(net):
    return np.concatenate([array.ravel() for layer in net.weights for array in layer])


def epochs_trained(net):
    return net._checkpoint.epochs


# Callbacks


@pytest.mark.parametrize("patience", [None, 2])
def test_a_callback_that_looks_and_saves_changes_nothing(backend, tmp_path, patience):
    device, engine = backend
    settings = {"epochs": 6, "batch_size": 32, "dropout": 0.1, "engine": engine}
    settings |= {"validation": (X, 1 - Y), "patience": patience, "optimizer": xpnet.Adam(0.05)}
    log = []

    def callback(net, history):
        log.append((len(history.train_loss), net.loss(X, 1 - Y)))
        net.save(tmp_path / "net")
        net.weights[0][0][:] = 0
        return net.forward(X)

    plain, watched = new(device), new(device)
    expected, history = (
        plain.fit(X, Y, **settings),
        watched.fit(X, Y, callback=callback, **settings),
    )
    assert (history.train_loss, history.val_loss) == (expected.train_loss, expected.val_loss)
    assert_array_equal(flat(watched), flat(plain))
    epochs, losses = zip(*log, strict=True)
    assert epochs == tuple(range(1, len(history.train_loss) + 1))
    assert losses == pytest.approx(history.val_loss, rel=1e-5)


def test_a_callback_stops_and_its_checkpoint_resumes(backend, tmp_path):
    device, engine = backend

    def callback(net, history):
        net.save(tmp_path / "net")
        return len(history.train_loss) == 2

    whole, stopped = new(device), new(device)
    whole.fit(X, Y, epochs=5, engine=engine)
    assert len(stopped.fit(X, Y, epochs=5, engine=engine, callback=callback).train_loss) == 2
    for net in stopped, xpnet.load(tmp_path / "net", device):
        net.fit(X, Y, epochs=3, engine=engine)
        assert_array_equal(flat(net), flat(whole))


def test_an_error_in_a_callback_keeps_the_epoch(backend):
    device, engine = backend
    whole, broken = new(device), new(device)
    whole.fit(X, Y, epochs=1, engine=engine)
    with pytest.raises(ZeroDivisionError):
        broken.fit(X, Y, engine=engine, callback=lambda net, history: 1 / 0)
    assert_array_equal(flat(broken), flat(whole))


# Ctrl-C


def test_ctrl_c_propagates_and_the_run_resumes(backend):
    device, engine = backend
    net, settings = new(device), {"batch_size": 16, "engine": engine}
    net.fit(X, Y, epochs=1, **settings)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])

    def fit_until_interrupted():
        timer.start()
        net.fit(X, Y, epochs=10**9, **settings)

    try:
        with pytest.raises(KeyboardInterrupt):
            fit_until_interrupted()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    net.fit(X, Y, epochs=2, **settings)
    whole = new(device)
    whole.fit(X, Y, epochs=epochs_trained(net), **settings)
    assert_array_equal(flat(net), flat(whole))


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_ctrl_c_at_any_line_of_the_training_loop_leaves_whole_epochs(engine, monkeypatch):
    monkeypatch.setattr("xpnet.training.loop.FIRST_STEPS", 1)

    watched = (
        "xpnet.network",
        *(f"xpnet.training.{name}" for name in ("fitting", "loop", "stopping")),
    )

    def interrupted_at(count):
        def tracer(frame, event, argument):
            nonlocal count
            if frame.f_globals.get("__name__") not in watched:
                return None
            if event == "line" and (count := count - 1) == 0:
                raise KeyboardInterrupt
            return tracer

        net, before = new("cpu"), sys.gettrace()
        sys.settrace(tracer)
        try:
            net.fit(X, Y, epochs=2, engine=engine)
        except KeyboardInterrupt:
            return net
        finally:
            sys.settrace(before)

    whole, seen = new("cpu"), []
    whole.fit(X, Y, epochs=3, engine=engine)
    while net := interrupted_at(len(seen) + 1):
        seen.append(epochs_trained(net))
        net.fit(X, Y, epochs=3 - seen[-1], engine=engine)
        assert_array_equal(flat(net), flat(whole))
    assert set(seen) == {0, 1, 2}


# Divergence


def test_divergence_names_the_epoch_and_keeps_the_last_finite_weights(backend):
    device, engine = backend
    net, twin = (new(device, (13, 1), output="linear") for _ in range(2))
    settings = {"optimizer": xpnet.SGD(100), "engine": engine}
    with pytest.raises(xpnet.DivergenceError, match="Lower the learning rate from 100") as caught:
        net.fit(X, X[:, 0], **settings)
    losses = pickle.loads(pickle.dumps(caught.value)).history.train_loss
    assert f"in epoch {len(losses) + 1}:" in str(caught.value)
    assert twin.fit(X, X[:, 0], epochs=len(losses), **settings).train_loss == losses
    assert_array_equal(flat(net), flat(twin))
    assert np.isfinite(flat(net)).all()
    with pytest.raises(xpnet.DivergenceError, match="in epoch 1:"):
        twin.fit(X, X[:, 0], epochs=1, **settings)


def test_divergence_in_the_first_epoch_leaves_a_new_network(backend):
    device, engine = backend
    net, twin = (new(device, output="linear") for _ in range(2))
    with pytest.raises(xpnet.DivergenceError, match="standardize=True"):
        net.fit(
            X * 1e15, Y, batch_size=16, optimizer=xpnet.SGD(1), standardize=False, engine=engine
        )
    first, second = (n.fit(X * 1e15, Y, epochs=2, engine=engine) for n in (net, twin))
    assert first.train_loss == second.train_loss


# Memory


def test_a_network_that_cannot_fit_is_refused(device):
    with pytest.raises(MemoryError, match=r"sizes \(10000000, 10000000, 1\) needs .* GiB"):
        new(device, (10**7, 10**7, 1))
    with pytest.raises(MemoryError, match="GiB"):
        xpnet.Perceptron(10**14, device=device)


def test_data_that_cannot_fit_is_refused(device):
    net, rows = new(device), 10**13
    inputs, targets = np.broadcast_to(X[0], (rows, 13)), np.broadcast_to(1, rows)
    with pytest.raises(MemoryError, match=r"X needs .* GiB"):
        net.fit(inputs, targets)
    with pytest.raises(MemoryError, match="Pass fewer rows"):
        net.layer_values(inputs)
    with pytest.raises(MemoryError):
        net.forward(np.broadcast_to(X[0], (10**16, 13)))


def test_a_batch_that_cannot_fit_is_refused(device):
    net, column = new(device, (1, 2**20, 1)), np.zeros((2**21, 1), "float32")
    before = copy.deepcopy(net)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        net.fit(column, column, batch_size=len(column), engine="eager")
    assert_array_equal(flat(net), flat(before))


def test_a_batch_beyond_the_data_is_all_of_it(backend):
    device, engine = backend
    huge, whole = (
        new(device).fit(X, Y, epochs=2, batch_size=n, engine=engine) for n in (10**30, 60)
    )
    assert huge.train_loss == pytest.approx(whole.train_loss, rel=1e-6)


# Threads


def test_eight_threads_predict_what_one_does(backend):
    device, engine = backend
    net = new(device, (13, 37, 3))
    net.fit(X, Y, epochs=1, engine="eager")
    forms = [np.array, np.ndarray.tolist, np.asfortranarray, lambda a: a.astype("float32")]
    inputs = [forms[i % 4](np.tile(X[i:], (1 + i * i, 1))) for i in range(8)]
    start, filters = threading.Barrier(8), list(warnings.filters)

    def predict(rows):
        start.wait()  # so that they also race to compile
        return [net.forward(rows, engine=engine) for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(predict, inputs))
    for rows, outputs in zip(inputs, results, strict=True):
        assert_array_equal(outputs, [net.forward(rows, engine=engine)] * 10)
    assert warnings.filters == filters


def test_predicting_during_a_fit_sees_whole_epochs():
    net, done = new("cpu"), threading.Event()
    epochs = {net.forward(X).tobytes()}

    def watch():
        seen = {net.forward(X).tobytes()}
        while not done.wait(1e-4):
            seen.add(net.forward(X).tobytes())
        return seen

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            net.fit(X, Y, epochs=300, callback=lambda n, _: epochs.add(n.forward(X).tobytes()))
        finally:
            done.set()
    assert watcher.result() <= epochs
