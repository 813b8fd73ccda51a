"""The recipe: three kinds of network, and how one of each kind is started and trained.

The gates and the rates by layer follow RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...checkpoint import create
from ...devices import Device, to_host
from ...engines.jobs import Job, Outcome, Sweep
from ...inputs import Examples
from ...model.gates import GatedTrain, ungated
from ...model.steps import Architecture
from ...model.types import Array
from ...network import Network
from ...optimizers import Adam
from ...scaling import HostLayers
from ...schedules import CosineDecay
from ...training import Options, Trainer, begin


class Kind(NamedTuple):
    """The settings in which networks differ."""

    name: str
    activation: str
    ramps: bool = True
    """Whether numbers come with their piecewise-linear encoding."""
    evidence: float = 0.0
    """What an input must show in `Survey.evidence` to be used at all."""
    reach: float = 1.0
    """The deviation of the first layer's sums at the start."""
    first_pace: float = 0.3
    """The first layer's rate, as a share of what a later layer of that size has."""
    gate_pace: float = 0.2
    toll: float = 0.0
    """How hard gates are pushed shut."""
    decay: float = 6.0
    """Weight decay: a weight without gradient ends at exp(-decay) of its start."""
    length: float = 1.0
    """Its share of the epochs."""


KINDS = (
    Kind("smooth", "silu", ramps=False, reach=1.7, first_pace=0.85),
    Kind("sharp", "relu"),
    Kind("sparse", "relu", evidence=3.0, gate_pace=0.5, toll=0.25, decay=2.0, length=0.25),
)

RATE, BIAS_PACE, BETAS, DROPOUT = 0.1, 0.05, (0.9, 0.95), 0.1
RAMP_GATE = 0.3
"""Where a ramp's gate starts. Other gates start at 1."""
MOST_SHRINK = 0.012
"""The most that decay takes off a weight in one step, however short the run."""
SNAPSHOTS = 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1
"""The points of a member's run at which a copy of it is kept."""
SPAN_ROWS = 100_000
"""Rows that a member trains on between two updates of the progress bar."""


class Plan(NamedTuple):
    """The settings that all members share."""

    hidden: tuple[int, ...]
    outputs: int
    output: str
    epochs: int
    batch_size: int
    device: Device
    progress: bool | None


class Survey(NamedTuple):
    """What is known of each input before training. The first `plain` are not ramps."""

    plain: int
    variances: np.ndarray
    evidence: np.ndarray
    """Its correlation with the target on the member's rows, in standard errors."""


class Portions(NamedTuple):
    """A member's rows. Most tables are one portion."""

    load: Callable[[int], Array]
    """From a portion's number to its inputs."""
    labels: list[Examples]
    """The rest of each portion."""

    def at(self, turn: int) -> Examples:
        number = turn % len(self.labels)
        return self.labels[number]._replace(x=self.load(number))


def default_members(rows: int) -> int:
    """Small tables need more holdouts to judge by, and can afford them."""
    return 4 if rows < 3000 else 2


def default_batch_size(rows: int) -> int:
    return 32 if rows < 1024 else 64 if rows < 2048 else 128 if rows < 50_000 else 256


