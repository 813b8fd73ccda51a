"""Run one job on real threads: `python sanitized_job.py FOLDER SANITIZER SHAPE... [--FAULT]`."""

import re
import sys

import stand_in
from cuda_cases import check_against_numpy, shaped, training_job
from host_build import Builder

import xpnet
from xpnet.devices import resolve
from xpnet.engines.cuda import kernels, plan, trial

FAULTS = {
    "--without-a-barrier": lambda source: re.sub(
        r"(\}\s+)__syncthreads\(\);", r"\1", source, count=1
    ),
    "--without-an-edge": lambda source: source.replace("return WHOLE ||", "return true ||"),
}


def main(folder, sanitizer, *words):
    # Real threads are slow, so blocks are small, and the comparison below replaces the engine's.
    plan.BLOCK_WARPS = kernels.BLOCK_WARPS = plan.GRID_WARPS = 2
    trial.compare = lambda *args: ""
    options = {"weighted": True, "scored": 5, "batch_size": 19, "dropout": 0.1, "l2": 0.1}
    sweeps, job = training_job((5, 33, 3), 30, xpnet.Adam(), {"dtype": "float64"}, **options)
    with stand_in.installed(Builder(folder, sanitizer), processors=1) as machine:
        if words[-1] in FAULTS:
            machine.edit_source = FAULTS[words[-1]]
        for shape in (word for word in words if word not in FAULTS):
            with shaped(shape, seed=1, items=4):
                jobs = [job._replace(epochs=1)] * (1 if shape == "staged" else 2)
                print(check_against_numpy(resolve("cuda"), sweeps, jobs))


if __name__ == "__main__":
    main(*sys.argv[1:])
