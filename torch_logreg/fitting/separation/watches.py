"""The watchers that look for a proof: that the estimate exists, or that it does not."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from torch import Tensor

from torch_logreg.core.linalg import Symmetric, is_well_conditioned
from torch_logreg.fitting.separation.margins import (
    read_margins,
    separates_completely,
    undetermined_columns,
)
from torch_logreg.fitting.strategy import ROWS_PER_PARAMETER_TO_OVERLAP
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.driver import Verdict
from torch_logreg.solvers.iterate import Iterate, Step, relative_gap
from torch_logreg.solvers.newton import TRUSTED_BELOW, newton_step

Finding = Literal["exists", "complete", "quasi", "unproved", "settled", "receding", "cut short"]


class Watch(ABC):
    """The driver shows it each iterate, and it answers with a `Verdict`."""

    max_steps: ClassVar[int]
    releases_on: ClassVar[Finding] = "exists"  # what shows that this very fit is the one wanted
    last: Iterate

    def __init__(self, objective: Objective, always_stops: bool) -> None:
        self.objective, self.always_stops = objective, always_stops
        self.verdict, self._steps = Verdict.GO_ON, 0
        self._found: Finding | None = None

    def __call__(self, iterate: Iterate) -> Verdict:
        if self._found is None:
            self.last, self._steps = iterate, self._steps + 1
            self._found = self.look()
            if self._found or self._steps == self.max_steps:
                releases = self.finding() == self.releases_on and not self.always_stops
                self.verdict = Verdict.RELEASE if releases else Verdict.STOP
        return self.verdict

    def finding(self) -> Finding:
        self._found = self._found or self.conclude()
        return self._found

    @abstractmethod
    def look(self) -> Finding | None:
        """What the `last` iterate shows, if anything."""

    @abstractmethod
    def conclude(self) -> Finding:
        """When the fit has stalled, or gone on too long, and no iterate showed anything."""

    @property
    def theta(self) -> Tensor:
        return self.last.point.theta

    @property
    def step(self) -> Step:
        assert self.last.step is not None
        return self.last.step

    @property
    def last_gap(self) -> float:
        return relative_gap(self.objective, self.last.point, self.step)

    def is_telling(self, below: float) -> bool:
        """Margins tell something only near a minimum, or where the loss is heading for zero."""
        return self.last.point.value < 0.05 or self.last_gap < below


class MarginWatch(Watch):
    """The exact test, on Newton's steps in float64. `margins.py` has the argument."""

    max_steps = 80
    undetermined: Tensor  # the columns to blame for a quasi-complete separation
    is_proved = True  # that they all are

    def look(self) -> Finding | None:
        is_sound = self.step.exact or self.last_gap < TRUSTED_BELOW
        if not (is_sound and self.is_telling(below=1e-4)):
            return None
        margins = read_margins(self.objective, self.theta, self.step.direction)
        if margins.all_positive:
            return "complete"
        if margins.settled:
            return self.conclude() if margins.saturated else "exists"
        return "quasi" if margins.receding and self.conclude() == "quasi" else None

    def conclude(self) -> Finding:
        found = undetermined_columns(self.objective, self.theta, self.step.direction)
        self.undetermined, self.is_proved = found
        return "quasi" if self.undetermined[:-1].any() else "exists"


class CertificateWatch(Watch):
    """In float32, which can prove that the estimate exists, and nothing else."""

    max_steps = 25

    def look(self) -> Finding | None:
        return self.conclude() if self.is_telling(below=1e-5) else None

    def conclude(self) -> Finding:
        return "exists" if is_near_a_minimum(self.objective, self.last.point) else "unproved"


class RidgeWatch(Watch):
    """Whether a ridge fit puts every row on its own side."""

    max_steps = 25
    releases_on = "complete"

    def __init__(self, objective: Objective, always_stops: bool, is_weakened: bool) -> None:
        super().__init__(objective, always_stops)
        self.is_weakened = is_weakened

    def look(self) -> Finding | None:
        is_close = self.last_gap < 1e-2
        if (is_close or self.is_weakened) and separates_completely(self.objective, self.theta):
            return "complete"
        return "unproved" if is_close else None

    def conclude(self) -> Finding:
        return "unproved"


def is_near_a_minimum(objective: Objective, point: Point) -> bool:
    """The proof holds if only some rows' residuals are corrected, so a sample is tried first.

    Those rows have to take up the gradient of all, by a step that is so many times longer.
    """

    def is_proved_by(part: Objective) -> bool:
        hessian = Hessian(part, point.theta).formed()
        step = newton_step(point, hessian).direction * objective.totals.weight / part.totals.weight
        return proves_existence(part, point.theta, step, hessian)

    rows = objective.rows
    size = max(rows.count // 10, ROWS_PER_PARAMETER_TO_OVERLAP * point.theta.numel())
    # Each rank would round a sample's Hessian in its own way, and they have to keep in step.
    may_sample = 3 * size <= rows.count and not rows.ranks.joined
    return (may_sample and is_proved_by(objective.sample(size))) or is_proved_by(objective)


def proves_existence(objective: Objective, theta: Tensor, step: Tensor, hessian: Symmetric) -> bool:
    curvature = hessian.diagonal().view(theta.shape)
    if not (curvature > 1e-3 * curvature[:, -1:]).all():
        return False
    if not is_well_conditioned(hessian, objective.rows.like.dtype):
        return False
    return (
        objective.family.is_quadratic or read_margins(objective, theta, step).too_short_to_separate
    )
