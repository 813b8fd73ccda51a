"""Skip a check whose tools are missing, or fail it where XPNET_REQUIRE_CUDA_CHECKS=1."""

import importlib.util
import os
import shutil
import sys

import pytest


def need(present, what):
    if not present:
        required = os.environ.get("XPNET_REQUIRE_CUDA_CHECKS") == "1"
        (pytest.fail if required else pytest.skip)(f"needs {what}")


def need_compiler():
    need(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")


def need_cupy():
    need("cupy" in sys.modules or importlib.util.find_spec("cupy"), "the CuPy wheel")
