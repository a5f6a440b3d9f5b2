"""Confidence limits from the profile of the likelihood, or of Firth's penalised one."""

import math

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, dot, inverse_of
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.driver import Driver
from torch_logreg.solvers.iterate import gap_scale
from torch_logreg.solvers.lbfgs import restarted_lbfgs
from torch_logreg.solvers.stopping import Tolerance

_MAX_STEPS = 60


def profile_limits(objective: Objective, theta: Tensor, critical: float, wanted: Tensor) -> Tensor:
    """(2, k, d + 1): where each `wanted` coefficient costs `critical**2 / 2` in log-likelihood.

    The intercept is first, and softmax is against its first class.
    """
    best = objective.evaluate(theta)
    inverse = inverse_of(Hessian(objective, theta).dense())
    slopes, intercept = objective.scaling.to_coefficients(torch.eye(theta.shape[1]).to(theta))
    forms = torch.cat([intercept[None], slopes.T])
    limits = torch.full((2, *theta.shape), math.nan, dtype=torch.float64)
    for k, j in wanted.nonzero().tolist():
        form = torch.zeros_like(theta)
        form[0] = -forms[j]
        form[k] = forms[j]
        for side, sign in enumerate((-1, 1)):
            limits[side, k, j] = sign * _limit(objective, best, inverse, sign * form, critical)
    return limits


def _limit(
    objective: Objective, best: Point, inverse: LinearMap, form: Tensor, critical: float
) -> float:
    """Raise `form . theta` until the root of the likelihood-ratio statistic is `critical`."""
    n, estimate = objective.totals.weight, dot(form, best.theta)
    along = inverse(form)
    variance = dot(form, along)
    along = along / variance
    inside, low, high = best, 0.0, math.inf
    distance = critical * math.sqrt(variance / n)  # Wald's limit
    for _ in range(_MAX_STEPS):
        start = inside.theta + along * (estimate + distance - dot(form, inside.theta))
        point = _minimum_holding(objective, start, form, inverse)
        root = math.sqrt(max(2 * n * (point.value - best.value), 0.0))
        if abs(root - critical) < max(
            1e-8 * critical / 2, n * 1e-3 * objective.rounding(best) / critical
        ):
            return estimate + distance
        if root < critical:
            inside, low = point, distance
        else:
            high = distance
        # The root is nearly linear in the distance, so Newton's method usually lands in bounds.
        slope = n * dot(point.gradient, along) / max(root, 1e-300)
        distance = distance + (critical - root) / slope if slope > 0 else math.nan
        if not low < distance < min(high, 4 * low or high):
            distance = (low + high) / 2 if high < math.inf else 2 * low
    return math.nan


def _minimum_holding(
    objective: Objective, theta: Tensor, form: Tensor, at_best: LinearMap
) -> Point:
    """The inverse Hessian at the estimate preconditions the first steps, which mostly suffice."""
    unused = [at_best]

    def inverse_at(theta: Tensor) -> LinearMap:
        inverse = unused.pop() if unused else inverse_of(Hessian(objective, theta).dense())
        along = inverse(form)
        return lambda vector: inverse(vector) - along * (dot(along, vector) / dot(along, form))

    point = objective.evaluate(theta)
    if not math.isfinite(point.value):
        return point
    tolerance = Tolerance(1e-11 / (objective.totals.weight * gap_scale(objective, point)))
    iterates = restarted_lbfgs(objective, point, inverse_at)
    return Driver(tolerance).run(objective, iterates, max_iter=200).last_point
