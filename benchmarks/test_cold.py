"""What a new process pays: importing, compiling, and a whole small job."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scoring import Table, Target
from xpnet.bench.timing import seconds
from xpnet.bench.workloads import REFERENCE_WORKLOADS
from xpnet.datasets import make_deliveries

SCRIPTS = Path(__file__).parent / "scripts"
IMPORT = Table("Importing, after NumPy", "ms", 1e3, [Target(1)])
COMPILE = Table("Compiling: a process's first fit less its second", "ms", 1e3, [Target(1)])
PROCESS = Table("A whole process", "ms", 1e3, [Target(1)])
DEMO = Table("A whole process on CUDA, with an empty kernel cache", "s", 1, [Target(1)])

TIME_IMPORT = """
import time, numpy
start = time.perf_counter()
import xpnet
print(time.perf_counter() - start)
"""
TIME_COMPILE = """
from xpnet.bench.timing import Training, seconds
from xpnet.bench.workloads import Workload
from xpnet.devices import resolve
training = Training({workload!r}, resolve("cpu"), "compiled")
print(seconds(training) - seconds(training))
"""


def python(*arguments):
    """Run a new interpreter, and return the number that it prints."""
    return float(subprocess.check_output([sys.executable, *arguments]))


def test_import(record):
    record(IMPORT, "import xpnet", min(python("-c", TIME_IMPORT) for _ in range(5)), {"limit": 0.1})


@pytest.mark.parametrize("workload", REFERENCE_WORKLOADS, ids=lambda workload: workload.name)
def test_compile(record, workload):
    script = TIME_COMPILE.format(workload=replace(workload, rows=4 * workload.batch_size))
    record(COMPILE, workload.name, min(python("-c", script) for _ in range(2)), {"limit": 0.3})


def test_process(race, tmp_path):
    np.savez(data := tmp_path / "deliveries.npz", *make_deliveries(1600))

    def running(script):
        def run():
            assert python(SCRIPTS / script, data) < 0.2

        return run

    rivals = {"NumPy script": running("train_with_numpy.py")}
    race(PROCESS, "13-16-1, 300 epochs of 1,600 rows", running("train_with_xpnet.py"), rivals)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_demo(record, device, tmp_path):
    command = [sys.executable, "-m", "xpnet", "demo", "--device", "cuda"]
    caches = {"CUPY_CACHE_DIR": str(tmp_path), "CUDA_CACHE_DISABLE": "1"}
    cost = seconds(lambda: subprocess.check_output(command, env=os.environ | caches))
    record(DEMO, "xpnet demo --device cuda", cost, {"limit": 5})
