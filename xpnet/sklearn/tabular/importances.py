"""How much the held-out loss rises when one column's values are given to other rows."""

from collections.abc import Sequence

import numpy as np

from .judging import Exam, Judge, finish, first_sums

SNAPSHOTS = 3
"""Those with the largest shares stand in for the blend."""
CELLS, ROWS = 30_000, (200, 1_000)
"""The columns times the rows that are tried, and the least and the most rows."""


def importances(
    exams: Sequence[Exam], shares: np.ndarray, judge: Judge, owners: np.ndarray, columns: int
) -> np.ndarray:
    """A share for each of the user's `columns`. `owners` has the column of each input."""
    chosen = np.argsort(-shares, kind="stable")[: min(SNAPSHOTS, np.count_nonzero(shares))]
    shares = shares[chosen] / shares[chosen].sum()
    rows = int(np.clip(CELLS / len(np.unique(owners)), *ROWS)) // len(exams) + 1
    rises = np.zeros(columns)
    for exam in exams:
        if len(exam.y) > 1:
            found = _rises(exam, chosen, shares, judge, owners, rows)
            rises[list(found)] += list(found.values())
    rises = rises.clip(min=0)
    return rises / (rises.sum() or 1)


def _rises(
    exam: Exam, chosen: np.ndarray, shares: np.ndarray, judge: Judge, owners: np.ndarray, most: int
) -> dict[int, float]:
    """By column, for those that are in use. A column changes only the first layer's sums."""
    x, y, weight = exam.inputs.matrix[:most], exam.y[:most], exam.weight[:most]
    change = np.roll(x, 1, axis=0) - x
    snapshots = [exam.snapshots[place] for place in chosen]
    sums = [first_sums(checkpoint, x[:, net.inputs]) for net, checkpoint in snapshots]
    usual = [finish(checkpoint, z) for (_, checkpoint), z in zip(snapshots, sums, strict=True)]

    def total_loss(outputs: Sequence[np.ndarray]) -> float:
        return judge.total(np.tensordot(shares, outputs, 1), y, weight)

    least, rises = total_loss(usual), {}
    for column in np.unique(np.concatenate([owners[net.inputs] for net, _ in snapshots])).tolist():
        outputs = list(usual)
        for place, (net, checkpoint) in enumerate(snapshots):
            if len(own := np.flatnonzero(owners[net.inputs] == column)):
                shift = change[:, net.inputs[own]] @ checkpoint.state["w0"][own]
                outputs[place] = finish(checkpoint, sums[place] + shift)
        rises[column] = total_loss(outputs) - least
    return rises
