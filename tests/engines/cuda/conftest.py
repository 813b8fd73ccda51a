"""Fixtures for CUDA code: a stand-in for a card, and a real one under the marker `cuda`."""

import pytest
from host_build import Builder
from requirements import need_compiler, need_cupy

from xpnet.devices import resolve


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    need_compiler()
    return Builder(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def machine(builder):
    """Two stand-in cards, which `import cupy` reaches."""
    need_cupy()
    import stand_in

    with stand_in.installed(builder) as machine:
        yield machine


@pytest.fixture(params=["stand-in", pytest.param("card", marks=pytest.mark.cuda)])
def gpu(request):
    """The device "cuda", so that a test meant for a card also runs where there is none."""
    if request.param == "stand-in":
        request.getfixturevalue("machine")
    return resolve("cuda")
