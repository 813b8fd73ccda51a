"""Traced functions give NumPy's answers in generated CUDA code too."""

import numpy as np
import pytest
import tracer_cases as cases

from xpnet.devices import to_host
from xpnet.engines.cuda import CudaEngine
from xpnet.engines.jobs import Feed, Job, Sweep
from xpnet.model.types import Result


def run_all(device, functions, x, y):
    """Each function's result, all from one step, since every module takes seconds to build."""

    def step(xp, state, data, scalars, batch):
        results = {name: f(xp, state["x"], state["y"]) for name, f in functions.items()}
        updates = {keys[name]: xp.astype(result, x.dtype) for name, result in results.items()}
        return Result(xp.astype(batch.take(data["x"])[:, :1].sum(keepdims=True), float), updates)

    keys = {name: f"result{place}" for place, name in enumerate(functions)}
    with np.errstate(all="ignore"):
        results = {keys[name]: np.zeros_like(f(np, x, y), x.dtype) for name, f in functions.items()}
    state = {name: device.asarray(array) for name, array in {"x": x, "y": y, **results}.items()}
    feed = Feed(1, {"x": device.asarray(np.zeros((1, 1)))})
    (outcome,) = CudaEngine(device).run((Sweep(step, 1),), [Job(state, (feed,))])
    assert outcome.engine == "compiled"
    return {name: to_host(outcome.state[key]) for name, key in keys.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_within_a_few_ulps_and_have_numpys_edge_cases(gpu, dtype):
    x, y = cases.every_kind(dtype)
    for name, found in run_all(gpu, cases.ELEMENTWISE, x, y).items():
        cases.assert_like_numpy(found, name, x, y)


def test_ordinary_code_means_what_it_does_in_numpy(gpu):
    x, y = cases.moderate(np.float32)
    on_cupy = {name: f for name, f in cases.ORDINARY.items() if not name.startswith("NumPy's")}
    for name, found in run_all(gpu, on_cupy, x, y).items():
        cases.assert_ordinary(found, name, x, y)
