"""The stopping rule: a fit has converged when its gap is within the tolerance."""

from dataclasses import dataclass
from math import inf

from torch_logreg.core.linalg import largest
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import LONG_STEP, Step, gap_scale, is_short, relative_gap

DEFAULT_TOLERANCE = 1e-7
_MAX_IDLE_STEPS = 3  # after so many without progress, only rounding is left


@dataclass(frozen=True)
class Tolerance:
    gap: float = DEFAULT_TOLERANCE
    settle: bool = False  # whether to go on from there until the coefficients stop moving

    def goal(self, objective: Objective, point: Point) -> float:
        """The decrease that is no longer worth working for."""
        return (1e-15 if self.settle else self.gap) * gap_scale(objective, point)

    def at_rest(self, objective: Objective, point: Point, step: Step, taken: bool = True) -> bool:
        """Whether the coefficients have stopped moving, if that is asked for.

        A step that will still be `taken` may be longer, and an exact one longer again.
        """
        if not self.settle:
            return True
        limit = 1e-9 if not taken else 1e-6 if step.exact else 1e-7
        return largest(step.direction / point.theta.abs().add_(objective.unit)) <= limit


class StoppingRule:
    """Is shown each point in turn, with the Newton step from it."""

    def __init__(self, objective: Objective, tolerance: Tolerance) -> None:
        self.objective, self.tolerance = objective, tolerance
        self._best_gap, self._idle_steps = inf, 0
        self._previous: Step | None = None

    def is_met(self, point: Point, step: Step, taken: bool) -> bool:
        gap = relative_gap(self.objective, point, step)
        previous, self._previous = self._previous, step

        # 1. The gap is within the tolerance.
        if not gap <= self.tolerance.gap:
            return False
        self._idle_steps = 0 if gap < 0.9 * self._best_gap else self._idle_steps + 1
        self._best_gap = min(gap, self._best_gap)
        is_idle = self._idle_steps >= _MAX_IDLE_STEPS

        # 2. The step is short, or else the quadratic model behind the gap may not hold.
        if not is_short(self.objective, step.direction):
            return is_idle and self._has_turned_back(step, previous)

        # 3. The coefficients have stopped moving, or rounding keeps them from it.
        return is_idle or self.tolerance.at_rest(self.objective, point, step, taken)

    def _has_turned_back(self, step: Step, previous: Step | None) -> bool:
        """Rounding makes long steps that turn this way and that. A real one keeps on."""
        long = (step.direction * self.objective.reach).abs() >= LONG_STEP
        return previous is not None and not (step.direction * previous.direction > 0)[long].any()
