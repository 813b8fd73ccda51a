"""The `sgd` and `adam` solvers: the training loop, under scikit-learn's rates and stopping rule."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from ... import engines
from ...devices import CPU, to_host
from ...engines import densify
from ...engines.jobs import Engine, Feed, Job, Outcome, Sweep
from ...model.steps import Train
from ...model.types import Array, Arrays, Namespace, Scalars
from ...optimizers import SGD, Adam, Optimizer
from ...state.checkpoint import Checkpoint
from ...training.loop import Options, Trainer, begin, train
from .draws import Shuffles
from .solver import Problem, Solution, divergence

RATE_CUT, LEAST_RATE = 5, 1e-6
"""What the adaptive schedule divides the rate by, and where it gives up."""

# A stream of small chunks would spend a tenth of its time checking the same settings again.
_options, _adam, _sgd = lru_cache(Options), lru_cache(Adam), lru_cache(SGD)


@dataclass
class Course:
    """What the stopping rule and the schedules carry from one call to the next."""

    rows: int = 0
    """Rows trained on, in all epochs."""
    best: float = math.inf
    """The lowest loss of those that are watched."""
    stalls: int = 0
    """Epochs since that fell by `tol`."""
    cuts: int = 0
    """Times that the adaptive schedule has lowered the rate."""
    converged: bool = False
    ahead: Checkpoint | None = None
    """Where training stood, if early stopping has returned to a better epoch without stopping."""


class Descent(Trainer):
    """Trains with the parameters of `model`, an estimator, which it does not change."""

    def __init__(
        self, model: Any, problem: Problem, course: Course, shuffles: Shuffles | None, stream: bool
    ) -> None:
        self.model, self.problem, self.course, self.stream = model, problem, course, stream
        self.early = model.early_stopping and not stream
        self.adaptive = model.solver == "sgd" and model.learning_rate == "adaptive"
        self.invscaling = model.solver == "sgd" and model.learning_rate == "invscaling"
        self.solution = Solution(problem.start)

        size = batch_size(model)
        shuffle = model.shuffle and size < problem.examples.rows
        self.shuffles = shuffles if shuffle else None
        options = _options(
            epochs=problem.iterations,
            batch_size=size,
            shuffle=shuffle and shuffles is None,
            dropout=model.dropout,
            l2=problem.l2,
            progress=False,
            raw_loss=False,
        )
        start = course.ahead if self.early and course.ahead else problem.start
        super().__init__(
            begin(start, self._optimizer(), problem.examples),
            problem.examples,
            problem.validation and problem.validation.examples,
            options,
        )
        self._narrow = densify.suits(start.net.sizes[0], self._batch_size)
        self.every_epoch = self.invscaling or problem.validation is not None
        if problem.unit != 1:
            unit = np.full((1, start.net.sizes[-1]), problem.unit)
            self._constants["unit"] = start.device.asarray(unit)

    def solve(self) -> None:
        self.course.ahead = None
        train([self])
        curves = (self.examples, self.history.train_loss), (self.validation, self.history.val_loss)
        if any(rows and self.problem.has_exploded(rows, curve[-1]) for rows, curve in curves):
            raise divergence(self.checkpoint, True, self._cure())
        if self.early:
            self._step_back()
        if not (self.stream or self.course.converged or self._score_has_settled()):
            self.solution.warning = (
                f"Stochastic Optimizer: Maximum iterations ({self.options.epochs}) reached, "
                "and the loss is still falling. Raise max_iter or tol."
            )

    @property
    def span(self) -> int:
        """No more epochs than it would take for the stopping rule to act."""
        return min(super().span, max(1, self.model.n_iter_no_change + 1 - self.course.stalls))

    def engine(self, networks: int = 1) -> Engine:
        device = self.checkpoint.device
        if self.problem.sparse and self._narrow:
            return densify.DenseBlocks(device, engines.select(self.problem.engine, device))
        return engines.select("eager" if self.problem.sparse else self.problem.engine, device)

    def sweeps(self) -> tuple[Sweep, ...]:
        (step, size, order), *others = super().sweeps()
        if self.examples.sparse and not self._narrow and self.checkpoint.device == CPU:
            from .wide import WideTrain  # which imports the compiler

            step = WideTrain(cast(Train, step))
        if validation := self.problem.validation:
            others.append(validation.sweep)
        return Sweep(step, size, _listed if self.shuffles else order), *others

    def job(self) -> Job:
        job, device = super().job(), self.checkpoint.device
        (rows, data), *others = job.feeds
        if self.shuffles:
            order = self.shuffles.draw(rows, job.epochs)
            order = to_host(data["order"])[order] if "order" in data else order[:, None]
            data = {**data, "order": device.asarray(order)}
        if validation := self.problem.validation:
            others.append(validation.feed)
        return job._replace(feeds=(Feed(rows, data), *others))

    def accept(self, outcome: Outcome) -> None:
        history, solution, done = self.history, self.solution, len(self.solution.losses)
        super().accept(outcome)
        if len(history.train_loss) == done:
            raise divergence(self.checkpoint, False, self._cure())
        if validation := self.problem.validation:
            solution.validation_scores.append(validation.score(outcome.totals[-1, -1]))
            solution.validation_losses.append(self.problem.report(history.val_loss[-1]))
        if not self.early or history.val_loss[-1] < self.course.best:
            solution.checkpoint = self.checkpoint
        for loss in history.train_loss[done:]:
            solution.losses.append(self.problem.report(loss))
            self._say(f"Iteration {len(solution.losses)}, loss = {solution.losses[-1]:.8f}")
            if validation:
                self._say(f"Validation score: {solution.validation_scores[-1]:f}")
            self._judge(history.val_loss[-1] if self.early else loss)
        if self.invscaling or self.adaptive:
            self.checkpoint = self.checkpoint.with_optimizer(self._optimizer())

    def _judge(self, loss: float) -> None:
        """Count an epoch, and after too many without progress lower the rate or stop."""
        course, model = self.course, self.model
        course.rows += self.problem.new_rows
        course.stalls = course.stalls + 1 if loss > course.best - self.problem.tol else 0
        course.best = min(course.best, loss)
        if course.stalls <= model.n_iter_no_change:
            return
        watched = "Validation" if self.early else "Training"
        news = f"{watched} loss fell by less than tol={model.tol:g} for {course.stalls} epochs."
        if self.adaptive and self._rate() > LEAST_RATE:
            course.stalls, course.cuts = 0, course.cuts + 1
            self._say(f"{news} The learning rate is now {self._rate():g}.")
        elif not self.stream:
            self.stopped = course.converged = True
            self._say(f"{news} Stopping.")

    def _step_back(self) -> None:
        """The best epoch's weights go on from the last epoch's place in the random stream."""
        last, best = self.checkpoint, self.solution.checkpoint
        if best.epochs != last.epochs:
            self.solution.checkpoint = replace(best, epochs=last.epochs)
            self.course.ahead = None if self.course.converged else last

    def _score_has_settled(self) -> bool:
        """Whether scikit-learn, which watches the score, would have stopped without a warning."""
        scores, patience = self.solution.validation_scores, self.model.n_iter_no_change
        if not self.early or len(scores) <= patience + 1:
            return False
        return max(scores[-1 - patience :]) < max(scores[: -1 - patience]) + self.model.tol

    def _rate(self) -> float:
        rate = self.model.learning_rate_init
        if self.invscaling:
            return rate / (self.course.rows + 1) ** self.model.power_t
        return rate / RATE_CUT**self.course.cuts if self.adaptive else rate

    def _optimizer(self) -> Optimizer:
        model, rate = self.model, self._rate()
        if model.solver == "adam":
            return _adam(rate, (model.beta_1, model.beta_2), model.epsilon, convention="sklearn")
        momentum = min(model.momentum, math.nextafter(1, 0))  # scikit-learn allows 1
        nesterov = model.nesterovs_momentum and momentum > 0
        return _sgd(rate, momentum, nesterov=nesterov, convention="sklearn")

    def _cure(self) -> str:
        return f"lower learning_rate_init from {self.model.learning_rate_init:g}"

    def _say(self, text: str) -> None:
        if self.model.verbose:
            print(text)


def batch_size(model: Any) -> int:
    return 200 if model.batch_size == "auto" else model.batch_size


def _listed(
    xp: Namespace, data: Arrays, scalars: Scalars, places: Array, rows: int, epoch: int
) -> Array:
    """The order of a job whose `order` lists all of its epochs, end to end."""
    return xp.take(data["order"], (places + epoch * rows)[:, 0], axis=0)
