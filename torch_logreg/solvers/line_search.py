"""Backtracking that keeps working when the change in the objective is lost in rounding."""

import math

from torch import Tensor

from torch_logreg.core.objective import Objective, Point, dot, largest

_SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS = 60
_MOST_GROWTH = 1e3  # of the logits


def line_search(
    objective: Objective, start: Point, direction: Tensor, rough: bool = False
) -> tuple[Point, float] | None:
    """A better point along `direction` and the step size that led to it, or None."""
    slope = dot(start.gradient, direction)
    noise, size, unmeasurable = objective.rounding(start), 1.0, 0
    for attempt in range(_MOST_TRIALS):
        theta = start.theta.add(direction, alpha=size)
        lasso_change = _lasso_change(objective, start.theta, theta)
        predicted = size * slope + lasso_change
        if not predicted < 0 or unmeasurable == 4:
            return None
        trial = objective.evaluate(theta, rough)
        change = trial.value - start.value
        if abs(change) <= noise:
            # Gradients keep their digits longer: integrate them by the trapezoid rule.
            change = size * (slope + dot(trial.gradient, direction)) / 2 + lasso_change
            unmeasurable += 1
        if change <= _SUFFICIENT_DECREASE * predicted:
            return trial, size
        # Go to the minimum of the parabola through what is known, within limits.
        shrink = predicted / (2 * (predicted - change)) if math.isfinite(change) else 0.0
        size *= min(max(shrink, 0.1), 0.5)
        if attempt == 0:
            size = min(size, _longest_retry(objective, start, direction))
    return None


def _longest_retry(objective: Objective, start: Point, direction: Tensor) -> float:
    """Where curvature has all but vanished, a step can be 1e100 times too long."""
    present = objective.unit + largest(start.theta * objective.reach)
    return _MOST_GROWTH * present / max(largest(direction * objective.reach), present)


def _lasso_change(objective: Objective, before: Tensor, after: Tensor) -> float:
    l1 = objective.penalty.l1
    return 0.0 if l1 is None else float((l1 * (after.abs() - before.abs())).sum())
