"""The training loop. A method yields iterates, and this loop alone decides when to stop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum

from torch import Tensor

from torch_logreg.core.linalg import dot
from torch_logreg.objective.autograd import gradient_difference
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.gap import GapMeter
from torch_logreg.solvers.iterate import Iterate, Step, is_short, relative_gap
from torch_logreg.solvers.stopping import DEFAULT_TOLERANCE, StoppingRule, Tolerance


class Status(StrEnum):
    CONVERGED = "converged"
    TARGET_REACHED = "reached the target log-likelihood"
    BUDGET_SPENT = "ran out of iterations"
    STALLED = "stalled"
    NO_MINIMUM = "ran its budget; there is no minimum"
    INTERRUPTED = "was stopped by the test for separation"


class Verdict(Enum):
    """What a watcher, such as the test for separation, makes of an iterate."""

    GO_ON = "do not stop yet, even if the stopping rule is met"
    RELEASE = "the stopping rule decides"
    STOP = "this objective is of no more use"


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
    objective: Objective
    theta: Tensor
    value: float
    status: Status
    gap: float
    last_point: Point  # the last one evaluated, which a warm start can reuse


Watcher = Callable[[Iterate], Verdict]


@dataclass
class Driver:
    """Runs one fit, which may take several methods or objectives in turn, and keeps its history."""

    tolerance: Tolerance
    observer: Callable[[Objective, Record, Tensor], None] | None = None  # is given theta last
    checks_autograd: bool = False
    reaches_target: Callable[[float], bool] | None = None  # given the loss
    iteration: int = 0  # the number that the next iterate will have; the start is number 0
    history: list[Record] = field(default_factory=list)
    started: float = field(default_factory=time.perf_counter)

    def run(
        self,
        objective: Objective,
        iterates: Iterator[Iterate],
        max_iter: int,
        watch: Watcher = lambda iterate: Verdict.RELEASE,
    ) -> Solution:
        """Go on until the stopping rule is met, or up to the iterate numbered `max_iter`."""
        rule, meter = StoppingRule(objective, self.tolerance), GapMeter(objective, self.tolerance)
        status = None
        for iterate in iterates:
            point, verdict = iterate.point, watch(iterate)

            # 1. Is there a reason to stop, other than convergence?
            if verdict is Verdict.STOP:
                status = Status.INTERRUPTED
            elif self.reaches_target and self.reaches_target(
                objective.loss(point.theta, point.value)
            ):
                status = Status.TARGET_REACHED
            elif self.iteration >= max_iter:
                status = Status.BUDGET_SPENT

            # 2. Get the Newton step from here, which tells the gap.
            slope = objective.penalty.kkt_violation(point.theta, point.gradient)
            norm, step = math.sqrt(dot(slope, slope)), iterate.step
            if step is None:
                step = (
                    meter.step(point) if status else meter.step_if_due(point, norm, self.iteration)
                )

            # 3. Apply the stopping rule.
            is_met = step is not None and rule.is_met(point, step, taken=iterate.step is not None)
            if is_met and verdict is Verdict.RELEASE:
                status = Status.CONVERGED

            # 4. Check the gradient against autograd, and tell callbacks and TensorBoard.
            self._record(objective, iterate, norm, step)
            if status is not None:
                break
        step = step or meter.step(point)
        return self._conclude(objective, iterate, step, status or Status.STALLED, verdict)

    def _record(self, objective: Objective, at: Iterate, norm: float, step: Step | None) -> None:
        point, is_checked = at.point, self.checks_autograd and step is not None
        paused = time.perf_counter()
        record = Record(
            iteration=self.iteration,
            objective=point.value,
            gradient_norm=norm,
            gap=None if step is None else relative_gap(objective, point, step),
            step_size=at.step_size,
            autograd_difference=gradient_difference(objective, point.theta) if is_checked else None,
            passes=objective.passes,
            seconds=paused - self.started,
        )
        self.history.append(record)
        self.iteration += 1
        if self.observer is not None:
            self.observer(objective, record, point.theta)
        self.started += time.perf_counter() - paused  # checks and logging are not the solver's time

    def _conclude(
        self, objective: Objective, last: Iterate, step: Step, status: Status, verdict: Verdict
    ) -> Solution:
        point, gap = last.point, relative_gap(objective, last.point, step)
        theta, value = point.theta, point.value
        if status is Status.CONVERGED:
            # A short last step lands where its model says, so it needs no pass to confirm it.
            is_sure = last.step is not None and (step.exact or gap <= DEFAULT_TOLERANCE)
            if is_sure and is_short(objective, step.direction):
                theta, value = theta + step.direction, value - step.decrease
        elif gap <= self.tolerance.gap and verdict is Verdict.RELEASE:
            # It was cut off while it was only settling.
            if status is Status.STALLED or is_short(objective, step.direction):
                status = Status.CONVERGED
        return Solution(objective, theta, value, status, gap, point)
