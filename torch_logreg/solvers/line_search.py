"""Armijo backtracking that keeps working when the change in the objective is lost in rounding."""

import math

from torch import Tensor

from torch_logreg.core.linalg import dot, largest
from torch_logreg.objective.objective import Objective, Point

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 60
_MAX_GROWTH = 1e3  # of the logits


def line_search(
    objective: Objective, start: Point, direction: Tensor, low_precision: bool = False
) -> tuple[Point, float] | None:
    """A better point along `direction` and the step size that led to it, or None."""
    slope = dot(start.gradient, direction)
    noise, size, unmeasurable = objective.rounding(start), 1.0, 0
    for attempt in range(_MAX_TRIALS):
        theta = start.theta.add(direction, alpha=size)
        penalty_change = objective.penalty.nonsmooth_change(start.theta, theta)
        predicted = size * slope + penalty_change
        if not predicted < 0 or unmeasurable == 4:
            return None
        trial = objective.evaluate(theta, low_precision)
        change = trial.value - start.value
        if abs(change) <= noise:
            # Gradients keep their digits longer: integrate them by the trapezoid rule.
            change = size * (slope + dot(trial.gradient, direction)) / 2 + penalty_change
            unmeasurable += 1
        if change <= _SUFFICIENT_DECREASE * predicted:
            return trial, size
        # Go to the minimum of the parabola through what is known, within limits.
        factor = predicted / (2 * (predicted - change)) if math.isfinite(change) else 0.0
        size *= min(max(factor, 0.1), 0.5)
        if attempt == 0:
            size = min(size, _longest_retry(objective, start, direction))
    return None


def _longest_retry(objective: Objective, start: Point, direction: Tensor) -> float:
    """Where curvature has all but vanished, a step can be 1e100 times too long."""
    present = objective.unit + largest(start.theta * objective.reach)
    return _MAX_GROWTH * present / max(largest(direction * objective.reach), present)
