"""Confidence limits from the profile of Firth's penalised likelihood."""

import math
from itertools import islice

import torch
from torch import Tensor

from torch_logreg.core.linalg import inverse_of
from torch_logreg.core.objective import LinearMap, Point, dot
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.lbfgs import restarted_lbfgs

_MOST_STEPS = 60


def profile_limits(objective: GlmObjective, theta: Tensor, critical: float) -> Tensor:
    """(2, d + 1): where each coefficient costs `critical**2 / 2` in penalised log-likelihood."""
    best = objective.evaluate(theta)
    slopes, intercept = objective.scaling.to_coefficients(torch.eye(theta.numel()).to(theta))
    limits = theta.new_full((2, theta.numel()), math.nan)
    for j, form in enumerate(torch.cat([slopes.T, intercept[None]])):
        if form.any():
            for side, sign in enumerate((-1, 1)):
                limits[side, j] = sign * _limit(objective, best, sign * form[None], critical)
    return limits


def _limit(objective: GlmObjective, best: Point, form: Tensor, critical: float) -> float:
    """Raise `form . theta` until the root of the likelihood-ratio statistic is `critical`."""
    n, estimate = objective.totals.weight, dot(form, best.theta)
    along = inverse_of(objective.hessian(best.theta))(form)
    variance = dot(form, along)
    along = along / variance
    inside, low, high = best, 0.0, math.inf
    distance = critical * math.sqrt(variance / n)  # Wald's limit
    for _ in range(_MOST_STEPS):
        start = inside.theta + along * (estimate + distance - dot(form, inside.theta))
        point = _minimum_holding(objective, start, form)
        root = math.sqrt(max(2 * n * (point.value - best.value), 0.0))
        if abs(root - critical) < 1e-8:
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


def _minimum_holding(objective: GlmObjective, theta: Tensor, form: Tensor) -> Point:
    def inverse_at(theta: Tensor) -> LinearMap:
        inverse = inverse_of(objective.hessian(theta))
        along = inverse(form)
        return lambda vector: inverse(vector) - along * (dot(along, vector) / dot(along, form))

    point = objective.evaluate(theta)
    if math.isfinite(point.value):
        for iterate in islice(restarted_lbfgs(objective, point, inverse_at), 200):
            point = iterate.point
            if iterate.step is not None and iterate.step.decrease * objective.totals.weight < 1e-11:
                break
    return point
