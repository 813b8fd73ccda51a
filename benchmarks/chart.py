"""One table as a chart: how many times longer than xpnet each reference takes."""

import math
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.machine import hardware

LABELS = {"jax": "JAX", "torch": "PyTorch", "sklearn": "scikit-learn"}


def draw(table, path):
    figure = Figure(figsize=(8, 1.8 + 0.35 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", label="xpnet")
    for name, marker in zip(table.references, cycle("os^Dv")):
        ratios = [row.references.get(name, math.nan) / row.cost for row in table.rows]
        axes.plot(ratios, [row.case for row in table.rows], marker, label=LABELS.get(name, name))
    axes.set(xscale="log", xlabel="time relative to xpnet (further right is slower)")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_ylim(len(table.rows) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    axes.set_title(f"{table.title}\n{'; '.join(hardware())}", fontsize="medium")
    figure.savefig(path, dpi=150)
