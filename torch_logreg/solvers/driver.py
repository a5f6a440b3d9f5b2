"""Runs a method, keeps its history and decides when it has finished."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from torch import Tensor

from torch_logreg.core.objective import Objective, Point, dot
from torch_logreg.solvers.auto import measuring_step
from torch_logreg.solvers.iterate import (
    DEFAULT_TOLERANCE,
    LONG_STEP,
    Iterate,
    Step,
    Stopping,
    is_short,
    relative_gap,
)


class Status(StrEnum):
    CONVERGED = "converged"
    TARGET_REACHED = "reached the target log-likelihood"
    BUDGET_SPENT = "ran out of iterations"
    STALLED = "stalled"
    NO_MINIMUM = "ran its budget; there is no minimum"


@dataclass(frozen=True)
class Record:
    """One iteration. `gap` and `autograd_difference` are None where they were not measured."""

    iteration: int
    objective: float
    gradient_norm: float
    gap: float | None
    step_size: float
    autograd_difference: float | None
    passes: float
    seconds: float


@dataclass(frozen=True)
class Solution:
    theta: Tensor
    value: float
    status: Status
    gap: float
    history: list[Record]
    last_point: Point  # the last one evaluated, which a warm start can reuse

    def then(self, rest: "Solution") -> "Solution":
        """As one fit, where `rest` went on from here."""
        spent = self.history[-1].seconds
        later = [replace(record, seconds=spent + record.seconds) for record in rest.history]
        return replace(rest, history=self.history + later)


Observer = Callable[[Record, Tensor], None]


def minimise(
    objective: Objective,
    iterates: Iterator[Iterate],
    stopping: Stopping,
    observer: Observer | None = None,
    check_autograd: bool = False,
    first_iteration: int = 0,
) -> Solution:
    started, history = time.perf_counter(), []
    meter, judge = _GapMeter(objective, stopping), _Judge(objective, stopping)
    status = None
    for iteration, iterate in enumerate(iterates, first_iteration):
        point = iterate.point
        slope = objective.penalty.least_subgradient(point.theta, point.gradient)
        norm = math.sqrt(dot(slope, slope))
        if _reached_target(objective, point, stopping):
            status = Status.TARGET_REACHED
        elif iteration >= stopping.max_iter:
            status = Status.BUDGET_SPENT

        step = iterate.step or meter.measure(point, norm, iteration, last=status is not None)
        gap = None if step is None else relative_gap(objective, point, step)
        if step is not None and judge.finished(point, step, own=iterate.step is not None):
            status = Status.CONVERGED

        checked = check_autograd and step is not None
        difference = objective.autograd_difference(point.theta) if checked else None
        elapsed = time.perf_counter() - started
        record = Record(
            iteration, point.value, norm, gap, iterate.step_size, difference, objective.passes,
            elapsed,
        )  # fmt: skip
        history.append(record)
        if observer is not None:
            observer(record, point.theta)
        if status is not None:
            break

    step = step or measuring_step(objective, point, stopping)
    gap, theta, value = relative_gap(objective, point, step), point.theta, point.value
    if status is not Status.CONVERGED and gap <= stopping.tolerance:
        # A stall is not convergence, and neither is a spent budget, unless the gap says so.
        if status is None or is_short(objective, step.direction):
            status = Status.CONVERGED
    elif status is Status.CONVERGED and iterate.step and is_short(objective, step.direction):
        # It lands where its model says, or near enough, and needs no further pass.
        if step.exact or gap <= DEFAULT_TOLERANCE:
            theta, value = theta + step.direction, value - step.decrease
    return Solution(theta, value, status or Status.STALLED, gap, history, point)


def _reached_target(objective: Objective, point: Point, stopping: Stopping) -> bool:
    if stopping.target_loss is None:
        return False
    return point.value - float(objective.penalty(point.theta)) <= stopping.target_loss


class _GapMeter:
    """Measures the gap for first-order methods: now and then, and whenever it may be enough."""

    def __init__(self, objective: Objective, stopping: Stopping) -> None:
        self.objective, self.stopping = objective, stopping
        self.due_at, self.due_below = 0.0, 0.0

    def measure(self, point: Point, norm: float, iteration: int, last: bool) -> Step | None:
        if not (last or iteration >= self.due_at or norm <= self.due_below):
            return None
        step = measuring_step(self.objective, point, self.stopping)
        gap, tolerance = relative_gap(self.objective, point, step), self.stopping.tolerance
        # The gap falls with the square of the gradient.
        self.due_below = norm * (
            math.sqrt(max(tolerance, 0) / gap) if gap > max(tolerance, 0) else 0.1
        )
        self.due_at = 1.25 * iteration + 1
        return step


class _Judge:
    """Decides whether a point is the answer."""

    def __init__(self, objective: Objective, stopping: Stopping) -> None:
        self.objective, self.stopping = objective, stopping
        self.best_gap, self.idle = math.inf, 0
        self.previous: Step | None = None

    def finished(self, point: Point, step: Step, own: bool) -> bool:
        gap = relative_gap(self.objective, point, step)
        previous, self.previous = self.previous, step
        if not gap <= self.stopping.tolerance:
            return False
        self.idle = 0 if gap < 0.9 * self.best_gap else self.idle + 1
        self.best_gap = min(gap, self.best_gap)
        if not is_short(self.objective, step.direction):
            # Rounding makes long steps that turn this way and that. A real one keeps on.
            long = (step.direction * self.objective.reach).abs() >= LONG_STEP
            keeps_on = previous is None or (step.direction * previous.direction > 0)[long].any()
            if keeps_on or self.idle < 3:
                return False
        # After three steps without progress, rounding has the last word.
        return self.idle >= 3 or self.stopping.at_rest(self.objective, point, step, taken=own)
