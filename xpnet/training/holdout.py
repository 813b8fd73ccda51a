"""`fit(validation=0.2)`: a seeded share of the rows to validate on, with no copy of the data."""

import numpy as np

from ..data.examples import Examples
from ..devices import device_of, to_host
from ..state.checkpoint import Checkpoint


def hold_out(point: Checkpoint, examples: Examples, share: float) -> tuple[Examples, Examples]:
    """The rows to train on, and those to validate on.

    They depend on the network's seed and not on its progress, so a second fit on the same data
    never validates on rows that the first has learnt.
    """
    classes = _classes(point, examples)
    shuffled = np.random.default_rng([point.seed, examples.rows]).permutation(examples.rows)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    _, firsts = np.unique(classes[by_class], return_index=True)
    candidates = np.delete(by_class, firsts)  # so every class keeps a row to train on
    count = min(round(share * examples.rows), len(candidates))
    if count == 0:
        raise ValueError(
            f"validation={share:g} holds out none of the {examples.rows} row(s). Raise it, or pass "
            "validation=(X, y)."
        )
    evenly = (np.arange(count) + 0.5) * (len(candidates) / count)
    held = np.zeros(examples.rows, bool)
    held[candidates[evenly.astype(np.int64)]] = True
    return _part(examples, ~held, "training"), _part(examples, held, "validation")


def _classes(point: Checkpoint, examples: Examples) -> np.ndarray:
    """Each row's class. Amounts, and rows with several labels, count as all of one class."""
    takes, columns = point.net.loss.takes, examples.y.shape[1]
    if takes == "classes" and columns > 1:
        return to_host(examples.y).argmax(axis=1)
    if takes in ("classes", "labels") and columns == 1:
        return to_host(examples.y)[:, 0].round()
    return np.zeros(examples.rows)


def _part(examples: Examples, chosen: np.ndarray, purpose: str) -> Examples:
    """`examples`, of which only the `chosen` rows are visited."""
    place = device_of(examples.x).asarray
    part = examples._replace(order=place(np.flatnonzero(chosen)[:, None]))
    if examples.weight is None:
        return part
    weight = to_host(examples.weight)
    if not (mean := weight[chosen].mean(dtype=np.float64)):
        raise ValueError(f"sample_weight is zero for every row that was drawn for {purpose}")
    return part._replace(weight=place((weight / mean).astype(weight.dtype)))
