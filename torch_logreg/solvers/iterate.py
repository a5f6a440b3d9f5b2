"""What a method reports, and the rule for stopping."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.objective import Objective, Point, largest

DEFAULT_TOLERANCE = 1e-7
# Once one coefficient's change can move a logit by this much, the curvature is no longer the same.
LONG_STEP = 0.3
# The gap is relative to the objective, or to this where the fit is nearly perfect.
_LEAST_OBJECTIVE = 1e-6
_LONGEST_MOVE = 10.0  # of a logit, by one coefficient that starts from zero


@dataclass(frozen=True)
class Step:
    """The way from a point to the minimum of the objective's quadratic model there."""

    direction: Tensor
    decrease: float  # predicted; half the squared Newton decrement
    exact: bool = False  # from the true Hessian, so that it is right to second order


@dataclass(frozen=True)
class Iterate:
    point: Point
    step: Step | None = None  # where the method has no model, the driver measures the gap
    step_size: float = 0.0  # of the move that led here


@dataclass(frozen=True)
class Stopping:
    tolerance: float = DEFAULT_TOLERANCE
    max_iter: int = 200
    settle: bool = False  # whether to go on until the coefficients stop moving
    target_loss: float | None = None

    def goal(self, objective: Objective, point: Point) -> float:
        """The decrease that is no longer worth working for."""
        return (1e-15 if self.settle else self.tolerance) * gap_scale(objective, point)

    def at_rest(self, objective: Objective, point: Point, step: Step, taken: bool = True) -> bool:
        """Whether the coefficients have stopped moving, if that is asked for.

        A step that will still be `taken` may be longer, and an exact one longer again.
        """
        if not self.settle:
            return True
        limit = 1e-9 if not taken else 1e-6 if step.exact else 1e-7
        return largest(step.direction / point.theta.abs().add_(objective.unit)) <= limit


def gap_scale(objective: Objective, point: Point) -> float:
    return max(abs(point.value), _LEAST_OBJECTIVE * objective.unit**2)


def relative_gap(objective: Objective, point: Point, step: Step) -> float:
    return max(step.decrease, 0.0) / gap_scale(objective, point)


def is_short(objective: Objective, move: Tensor) -> bool:
    """Whether the curvature stays the same along a move, as the gap assumes.

    One wild value in a column can make that column look far more curved than it soon will be.
    """
    return objective.is_quadratic or largest(move * objective.reach) < LONG_STEP


def least_curvature(objective: Objective, point: Point) -> Tensor:
    """For each column, enough to keep its step within bounds. It vanishes at the minimum.

    Newton's step overshoots on a rare level, and leaves its rows with no curvature to return by.
    """
    if objective.is_quadratic:
        return torch.zeros_like(objective.reach)
    slope = objective.penalty.least_subgradient(point.theta, point.gradient).abs().amax(0)
    size = point.theta.abs().amax(0) * objective.reach
    return slope * objective.reach / (_LONGEST_MOVE * (objective.unit + size))
