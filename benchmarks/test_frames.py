"""Data frames as input, against converting them by hand and passing the array."""

import numpy as np
import pytest

import xpnet
from benchmarks.scoring import Table

FRAMES = Table("Data frames: forward through 16 neurons", "µs a call", 1e6)


def make_frame(kind, rows, columns):
    """A frame, and how a user would get floats out of it."""
    library = pytest.importorskip(kind.partition(",")[0])
    rng = np.random.default_rng(0)
    dtypes = ["float64"] if kind.endswith("floats") else ["float64", "int64", "bool", "float32"]
    frame = library.DataFrame(
        {f"c{i}": rng.uniform(0, 99, rows).astype(dtypes[i % len(dtypes)]) for i in range(columns)}
    )
    if kind.endswith("nullable"):
        frame = frame.convert_dtypes()
    if kind.startswith("pandas"):
        return frame, lambda: frame.to_numpy(dtype="float64")
    return frame, frame.to_numpy


@pytest.mark.parametrize(("rows", "columns"), [(1, 13), (1000, 13), (500_000, 13), (5000, 1000)])
@pytest.mark.parametrize(
    "kind",
    ["pandas, floats", "pandas, mixed", "pandas, nullable", "polars, floats", "polars, mixed"],
)
def test_forward(race, kind, rows, columns):
    frame, convert = make_frame(kind, rows, columns)
    net = xpnet.Network((columns, 16, 1), seed=0)
    net.fit(frame[:2], np.zeros(min(rows, 2)), epochs=1)
    calls = range(30 if rows * columns < 10**5 else 1)

    def ours():
        return [net.forward(frame) for _ in calls]

    def by_hand():
        return [net.forward(np.ascontiguousarray(convert())) for _ in calls]

    case = f"{kind}, {rows:,} x {columns:,}"
    race(FRAMES, case, ours, {"by hand": by_hand}, per=len(calls), rounds=3)
