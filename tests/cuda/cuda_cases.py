"""Jobs for the CUDA engine, and control over the code that it generates for them."""

import contextlib
import itertools
from unittest import mock

import numpy as np

import xpnet
from xpnet.calibration import calibrate
from xpnet.devices import CPU, to_host
from xpnet.engines.cuda import CudaEngine, plan, tiling
from xpnet.engines.eager import EagerEngine
from xpnet.engines.jobs import Feed, Job, Sweep, signature
from xpnet.inputs import read_examples
from xpnet.model.activations import ACTIVATIONS
from xpnet.model.outputs import OUTPUTS
from xpnet.model.types import Result
from xpnet.training import Options, Trainer, begin

H100 = plan.Card(132, 227 * 1024)


def examples(sizes, rows, output=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 2, (rows, sizes[0]))
    if output == "softmax" or (output is None and sizes[-1] > 1):
        return X, rng.integers(sizes[-1], size=rows)
    return X, rng.uniform(size=(rows, sizes[-1]))


def training_job(sizes, rows, optimizer, network=None, weighted=False, scored=0, **options):
    """The sweeps and the job, on the host, with which `fit` would train for two epochs."""
    network = network or {}
    point = xpnet.Network(sizes, seed=0, **network)._checkpoint
    X, y = examples(sizes, rows + scored, point.net.output)
    weight = np.linspace(0.5, 2, rows) if weighted else None
    train = read_examples(point, X[:rows], y[:rows], weight)
    held_out = read_examples(point, X[rows:], y[rows:]) if scored else None
    start = begin(*calibrate([point], train), optimizer, train)
    trainer = Trainer(start, train, held_out, Options(epochs=1, **options))
    job = trainer.job()
    scalars = {k: v + v if isinstance(v, list) else v for k, v in job.scalars.items()}
    return trainer.sweeps(), job._replace(scalars=scalars, epochs=2)


def random_job(seed, dtype="float64"):
    """Sizes of 1, primes and ragged batches, with each feature on or off."""
    rng = np.random.default_rng(seed)
    sizes = [int(n) for n in rng.choice([1, 2, 3, 4, 7, 8, 13, 16, 33, 67], 2 + seed % 3)]
    output = list(OUTPUTS)[seed % len(OUTPUTS)]
    sizes[-1] = min(max(sizes[-1], 1 + (output == "softmax")), 13)
    activation = list(ACTIVATIONS)[seed // 2 % len(ACTIVATIONS)]
    optimizers = xpnet.SGD(0.01), xpnet.SGD(0.01, 0.9, nesterov=True), xpnet.Adam(eps=1e-4)
    batch_size = int(rng.choice([1, 3, 8, 21, 70]))
    return training_job(
        sizes,
        2 * batch_size + 1 + int(rng.integers(batch_size)),
        optimizers[rng.integers(3)],
        {"activation": activation, "output": output, "dtype": dtype},
        weighted=rng.random() < 0.5,
        scored=int(rng.choice([0, 19])),
        batch_size=batch_size,
        shuffle=bool(rng.random() < 0.8),
        dropout=float(rng.choice([0, 0.2])),
        l2=float(rng.choice([0, 0.1])),
    )


def every_operation(xp, state, data, scalars, batch):
    """A step that is no network, with operations and reductions that networks do not use."""
    x, w = batch.take(data["x"]), state["w"]
    word = xp.abs(((batch.positions << 3) ^ 21) - 40) >> 1 & 7
    y = xp.minimum(xp.tanh(x), xp.log1p(xp.exp(-xp.abs(x)))) / xp.sqrt(1 + x * x)
    y = xp.where(x <= 0.5, y, xp.log(xp.maximum(x, 0.1))) * scalars["rate"] ** (batch.step + 1)
    y = y + xp.astype(word == 2, x.dtype) + xp.astype(x < -np.inf, x.dtype)
    updates = {"w": w + 0.01 * (y.mT @ (y @ w.mT)), "top": xp.max(y, axis=0, keepdims=True)}
    total = xp.sum(xp.max(y, axis=1, keepdims=True), axis=0, keepdims=True)
    return Result(xp.astype(total, xp.float64), updates)


def operations_job(dtype="float64"):
    rng = np.random.default_rng(0)
    state = {"w": rng.normal(size=(5, 5)).astype(dtype), "top": np.zeros((1, 5), dtype)}
    feed = Feed(23, {"x": rng.normal(size=(23, 5)).astype(dtype)})
    return (Sweep(every_operation, 9),), Job(state, (feed,), {"rate": [0.9, 0.8]}, 2)


def program_for(sweeps, job, resident, card=H100):
    return plan.Program(sweeps, plan.limits_of(sweeps, [job]), signature(job), card, resident)


@contextlib.contextmanager
def shaped(shape, seed=None, items=24):
    """Make the engine choose "resident", "off chip" or "staged" code, whatever the sizes.

    Staged code gives every second product to cuBLAS. With a `seed`, tilings are drawn at random
    from those with at most so many `items`.
    """
    rng, turns = np.random.default_rng(seed), itertools.cycle([True, False])

    def choose(sweeps, jobs, _, card):
        card = card._replace(shared_bytes=0) if shape == "off chip" else card
        limits = plan.limits_of(sweeps, jobs)
        return plan.Program(sweeps, limits, signature(jobs[0]), card, shape != "staged")

    def tile(*args):
        choices = [t for t in tiling._tilings(*args) if t.items <= items] or [tiling.tile(*args)]
        return choices[rng.integers(len(choices))]._replace(cycles=rng.choice([0, 10**6]))

    with (
        mock.patch.multiple(plan, choose=choose, _suits_cublas=lambda *_, **__: next(turns)),
        mock.patch.object(plan, "tile", tiling.tile if seed is None else tile),
    ):
        yield


def moved(job, device):
    def move(arrays):
        return {name: device.asarray(array) for name, array in arrays.items()}

    feeds = tuple(Feed(rows, move(data)) for rows, data in job.feeds)
    return job._replace(state=move(job.state), feeds=feeds)


def check_against_numpy(device, sweeps, jobs, tolerance=1e-9):
    """Run `jobs` compiled on `device` and eagerly on the host. Return the path that ran."""
    outcomes = CudaEngine(device).run(sweeps, [moved(job, device) for job in jobs])
    for found, expected in zip(outcomes, EagerEngine(CPU).run(sweeps, jobs), strict=True):
        close = {"rtol": tolerance, "atol": tolerance}
        np.testing.assert_allclose(found.totals, expected.totals, **close)
        assert (found.finite, list(found.state)) == (expected.finite, list(expected.state))
        for name, array in expected.state.items():
            actual = to_host(found.state[name])
            np.testing.assert_allclose(actual, array, err_msg=name, strict=True, **close)
    return outcomes[0].path
