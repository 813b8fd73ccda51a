"""The training step for sparse inputs of many columns, where updating `w0` is most of the work."""

from dataclasses import dataclass
from typing import Any

from ...engines.inplace import InPlace
from ...model.steps import Train, penalise
from ...model.types import Arrays, Batch, Namespace, Result, Scalars


@dataclass(frozen=True)
class _Update:
    """The end of `train` for one parameter, given its gradient without the penalty."""

    train: Train
    name: str

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Any = None
    ) -> Result:
        loss, g = data["loss"], data["gradient"]
        if "l2" in scalars and self.name.startswith("w"):
            layer, l2 = [(state[self.name], None)], scalars["l2"]
            loss, [(g, _)] = penalise(xp, layer, loss, [(g, None)], l2, scalars["size"])
        return Result(loss, self.train.update(xp, state, self.name, g, scalars, scalars["t"]))


class WideTrain:
    """`train` for the eager engine on NumPy, with the dozen passes over `w0` compiled into one."""

    def __init__(self, train: Train) -> None:
        self.train = train

    def __call__(
        self, xp: Namespace, state: Arrays, data: Arrays, scalars: Scalars, batch: Batch
    ) -> Result:
        unpenalised = {name: value for name, value in scalars.items() if name != "l2"}
        loss, gradients = self.train.differentiate(xp, state, data, unpenalised, batch)
        scalars = {**scalars, "size": batch.size, "t": scalars["step"] + batch.step + 1}
        first = {"loss": loss, "gradient": gradients.pop("w0")}
        if batch.step == 0:  # a job works on its own copy
            own = {name: array for name, array in state.items() if name.endswith("w0")}
            self._first = InPlace(_Update(self.train, "w0"), own, first, scalars)
        loss, updates = self._first(first, scalars), dict(self._first.state)
        for name, gradient in gradients.items():
            given = {"loss": loss, "gradient": gradient}
            loss, new, _ = _Update(self.train, name)(xp, state, given, scalars)
            updates |= new
        return Result(loss, updates)