def default_epochs(rows: int) -> int:
    """64, but more where that would be few steps, and fewer beyond 20,000 rows."""
    steps = math.ceil(rows / default_batch_size(rows))
    return max(round(64 * min(1, math.sqrt(20_000 / rows))), 512 // steps, 16)


class Member(Trainer):
    """One network's training. It leaves an ordinary network for each of `SNAPSHOTS`.

    What `Trainer` counts as an epoch is one portion's turn.
    """

    def __init__(
        self, kind: Kind, plan: Plan, portions: Portions, survey: Survey, seed: int
    ) -> None:
        examples, count = portions.at(0), len(portions.labels)
        width, epochs = examples.x.shape[1], math.ceil(kind.length * plan.epochs)
        turns = epochs * count
        admitted = survey.evidence[:width] >= kind.evidence
        gate = np.where(np.arange(width) < survey.plain, 1, RAMP_GATE) * admitted
        fans = [max(float(survey.variances[:width] @ gate**2), 1.0), *plan.hidden]
        net = Architecture((width, *plan.hidden, plan.outputs), kind.activation, plan.output)
        layers = _random_layers(net.sizes, fans, kind.reach, np.random.default_rng(seed))
        layers[0][0][~admitted] = 0  # with its gate at zero too, neither ever gets a gradient

        adam = Adam(RATE, BETAS, schedule=CosineDecay(turns))
        point = begin(create(net, "float32", plan.device, seed, layers), adam, examples)
        state = dict(point.state)
        for name, values in {"gate": gate, **{f"{s}.gate": 0 * gate for s in adam.slots}}.items():
            state[name] = plan.device.asarray(values.astype(np.float32)[:, None])
        options = Options(turns, plan.batch_size, dropout=DROPOUT, progress=plan.progress)
        super().__init__(replace(point, state=state), examples, None, options)
        self.portions = portions
        self.stops = {count * (n := math.ceil(share * epochs)): n for share in SNAPSHOTS}
        """The epochs of each snapshot, by its turns."""
        self.snapshots: dict[int, Network] = {}
        """By the number of epochs that each was trained for."""
        self._scalars = _scalars(kind, fans, turns * math.ceil(examples.rows / plan.batch_size))

    @property
    def span(self) -> int:
        """It does not depend on timing, so neither does the way in which threads share the work."""
        done = self.checkpoint.epochs
        ahead = min(stop - done for stop in self.stops if stop > done)
        single = self.every_epoch or len(self.portions.labels) > 1
        return 1 if single else min(ahead, max(1, SPAN_ROWS // self.examples.rows))

    def sweeps(self) -> tuple[Sweep, ...]:
        step = GatedTrain(self.checkpoint.net, self.optimizer.rule, self.optimizer.slots)
        return (super().sweeps()[0]._replace(step=step),)

    def job(self) -> Job:
        self.examples = self.portions.at(self.checkpoint.epochs)
        job = super().job()
        return job._replace(scalars={**job.scalars, **self._scalars})

    def accept(self, outcome: Outcome) -> None:
        super().accept(outcome)
        point = self.checkpoint
        if not self.history.diverged:  # let go of the inputs, which `job` fetches again
            self.examples = self.examples._replace(x=None)
        if point.epochs in self.stops:
            state = ungated(
                {name: to_host(point.state[name]) for name in ("gate", *point.net.names)}
            )
            self.snapshots[self.stops[point.epochs]] = Network.from_weights(
                [(W, b[0]) for W, b in point.net.layers(state)],
                activation=point.net.activation,
                output=point.net.output,
                device=point.device,
                dtype=point.dtype,
                seed=0,
            )


def _random_layers(
    sizes: Sequence[int], fans: Sequence[float], reach: float, rng: np.random.Generator
) -> HostLayers:
    """He's weights, but the first layer's bends are spread over the data and the last is zero."""
    layers = []
    for depth, shape in enumerate(itertools.pairwise(sizes)):
        weight, bias = (reach, reach / 2) if depth == 0 else (math.sqrt(2), 0)
        if depth == len(sizes) - 2:
            weight = bias = 0
        W = rng.normal(0, weight / math.sqrt(fans[depth]), shape)
        layers.append((W, rng.normal(0, bias, (1, shape[1]))))
    return layers


def _scalars(kind: Kind, fans: Sequence[float], steps: int) -> dict[str, float]:
    """Each parameter's pace and decay, as `GatedTrain` reads them. Only weights decay."""
    shrink = min(2 * kind.decay / steps, MOST_SHRINK)  # the schedule's mean is a half
    scalars = {"toll": kind.toll, "pace.gate": kind.gate_pace, "shrink.gate": 0.0}
    for depth, fan in enumerate(fans):
        pace = (1 if depth else kind.first_pace) / math.sqrt(fan)
        scalars |= {f"pace.w{depth}": pace, f"shrink.w{depth}": shrink / (RATE * pace)}
        scalars |= {f"pace.b{depth}": BIAS_PACE, f"shrink.b{depth}": 0.0}
    return scalars
