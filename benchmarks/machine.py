"""What a result was measured on."""

import os
import platform
import re
from datetime import date
from functools import cache
from importlib.metadata import distributions

from cpuinfo import get_cpu_info

import xpnet
from xpnet.devices import survey
from xpnet.engines import threads

LIBRARIES = re.compile(r"numpy|llvmlite|cupy.*|jax|torch|scikit-learn")


@cache
def hardware():
    """The processor with the cores that may be used, then each usable card."""
    info = get_cpu_info()
    vectors = [flag for flag in ("avx512f", "avx2", "asimd") if flag in info.get("flags", ())]
    cpu = [info.get("brand_raw", info["arch"]), f"{threads.available()} cores", *vectors[:1]]
    cards = [detail for name, usable, detail in survey() if usable and name != "cpu"]
    return [", ".join(cpu), *(card.partition(",")[0] for card in cards)]


@cache
def conditions():
    """The date, the versions and any limit on threads."""
    versions = {f"{d.name} {d.version}" for d in distributions() if LIBRARIES.fullmatch(d.name)}
    limits = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.endswith("_NUM_THREADS")]
    python = f"Python {platform.python_version()} on {platform.system()}"
    parts = [f"xpnet {xpnet.__version__}", python, *sorted(versions), *limits]
    return f"{date.today()}; {', '.join(parts)}."
