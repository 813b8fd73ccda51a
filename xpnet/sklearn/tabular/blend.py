"""Training the members, and mixing their snapshots in the shares that suit the held-out rows."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ...devices import to_host
from ...inputs import Examples
from ...model.types import Array
from ...network import Network
from ...scaling import moments
from ...tables import BLOCK
from ...training import train
from ..splits import stratified
from .features import Inputs, Rows
from .members import KINDS, Kind, Member, Plan, Portions, Survey

HOLDOUT_SHARE, HOLDOUT_ROWS = 0.1, 10_000
"""What a member holds out: this share of the rows, but no more than so many."""
EVENNESS = 3.0
"""The pull towards equal shares. It fades as the held-out rows grow in number."""
LEAST_SHARE = 0.02
"""A smaller share is not worth its time in prediction."""
WHOLE_ON_CPU, WHOLE_ON_GPU = 2**26, 2**29
"""A table with more inputs than this is encoded anew in each epoch, a portion at a time."""
PORTION_INPUTS, PORTION_ROWS = 2**24, 10_000
"""A portion has about so many inputs, but at least so many rows."""


class Labelled(NamedTuple):
    """`y` is a float32 column of class codes or of standardised values."""

    x: Rows
    y: np.ndarray
    weight: np.ndarray | None

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        weight = None if self.weight is None else self.weight[rows]
        return Labelled(self.x.take(rows), self.y[rows], weight)


class Part(NamedTuple):
    """The members of one kind after the same number of epochs."""

    kind: Kind
    epochs: int
    networks: list[Network]
    share: float = 0.0


def mix(parts: Sequence[Part], inputs: Inputs) -> np.ndarray:
    """The blend's outputs, in float64."""
    x = {ramps: inputs.select(ramps) for ramps in {part.kind.ramps for part in parts}}
    shares = [part.share / len(part.networks) for part in parts for _ in part.networks]
    outputs = (net.forward(x[part.kind.ramps]) for part in parts for net in part.networks)
    if len(inputs.matrix) == 1:  # one product is quicker than a sum, but holds all outputs at once
        return np.array([shares]) @ np.concatenate(list(outputs))
    total = np.zeros((len(inputs.matrix), parts[0].networks[0].sizes[-1]))
    for share, output in zip(shares, outputs, strict=True):
        total += np.float64(share) * output
    return total


