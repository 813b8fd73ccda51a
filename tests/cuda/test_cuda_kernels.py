"""Generated code gives the eager engine's numbers."""

import numpy as np
import pytest
from cuda_cases import check_against_numpy, operations_job, random_job, shaped, training_job

import xpnet
from xpnet.engines.jobs import Feed, Sweep
from xpnet.model.gates import GatedTrain
from xpnet.model.steps import Differentiate


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", ["resident", "staged"])
def test_random_jobs_with_random_tilings(gpu, shape, seed):
    seed += 8 * (shape == "staged")
    sweeps, job = random_job(seed)
    with shaped(shape, seed):
        assert check_against_numpy(gpu, sweeps, [job]).startswith(shape)


@pytest.mark.parametrize(("shape", "seed"), [("resident", 17), ("staged", 20)])
def test_float32(gpu, shape, seed):
    sweeps, job = random_job(seed, "float32")
    with shaped(shape, seed):
        check_against_numpy(gpu, sweeps, [job], tolerance=1e-4)


@pytest.mark.parametrize("shape", ["resident", "staged"])
def test_every_operation_and_nan(gpu, shape):
    sweeps, job = operations_job()
    x = job.feeds[0].data["x"].copy()
    x[20, 3] = np.nan
    with shaped(shape):
        check_against_numpy(gpu, sweeps, [job, job._replace(feeds=(Feed(23, {"x": x}),))])


@pytest.mark.parametrize("shape", ["resident", "off chip", "staged"])
def test_jobs_that_differ_in_rows_epochs_and_settings(gpu, shape):
    sweeps, job = training_job((3, 4, 2), 40, xpnet.SGD(0.1), {"dtype": "float64"}, batch_size=2)
    jobs = [
        job._replace(
            feeds=(Feed(rows, job.feeds[0].data),),
            scalars={**job.scalars, "seed": rows, "rate": [0.1 / n for n in range(1, epochs + 1)]},
            epochs=epochs,
        )
        for rows, epochs in [(40, 1), (1, 3), (5, 2), (33, 1), (2, 1), (4, 2)]
    ]
    with shaped(shape):
        path = check_against_numpy(gpu, sweeps, jobs)
    assert ("off chip" in path) == (shape == "off chip")


@pytest.mark.parametrize("shape", ["resident", "staged"])
def test_gradients_add_up_over_batches_of_the_engines_choosing(gpu, shape):
    (train,), job = training_job((3, 5, 2), 600, xpnet.SGD(), {"dtype": "float64"})
    sums = {f"d.{name}": np.zeros_like(array) for name, array in job.state.items()}
    job = job._replace(state=job.state | sums, scalars={"l2": 0.5}, epochs=1)
    with shaped(shape):
        check_against_numpy(gpu, (Sweep(Differentiate(train.step.net)),), [job])


@pytest.mark.parametrize("shape", ["resident", "staged"])
def test_gated_inputs(gpu, shape):
    optimizer = xpnet.Adam(eps=1e-4, weight_decay=0.1, decoupled_weight_decay=True)
    network = {"dtype": "float64", "activation": "silu"}
    (train,), job = training_job((5, 6, 1), 20, optimizer, network, batch_size=8)
    step = GatedTrain(**vars(train.step))
    gates = {"gate": np.ones((5, 1)), "m.gate": np.zeros((5, 1)), "v.gate": np.zeros((5, 1))}
    names = enumerate([*step.net.names, "gate"], 1)
    own = {f"{kind}.{name}": 1 / place for place, name in names for kind in ("pace", "shrink")}
    job = job._replace(state=job.state | gates, scalars={**job.scalars, **own, "toll": 0.1})
    with shaped(shape):
        check_against_numpy(gpu, (train._replace(step=step),), [job])


def test_blocks_share_a_job_without_updates(gpu):
    (_, score), job = training_job((3, 5, 2), 9, xpnet.SGD(), {"dtype": "float64"}, scored=700)
    assert (
        check_against_numpy(gpu, (score,), [job._replace(feeds=job.feeds[1:])]) == "resident kernel"
    )
