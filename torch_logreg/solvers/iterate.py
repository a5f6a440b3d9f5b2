"""What a method yields to the driver, and the measures of a step that all methods share."""

from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.linalg import largest
from torch_logreg.objective.objective import Objective, Point

# Once one coefficient's change can move a logit by this much, the curvature is no longer the same.
LONG_STEP = 0.3
# The gap is relative to the objective, or to this where the fit is nearly perfect.
_MIN_OBJECTIVE = 1e-6
_LONGEST_MOVE = 10.0  # of a logit, by one coefficient that starts from zero


@dataclass(frozen=True)
class Step:
    """The way from a point to the minimum of the objective's quadratic model there."""

    direction: Tensor
    decrease: float  # that the model predicts: half the squared Newton decrement
    exact: bool = False  # from the true Hessian, so that it is right to second order


@dataclass(frozen=True)
class Iterate:
    point: Point
    step: Step | None = None  # where the method has no quadratic model, the driver measures one
    step_size: float = 0.0  # of the move that led here


# A method that does part of the work, and returns the point for another to go on from.
Handover = Generator[Iterate, None, Point]


def gap_scale(objective: Objective, point: Point) -> float:
    return max(abs(point.value), _MIN_OBJECTIVE * objective.unit**2)


def relative_gap(objective: Objective, point: Point, step: Step) -> float:
    """How far the objective lies above its minimum, as a share of the objective."""
    return max(step.decrease, 0.0) / gap_scale(objective, point)


def is_short(objective: Objective, move: Tensor) -> bool:
    """Whether the curvature stays the same along a move, as the gap assumes.

    One outlier in a column can make that column look far more curved than it soon will be.
    """
    return objective.family.is_quadratic or largest(move * objective.reach) < LONG_STEP


def overshoot_damping(objective: Objective, point: Point) -> Tensor:
    """For each column, the least curvature that keeps its step within bounds.

    Newton's step overshoots on a rare level, and leaves its rows with no curvature to return by.
    A line search would shorten the step for every other column too. Like Levenberg and Marquardt's
    damping, this vanishes at the minimum.
    """
    if objective.family.is_quadratic:
        return torch.zeros_like(objective.reach)
    slope = objective.penalty.kkt_violation(point.theta, point.gradient).abs().amax(0)
    size = point.theta.abs().amax(0) * objective.reach
    return slope * objective.reach / (_LONGEST_MOVE * (objective.unit + size))