def fit_blend(
    plan: Plan,
    members: int,
    rows: Labelled,
    targets: np.ndarray,
    validation: Labelled | None,
    rng: np.random.RandomState,
) -> list[Part]:
    """Train `members` networks of each kind. Without `validation`, they hold out different rows.

    `targets` has standardised columns that describe `rows.y`.
    """
    everything = np.arange(len(rows.y))
    holdouts = [everything[:0]] * members
    if validation is None:
        holdouts = list(_holdouts(_strata(rows.y[:, 0], plan.output), members, rng))
    parts = _train(plan, rows, targets, [np.delete(everything, held) for held in holdouts], rng)

    products, judged = np.zeros((len(parts), len(parts))), 0
    for place, held in enumerate(holdouts):
        unseen = rows.take(held) if validation is None else validation
        judged += len(unseen.y)
        size = min(max(64, BLOCK // (len(parts) * plan.outputs)), HOLDOUT_ROWS)
        for start in range(0, len(unseen.y), size):
            errors = _errors(parts, place, unseen.take(slice(start, start + size)))
            products += errors @ errors.T
    shares = best_shares(products, judged) if products.any() else _last_shares(parts)
    return [part._replace(share=s) for part, s in zip(parts, shares.tolist(), strict=True) if s]


def best_shares(products: np.ndarray, rows: int) -> np.ndarray:
    """The shares `s` with the least squared error, `s @ products @ s`, among those adding up to 1.

    That error is `|root @ s|²`. Asking in the same least-squares problem for a sum of 1 yields a
    multiple of the answer.
    """
    count = len(products)
    root = np.linalg.cholesky(
        products / products.diagonal().mean() + EVENNESS / rows * np.eye(count)
    ).T
    shares, _ = nnls(np.vstack([root, np.ones(count)]), np.append(np.zeros(count), 1))
    shares[shares < LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def _last_shares(parts: Sequence[Part]) -> np.ndarray:
    """With nothing to judge by, the finished networks count alike."""
    ends = {part.kind: part.epochs for part in parts}
    return np.array([(part.epochs == ends[part.kind]) / len(ends) for part in parts])


def _strata(y: np.ndarray, output: str) -> np.ndarray:
    """The classes, or up to twenty bands of the values."""
    if output != "linear":
        return y
    return np.argsort(np.argsort(y, kind="stable")) * min(20, math.ceil(len(y) / 50)) // len(y)


def _holdouts(strata: np.ndarray, count: int, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    """Sets of rows, which do not overlap until most rows have had their turn."""
    size = min(HOLDOUT_SHARE * len(strata), HOLDOUT_ROWS)
    left = np.arange(0)
    for _ in range(count):
        if len(left) <= 2 * size:
            left = np.arange(len(strata))
        kept, held = stratified(strata[left], size / len(left), rng)
        yield left[held]
        left = left[kept]


def _train(
    plan: Plan,
    rows: Labelled,
    targets: np.ndarray,
    orders: Sequence[np.ndarray],
    rng: np.random.RandomState,
) -> list[Part]:
    """Train a network of each kind on each of `orders`. They share the portion in use."""
    place, portions = plan.device.asarray, _portions(rows.x, plan, rng)

    def loader(ramps: bool) -> Callable[[int], Array]:
        return functools.lru_cache(1)(
            lambda n: place(rows.x.take(portions[n]).inputs(ramps).matrix)
        )

    load = {ramps: loader(ramps) for ramps in (False, True)}
    variances = moments(to_host(load[True](0)), None, "X").deviation[0] ** 2
    teams: dict[Kind, list[Member]] = {kind: [] for kind in KINDS}
    for order in orders:
        labels = [_labels(rows, order, portion, plan) for portion in portions]
        surveyed = to_host(labels[0].order)[:, 0]
        evidence = _evidence(to_host(load[True](0)), variances, targets[portions[0]], surveyed)
        survey = Survey(rows.x.encoder.plain, variances, evidence)
        for kind, team in teams.items():
            source = Portions(load[kind.ramps], labels)
            team.append(Member(kind, plan, source, survey, int(rng.randint(2**31))))
    members = [member for team in teams.values() for member in team]
    train(members)
    for member in members:
        if member.history.diverged:
            raise member.divergence()
    return [
        Part(kind, epochs, [member.snapshots[epochs] for member in team])
        for kind, team in teams.items()
        for epochs in team[0].snapshots
    ]


def _portions(x: Rows, plan: Plan, rng: np.random.RandomState) -> list[np.ndarray]:
    """The rows of each portion. They are drawn at random, since a table may be sorted."""
    size = x.count * x.encoder.width
    count = min(math.ceil(size / PORTION_INPUTS), x.count // PORTION_ROWS)
    if size <= (WHOLE_ON_GPU if plan.device.kind == "cuda" else WHOLE_ON_CPU) or count < 2:
        return [np.arange(x.count)]
    return [np.sort(rows) for rows in np.array_split(rng.permutation(x.count), count)]


def _labels(rows: Labelled, order: np.ndarray, portion: np.ndarray, plan: Plan) -> Examples:
    """A portion without its inputs, for a member that trains on the rows `order`."""
    place, weight = plan.device.asarray, None
    if rows.weight is not None:
        weight = place((rows.weight[portion, None] / rows.weight[order].mean()).astype(np.float32))
    visited = np.flatnonzero(np.isin(portion, order)).astype(np.int64)[:, None]
    return Examples(None, place(rows.y[portion]), weight, place(visited))


def _evidence(
    x: np.ndarray, variances: np.ndarray, targets: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Each input's largest correlation with a target, in standard errors, on the rows `order`."""
    centred = np.zeros(targets.shape, x.dtype)
    centred[order] = targets[order] - targets[order].mean(axis=0)
    return np.abs(centred.T @ x).max(axis=0) / np.sqrt(len(order) * variances + 1e-12)


def _errors(parts: Sequence[Part], member: int, rows: Labelled) -> np.ndarray:
    """A row for each part: the weighted errors of that member's outputs."""
    inputs = rows.x.inputs()
    x = {ramps: inputs.select(ramps) for ramps in (False, True)}
    engine = "eager" if parts[0].networks[0].device == "cpu" else "auto"
    outputs = np.array(
        [part.networks[member].forward(x[part.kind.ramps], engine=engine) for part in parts], float
    )
    errors = outputs - (rows.y if outputs.shape[2] == 1 else rows.y == np.arange(outputs.shape[2]))
    if rows.weight is not None:
        errors *= np.sqrt(rows.weight)[:, None]
    return errors.reshape(len(parts), -1)
