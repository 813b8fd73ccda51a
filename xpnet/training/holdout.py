"""`fit(validation=0.2)`: a seeded share of the rows to validate on, with no copy of the data."""

import numpy as np

from ..data.examples import Examples, arrange
from ..data.splits import stratified
from ..devices import device_of, to_host
from ..state.checkpoint import Checkpoint


def hold_out(checkpoint: Checkpoint, examples: Examples, share: float) -> tuple[Examples, Examples]:
    """The rows to train on, and those to validate on.

    They depend on the network's seed and not on its progress, so a second fit on the same data
    never validates on rows that the first has learnt.
    """
    rng = np.random.default_rng([checkpoint.seed, examples.rows])
    rows = np.arange(examples.rows) if examples.order is None else to_host(examples.order)[:, 0]
    kept, held = stratified(_classes(checkpoint, examples)[rows], share, rng, rounding=round)
    if not len(held):
        raise ValueError(
            f"validation={share:g} holds out none of the {examples.rows} row(s). Raise it, or pass "
            "validation=(X, y)."
        )
    kept, held = np.sort(rows[kept]), np.sort(rows[held])
    return _part(examples, kept, "training"), _part(examples, held, "validation")


def _classes(checkpoint: Checkpoint, examples: Examples) -> np.ndarray:
    """Each row's class. Amounts, and rows with several labels, count as all of one class."""
    takes, columns = checkpoint.net.loss.takes, examples.y.shape[1]
    if takes == "classes" and columns > 1:
        return to_host(examples.y).argmax(axis=1)
    if takes in ("classes", "labels") and columns == 1:
        return to_host(examples.y)[:, 0].round()
    return np.zeros(examples.y.shape[0])


def _part(examples: Examples, chosen: np.ndarray, purpose: str) -> Examples:
    """`examples`, of which only the `chosen` rows are visited."""
    weight, mean, dtype = None, 1.0, None
    if examples.weight is not None:
        weight = to_host(examples.weight)
        mean, dtype = weight[chosen].mean(dtype=np.float64), weight.dtype
    if not mean:
        raise ValueError(f"sample_weight is zero for every row that was drawn for {purpose}")
    part = arrange(examples.x, examples.y, weight, mean, chosen, device_of(examples.x), dtype)
    return examples._replace(weight=part.weight, order=part.order)
