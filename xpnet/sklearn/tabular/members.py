"""The recipe: the kinds of network, and how one of each kind is started and trained.

The gates and the rates by layer follow RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...data.examples import Examples
from ...devices import CPU, Device, to_host
from ...engines.jobs import Feed
from ...model.activations import Activation
from ...model.gates import Gated
from ...model.initialisers import Constant, Initialiser, Normal
from ...model.layers import Dense, Layer
from ...model.losses import Output
from ...model.types import Array, Arrays
from ...optimizers import Adam
from ...schedules import CosineDecay
from ...state.checkpoint import Checkpoint, architecture, create, draw, stacked
from ...training.loop import Options, RowOrder, Trainer, begin
from ...training.stopping import Run, StoppingRule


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
SPREAD = Kind("spread", "relu", gate_pace=0.5, toll=0.1, decay=2.0, length=0.25)
"""The network whose quantiles show how hard each row is to predict."""
SCOUT, TIMELESS = Kind("scout", "relu", length=0.2), Kind("timeless", "relu", length=0.5)
"""The networks for rows from after the training period: see `later.py`."""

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
    output: str | Output
    epochs: int
    batch_size: int
    device: Device
    progress: bool | None


class Survey(NamedTuple):
    """What is known of each input before training."""

    is_ramp: np.ndarray
    variances: np.ndarray
    evidence: np.ndarray
    """Its correlation with the target on the member's rows, in standard errors."""

    def take(self, inputs: np.ndarray) -> "Survey":
        return Survey(*(field[inputs] for field in self))


def default_members(rows: int) -> int:
    """Small tables need more holdouts to judge by, and can afford them."""
    return 4 if rows < 3000 else 2


def default_batch_size(rows: int) -> int:
    return 32 if rows < 1024 else 64 if rows < 2048 else 128 if rows < 50_000 else 256


def default_epochs(rows: int) -> int:
    """64, but more where that would be few steps, and fewer beyond 20,000 rows."""
    steps = math.ceil(rows / default_batch_size(rows))
    return max(round(64 * min(1, math.sqrt(20_000 / rows))), 512 // steps, 16)


class Portions(RowOrder):
    """A member's rows. What a trainer counts as an epoch is one portion's turn.

    `load` gives a portion's inputs by its number, and `labels` has the rest of each portion. Most
    tables are one portion.
    """

    def __init__(self, load: Callable[[int], Array], labels: list[Examples]) -> None:
        self.load, self.labels = load, labels

    def feed(self, trainer: Trainer, epochs: int, constants: Arrays) -> Feed:
        """Only the feed holds the inputs, so they are freed before the next portion is made."""
        number = trainer.checkpoint.epochs % len(self.labels)
        trainer.examples = self.labels[number]
        return trainer.examples._replace(x=self.load(number)).feed(constants)


class Snapshots(StoppingRule):
    """Keep an ordinary network on the host at each of `SNAPSHOTS`, by its number of epochs."""

    def __init__(self, kind: Kind, epochs: int, portions: Portions) -> None:
        self.kept: dict[int, Checkpoint] = {}
        self._kind, self._portions = kind, len(portions.labels)
        self._stops = [self._portions * math.ceil(share * epochs) for share in SNAPSHOTS]
        self._longest = 1 if self._portions > 1 else max(1, SPAN_ROWS // portions.labels[0].rows)

    def span(self, run: Run, suggested: int) -> int:
        """It does not depend on timing, so neither does the way in which threads share the work."""
        done = run.checkpoint.epochs
        return min(self._longest, *(stop - done for stop in self._stops if stop > done))

    def review(self, run: Run, totals: np.ndarray) -> bool:
        point = run.checkpoint
        if point.epochs in self._stops:
            state = {name: to_host(array) for name, array in point.parameters.items()}
            state["w0"] = state["gate0"] * state["w0"]
            net = architecture(point.net.sizes, self._kind.activation, point.net.output)
            kept = create(net, point.dtype, CPU, 0, net.layers(state))
            self.kept[point.epochs // self._portions] = kept
        return False


def start(
    kind: Kind, plan: Plan, portions: Portions, survey: Survey, seed: int
) -> tuple[Trainer, Snapshots]:
    """A trainer for one network, and the rule that will hold its snapshots."""
    epochs, examples = math.ceil(kind.length * plan.epochs), portions.labels[0]
    turns, admitted = epochs * len(portions.labels), survey.evidence >= kind.evidence
    gate = np.where(survey.is_ramp, RAMP_GATE, 1) * admitted
    fans = [max(float(survey.variances @ gate**2), 1.0), *plan.hidden]

    net = stacked(len(gate), _layers(plan, kind.activation), plan.output)
    starts = _starts(fans, kind.reach) | {"gate0": Constant(gate[:, None])}
    first, *others = draw(net, np.random.default_rng(seed), starts)
    first = first * admitted[:, None]  # with its gate at zero too, neither ever gets a gradient
    point = create(net, "float32", plan.device, seed, [[first, *others]])

    rule = Snapshots(kind, epochs, portions)
    trainer = Trainer(
        begin(point, Adam(RATE, BETAS, schedule=CosineDecay(turns)), examples),
        examples,
        None,
        Options(turns, plan.batch_size, dropout=DROPOUT, progress=plan.progress),
        order=portions,
        rule=rule,
        scalars=_scalars(kind, fans, turns * math.ceil(examples.rows / plan.batch_size)),
    )
    return trainer, rule


def _layers(plan: Plan, activation: str) -> list[Layer]:
    first, *others = *plan.hidden, plan.outputs
    layers: list[Layer] = [Gated(first)]
    for width in others:
        layers += [Activation(activation), Dense(width)]
    return layers


def _starts(fans: Sequence[float], reach: float) -> dict[str, Initialiser]:
    """He's weights, but the first layer's bends are spread over the data and the last is zero."""
    starts: dict[str, Initialiser] = {
        f"w{depth}": Normal(math.sqrt(2 / fan)) for depth, fan in enumerate(fans)
    }
    if len(fans) > 1:
        starts |= {"w0": Normal(reach / math.sqrt(fans[0])), "b0": Normal(reach / 2)}
    starts[f"w{len(fans) - 1}"] = Constant(0)
    return starts


def _scalars(kind: Kind, fans: Sequence[float], steps: int) -> dict[str, float]:
    """Each parameter's pace and decay, as `updates.own_settings` reads them. Only weights decay."""
    shrink = min(2 * kind.decay / steps, MOST_SHRINK)  # the schedule's mean is a half
    scalars = {"toll.gate0": kind.toll, "pace.gate0": kind.gate_pace}
    for depth, fan in enumerate(fans):
        pace = (1 if depth else kind.first_pace) / math.sqrt(fan)
        scalars |= {f"pace.w{depth}": pace, f"shrink.w{depth}": shrink / (RATE * pace)}
        scalars[f"pace.b{depth}"] = BIAS_PACE
    return scalars
