"""Proximal Newton for any penalty. FISTA minimises each quadratic model plus the penalty.

A built-in penalty also tells which coefficients are at no kink. Newton's step among those then
finishes what FISTA would take long over, and on wide data only a working set of columns is read.
"""

import math
from collections.abc import Iterator
from functools import partial
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, dot, inverse_of, largest, top_eigenvalue
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.solvers.iterate import (
    Handover,
    Iterate,
    Step,
    gap_scale,
    is_short,
    overshoot_damping,
)
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.stopping import Tolerance
from torch_logreg.solvers.subsampled import sampled_hessian

_MAX_INNER_STEPS = 3000
_FORCING = 1e-5  # the factor by which the first proximal gradient step has to shrink
_GROWTH, _MIN_VIOLATORS = 1.3, 50  # of a working set, at each step
_PRODUCTS_PER_FACTORISATION = 1 / 30  # for each free coefficient
_PRODUCTS_OF_A_SOLVE = 500
_MAX_DENSE = 3000
_MAX_SAMPLED_STEPS = 20


def proximal_newton(objective: Objective, point: Point, tolerance: Tolerance) -> Iterator[Iterate]:
    size = 0.0
    while True:
        step = proximal_step(objective, point, tolerance)
        yield Iterate(point, step, size)
        found = line_search(objective, point, step.direction)
        if found is None:
            return
        point, size = found


def sampled_proximal_newton(objective: Objective, point: Point, tolerance: Tolerance) -> Handover:
    """For tall data. The Hessian is a sample's, corrected by BFGS while the curvature holds.

    Returns the point at which that has proved a poor guide, if it does.
    """
    size, origin, matrix = 0.0, point.theta, None
    for _ in range(_MAX_SAMPLED_STEPS):
        if matrix is None or not is_short(objective, point.theta - origin):
            origin, matrix = point.theta, sampled_hessian(objective, point.theta)
        if matrix is None:
            break
        step = _step(objective, point, tolerance, matrix.clone())
        yield Iterate(point, step, size)
        if (found := line_search(objective, point, step.direction)) is None:
            break
        s, y = (found[0].theta - point.theta).ravel(), (found[0].gradient - point.gradient).ravel()
        point, size = found
        if size < 1:
            break
        if (sy := dot(s, y)) > 0:
            pushed = matrix @ s
            matrix += y.outer(y) / sy - pushed.outer(pushed) / dot(s, pushed)
    return point


def proximal_step(objective: Objective, point: Point, tolerance: Tolerance) -> Step:
    """The decrease is inf where it looks small enough to end the fit, and was not made sure of."""
    columns, holds_all = _working_set(objective, point)
    if 2 * len(columns) > point.theta.shape[1]:
        return _step(objective, point, tolerance)
    within = Point(point.theta[:, columns], point.value, point.gradient[:, columns])
    step = _step(objective.restrict(columns), within, tolerance)
    direction = torch.zeros_like(point.theta).index_copy_(1, columns, step.direction)
    return Step(direction, step.decrease if holds_all else inf)


def _working_set(objective: Objective, point: Point) -> tuple[Tensor, bool]:
    """The columns in use, and the strongest violators; and whether that is all of those."""
    penalty, width = objective.penalty, point.theta.shape[1]
    if not penalty.has_faces or width <= 2 * _MIN_VIOLATORS:
        return torch.arange(width, device=point.theta.device), True
    violation = penalty.kkt_violation(point.theta, point.gradient).abs().amax(0)
    is_used = (point.theta != 0).any(0) | penalty.smooth_columns
    need = penalty.in_whole_groups(torch.where(is_used, inf, violation))
    least = need.topk(min(int(_GROWTH * need.isinf().sum()) + _MIN_VIOLATORS, width)).values[-1]
    return ((need >= least) & (need > 0)).nonzero()[:, 0], not ((need < least) & (need > 0)).any()


def _step(
    objective: Objective, point: Point, tolerance: Tolerance, matrix: Tensor | None = None
) -> Step:
    penalty, hessian, costs = objective.penalty, Hessian(objective, point.theta), objective.costs
    is_affordable = (
        costs.parameters <= _MAX_DENSE and costs.passes_per_hessian < _PRODUCTS_OF_A_SOLVE
    )
    if matrix is None and (is_affordable or objective.favours_hessian):
        matrix = hessian.dense()
    diagonal = hessian.diagonal if matrix is None else matrix.diagonal().view_as(point.theta)
    damping = (overshoot_damping(objective, point) - diagonal).clamp_min(0)
    diagonal = (diagonal + damping).clamp_min(1e-30)
    if matrix is not None:
        matrix.diagonal().copy_(diagonal.ravel())

    def by_passes(move: Tensor) -> Tensor:
        return hessian.product(move) + damping * move

    curved: LinearMap = by_passes if matrix is None else partial(_times, matrix)

    # The longest safe step, in coordinates that make the Hessian's diagonal about even.
    rate = penalty.usable_step(1 / diagonal.amax(0))
    root = rate.sqrt()
    rate = rate / (1.2 * top_eigenvalue(lambda v: root * curved(root * v), point.theta))

    theta = ahead = point.theta
    momentum, enough, is_solved = 1.0, 0.0, False
    rounding = 1e-15 * largest((point.theta.abs() + objective.unit) / root)
    newton_due = 0.0 if matrix is not None and penalty.has_faces else inf
    for count in range(_MAX_INNER_STEPS):
        before = theta
        theta = penalty.prox(ahead - rate * (point.gradient + curved(ahead - point.theta)), rate)
        moved = (theta - ahead) / root
        enough = enough or max(_FORCING * largest(moved), rounding)
        if is_solved := largest(moved) <= enough:
            break
        if count >= newton_due and matrix is not None:
            better, size = _along_the_face(penalty, point, matrix, theta)
            newton_due = (
                count + size * _PRODUCTS_PER_FACTORISATION + (better is None) * (5 + count / 4)
            )
            if better is not None:
                theta, ahead, momentum = better, better, 1.0
                continue
        if dot(moved, (theta - before) / root) < 0:  # momentum leads uphill, so restart it
            momentum = 1.0
        last, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = theta + (last - 1) / momentum * (theta - before)

    move = theta - point.theta
    change = dot(move, point.gradient + curved(move) / 2)
    decrease = -change - penalty.nonsmooth_change(point.theta, theta)
    is_doubtful = not is_solved and decrease <= tolerance.gap * gap_scale(objective, point)
    return Step(move, inf if is_doubtful else decrease)


def _along_the_face(
    penalty: ScaledPenalty, point: Point, matrix: Tensor, theta: Tensor
) -> tuple[Tensor | None, int]:
    """A point that is lower in the model, if Newton's step among the free coefficients finds one.

    Also the number of those.
    """
    slope, face = point.gradient + _times(matrix, theta - point.theta), penalty.face(theta)
    free, direction = face.free.ravel().nonzero()[:, 0], torch.zeros_like(theta)
    inverse = inverse_of(matrix[free[:, None], free] + face.hessian)
    direction[face.free] = -inverse((slope + face.gradient)[face.free])
    for size in 1.0, 0.5, 0.1, 0.01:
        trial = penalty.onto_face(theta, theta + size * direction)
        move = trial - theta
        if dot(move, slope + _times(matrix, move) / 2) + penalty.nonsmooth_change(theta, trial) < 0:
            return trial, len(free)
    return None, len(free)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.ravel()).view(vector.shape)
