"""Generated code compiles for three generations of card, with the options that CuPy gives NVRTC."""

import re

import pytest
from cuda_cases import operations_job, program_for, shaped, training_job
from host_build import kernels_in
from requirements import need, need_cupy

import xpnet
from xpnet.engines.cuda.kernels import kernel_names, write_module
from xpnet.engines.jobs import Sweep
from xpnet.model.steps import Predict


def compile_for(source, architecture):
    """The compiler's log."""
    need_cupy()
    from cupy.cuda import nvrtc

    from xpnet.engines.cuda.launch import OPTIONS

    try:
        program = nvrtc.createProgram(source, "module.cu", [], [])
    except RuntimeError:
        need(False, "the NVRTC wheel")
    options = (*OPTIONS, "-ftz=true", "-default-device", f"-arch=sm_{architecture}", "-Xptxas=-v")
    try:
        nvrtc.compileProgram(program, (*options, "--diag-suppress=177"))  # unused variables
        assert nvrtc.getCUBIN(program)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def everything():
    options = {"weighted": True, "scored": 9, "batch_size": 8, "dropout": 0.1, "l2": 0.1}
    return training_job((5, 6, 3), 20, xpnet.Adam(), **options)


def prediction():
    (train,), job = training_job((70, 2), 20, xpnet.SGD(), {"output": "linear"})
    return (Sweep(Predict(train.step.net)),), job


@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.parametrize("resident", [True, False], ids=["resident", "staged"])
@pytest.mark.parametrize("case", [everything, prediction, operations_job])
def test_every_kernel_compiles(case, resident, architecture):
    with shaped("staged"):
        program = program_for(*case(), resident)
    source = write_module(program)
    log = compile_for(source, architecture)
    compiled = re.findall(r"Compiling entry function '(\w+)'", log)
    assert sorted(compiled) == sorted(kernel_names(program)) == sorted(kernels_in(source))
    assert "warning" not in log


@pytest.mark.parametrize(
    ("sizes", "batch_size", "resident"),
    [((32, 64, 64, 1), 128, True), ((784, 1024, 10), 256, False)],
)
def test_the_largest_tiles_stay_in_registers(sizes, batch_size, resident):
    case = training_job(sizes, batch_size, xpnet.Adam(), batch_size=batch_size)
    log = compile_for(write_module(program_for(*case, resident)), 90)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
