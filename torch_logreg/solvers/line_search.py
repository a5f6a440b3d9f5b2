"""Line searches: Armijo backtracking that survives rounding, and an exact one on kept logits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torch_logreg.core.linalg import dot, largest
from torch_logreg.objective.objective import Objective, Point

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 60
_MAX_SECANT_STEPS, _FLAT_ENOUGH = 6, 0.1
_MAX_GROWTH = 1e3  # of the logits


def line_search(
    objective: Objective, start: Point, direction: Tensor, low_precision: bool = False
) -> tuple[Point, float] | None:
    """A better point along `direction` and the step size that led to it, or None."""
    slope = dot(start.gradient, direction)
    noise, size, unmeasurable = objective.rounding(start), 1.0, 0
    for attempt in range(_MAX_TRIALS):
        theta = _moved(start, direction, size)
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


def exact_line_search(
    objective: Objective, start: Point, direction: Tensor
) -> tuple[Point, float] | None:
    """About the minimum along `direction`, for a smooth objective whose logits are kept.

    Far from the minimum, Newton's step can be several times too long or too short. Logits are
    linear along it, so after one product with X each trial costs only the rows' residuals.
    """
    sums, l2 = objective.sums, objective.penalty.l2
    objective.count_pass(0.5)
    rows = [(b, z, sums.change_in_logits(b, direction)) for b, z in sums.logits(start.theta)]
    pull = l2 * direction
    ridge_slope, ridge_curvature = dot(pull, start.theta), dot(pull, direction)

    def slope_at(size: float) -> float:
        parts = (
            b.weighted_sum(
                (objective.family.residual(z.add(dz, alpha=size), b.y) * dz).sum(1, True)
            )
            for b, z, dz in rows
        )
        return float(sum(parts)) / objective.totals.weight + ridge_slope + size * ridge_curvature

    size = _root(slope_at, dot(start.gradient, direction))
    theta = _moved(start, direction, size)
    sums.keep(theta, [z.add(dz, alpha=size) for _, z, dz in rows])
    point = objective.evaluate(theta)
    return (point, size) if point.value < start.value else line_search(objective, start, direction)


def _moved(start: Point, direction: Tensor, size: float) -> Tensor:
    """It lies in memory as the direction does, which is how the passes want it."""
    return torch.add(start.theta, direction, alpha=size, out=torch.empty_like(direction))


def _root(slope_at: Callable[[float], float], first: float) -> float:
    """Roughly where a rising slope, which is `first` at zero, reaches zero: by the secant rule."""
    low, high, size = (0.0, first), None, 1.0
    for _ in range(_MAX_SECANT_STEPS):
        slope = slope_at(size)
        if abs(slope) <= _FLAT_ENOUGH * -first:
            break
        low, high = ((size, slope), high) if slope < 0 else (low, (size, slope))
        if high is None:
            size *= min(max(first / min(first - slope, -1e-300), 1.2), 2.0)
        else:
            share = low[1] / (low[1] - high[1]) if math.isfinite(high[1]) else 0.0
            size = low[0] + min(max(share, 0.2), 0.8) * (high[0] - low[0])
    return size


def _longest_retry(objective: Objective, start: Point, direction: Tensor) -> float:
    """Where curvature has all but vanished, a step can be 1e100 times too long."""
    present = objective.unit + largest(start.theta * objective.reach)
    return _MAX_GROWTH * present / max(largest(direction * objective.reach), present)
