"""Generated code gives the eager engine's numbers."""

import numpy as np
import pytest
from cuda_cases import (
    TEAMS,
    check_against_numpy,
    gated_job,
    operations_job,
    prediction_job,
    random_job,
    shaped,
    training_job,
)

import xpnet
from xpnet.devices import CPU, resolve, to_host
from xpnet.engines.cuda import CudaEngine
from xpnet.engines.cuda.trial import moved
from xpnet.engines.eager import EagerEngine
from xpnet.engines.jobs import Feed, Sweep
from xpnet.model.steps import Differentiate

SHAPES = [*TEAMS, "staged"]
some_shapes = pytest.mark.parametrize(
    "shape", ["one block", "columns", "grid", "rows in passes", "staged"]
)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", SHAPES)
def test_random_jobs_with_random_tilings(gpu, shape, seed):
    seed = seed * len(SHAPES) + SHAPES.index(shape)
    sweeps, job = random_job(seed)
    with shaped(shape, seed):
        path = check_against_numpy(gpu, sweeps, [job])
    assert path.startswith("staged" if shape == "staged" else f"team of {TEAMS[shape].blocks} ")


@pytest.mark.parametrize("seed", range(50, 56))
def test_random_jobs_as_the_planner_runs_them(gpu, seed):
    sweeps, job = random_job(seed)
    check_against_numpy(gpu, sweeps, [job] * (1 + seed % 3))


@pytest.mark.parametrize(("shape", "seed"), [("one block", 17), ("grid", 19), ("staged", 20)])
def test_float32(gpu, shape, seed):
    sweeps, job = random_job(seed, "float32")
    with shaped(shape, seed):
        check_against_numpy(gpu, sweeps, [job], tolerance=1e-4)


@pytest.mark.parametrize("shape", ["rows", "partial grid"])
def test_a_card_without_asynchronous_copies(machine, shape):
    machine.capability = 75
    sweeps, job = random_job(5)
    with shaped(shape):
        check_against_numpy(resolve("cuda"), sweeps, [job])


@some_shapes
def test_every_operation_and_nan(gpu, shape):
    sweeps, job = operations_job()
    x = job.feeds[0].data["x"].copy()
    x[20, 3] = np.nan
    with shaped(shape):
        check_against_numpy(gpu, sweeps, [job, job._replace(feeds=(Feed(23, {"x": x}),))])


@some_shapes
def test_jobs_that_differ_in_rows_epochs_and_settings(gpu, shape):
    """The longest has more steps than are prepared at once."""
    sweeps, job = training_job((3, 12, 2), 70, xpnet.SGD(0.1), {"dtype": "float64"}, batch_size=2)
    jobs = [
        job._replace(
            feeds=(Feed(rows, job.feeds[0].data),),
            scalars={**job.scalars, "seed": rows, "rate": [0.1 / n for n in range(1, epochs + 1)]},
            epochs=epochs,
        )
        for rows, epochs in [(70, 1), (1, 3), (5, 2), (33, 1), (2, 1), (4, 2)]
    ]
    with shaped(shape):
        check_against_numpy(gpu, sweeps, jobs)


@some_shapes
def test_gradients_add_up_over_batches_of_the_engines_choosing(gpu, shape):
    rows = 600 if shape == "staged" else 50
    (train,), job = training_job((3, 13, 2), rows, xpnet.SGD(), {"dtype": "float64"})
    sums = {f"d.{name}": np.zeros_like(array) for name, array in job.state.items()}
    job = job._replace(state=job.state | sums, scalars={"l2": 0.5}, epochs=1)
    with shaped(shape):
        check_against_numpy(gpu, (Sweep(Differentiate(train.step.net)),), [job])


@some_shapes
def test_gated_inputs(gpu, shape):
    sweeps, job = gated_job((9, 13, 1))
    with shaped(shape):
        check_against_numpy(gpu, sweeps, [job])


@pytest.mark.parametrize("shape", ["columns", "rows", "grid", "staged"])
def test_outputs(gpu, shape):
    """Odd widths leave the caller's weights unaligned for a team, which reads them in place."""
    ((step, _, _),), job = prediction_job((5, 13, 19, 9), "float64")
    expected, _ = EagerEngine(CPU).bind(step, job.state, job.feeds[0].data)(job.feeds[0].data["x"])
    state, ((_, data),), *_ = moved(job, gpu)
    x = data.pop("x")
    with shaped(shape):
        mapper = CudaEngine(gpu).bind(step, state, data)
        for rows in (len(x), 1, 13):
            found, total = mapper(x[:rows])
            np.testing.assert_allclose(to_host(found), expected[:rows], rtol=1e-9)
            assert total == 0


def test_blocks_share_a_job_without_updates(gpu):
    (_, score), job = training_job((3, 5, 2), 9, xpnet.SGD(), {"dtype": "float64"}, scored=1500)
    path = check_against_numpy(gpu, (score,), [job._replace(feeds=job.feeds[1:])])
    assert path.startswith("team")
    assert path != "team of 1 block"
