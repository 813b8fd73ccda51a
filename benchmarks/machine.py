"""What a result was measured on, and the file under results/ that keeps it."""

import os
import platform
import re
from datetime import date
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from cpuinfo import get_cpu_info
from joblib import cpu_count

from xpnet.devices import survey

RESULTS = Path(__file__).parent / "results"
LIBRARIES = re.compile(r"xpnet|numpy|llvmlite|cupy.*|jax|torch|scikit-learn")


@cache
def hardware():
    """The processor, then each usable card."""
    info = get_cpu_info()
    vectors = [flag for flag in ("avx512f", "avx2", "asimd") if flag in info.get("flags", ())]
    cpu = ", ".join([info.get("brand_raw", info["arch"]), f"{cpu_count()} cores", *vectors[:1]])
    return [cpu, *(detail for name, usable, detail in survey() if usable and name != "cpu")]


def conditions():
    """The date, the versions and any limit on threads."""
    versions = {f"{d.name} {d.version}" for d in distributions() if LIBRARIES.fullmatch(d.name)}
    threads = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.endswith("_NUM_THREADS")]
    python = f"Python {platform.python_version()} on {platform.system()}"
    return f"{date.today()}; {', '.join([python, *sorted(versions), *threads])}."


def save(sections):
    """Keep Markdown sections in this machine's file, replacing older ones with the same heading."""
    path = RESULTS / f"{'-'.join(re.findall('[a-z0-9]+', hardware()[-1].lower()))}.md"
    older = re.split(r"\n\n(?=## )", path.read_text("utf-8").rstrip())[1:] if path.exists() else []
    newer = [f"{section}\n\n{conditions()}" for section in sections]
    by_heading = {section.partition("\n")[0]: section for section in older + newer}
    RESULTS.mkdir(exist_ok=True)
    text = "\n\n".join([f"# {'; '.join(hardware())}", *by_heading.values()])
    path.write_text(text + "\n", "utf-8")
    return path
