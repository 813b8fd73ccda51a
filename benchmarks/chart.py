"""One table as a chart: how many times longer than xpnet each reference takes."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.machine import hardware

LABELS = {"jax": "JAX", "torch": "PyTorch", "sklearn": "scikit-learn"}


def draw(table, path):
    figure = Figure(figsize=(8, 1.5 + 0.35 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", label="xpnet")
    for name, marker in zip(table.rows[0].references, "os^Dv", strict=False):
        rows = [row for row in table.rows if name in row.references]
        ratios = [row.references[name] / row.cost for row in rows]
        axes.plot(ratios, [row.case for row in rows], marker, label=LABELS.get(name, name))
    axes.set(xscale="log", xlabel="time relative to xpnet (further right is slower)")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    axes.set_title(f"{table.title}\n{'; '.join(hardware())}", fontsize="medium")
    figure.savefig(path, dpi=150)
