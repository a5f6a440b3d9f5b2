"""Proximal Newton for any penalty. FISTA minimises each quadratic model plus the penalty."""

import math
from collections.abc import Iterator
from functools import partial
from math import inf

from torch import Tensor

from torch_logreg.core.linalg import LinearMap, dot, largest, top_eigenvalue
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, gap_scale, overshoot_damping
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.stopping import Tolerance

_MAX_INNER_STEPS = 3000
_FORCING = 1e-5  # the factor by which the first proximal gradient step has to shrink


def proximal_newton(objective: Objective, point: Point, tolerance: Tolerance) -> Iterator[Iterate]:
    size = 0.0
    while True:
        step = proximal_step(objective, point, tolerance)
        yield Iterate(point, step, size)
        found = line_search(objective, point, step.direction)
        if found is None:
            return
        point, size = found


def proximal_step(objective: Objective, point: Point, tolerance: Tolerance) -> Step:
    """The decrease is inf where it looks small enough to end the fit, and was not made sure of."""
    penalty, hessian = objective.penalty, Hessian(objective, point.theta)
    product: LinearMap = hessian.product
    if objective.favours_hessian:
        product = partial(_times, hessian.dense())
    damping = overshoot_damping(objective, point)
    damping = (damping - hessian.diagonal).clamp_min(0)

    def curved(move: Tensor) -> Tensor:
        return product(move) + damping * move

    # The longest safe step, in coordinates that make the Hessian's diagonal about even.
    rate = penalty.usable_step(1 / (hessian.diagonal + damping).amax(0))
    root = rate.sqrt()
    rate = rate / (1.2 * top_eigenvalue(lambda v: root * curved(root * v), point.theta))

    theta = ahead = point.theta
    momentum, enough, is_solved = 1.0, 0.0, False
    rounding = 1e-15 * largest((point.theta.abs() + objective.unit) / root)
    for _ in range(_MAX_INNER_STEPS):
        before = theta
        theta = penalty.prox(ahead - rate * (point.gradient + curved(ahead - point.theta)), rate)
        moved = (theta - ahead) / root
        enough = enough or max(_FORCING * largest(moved), rounding)
        if is_solved := largest(moved) <= enough:
            break
        if dot(moved, (theta - before) / root) < 0:  # momentum leads uphill, so restart it
            momentum = 1.0
        last, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = theta + (last - 1) / momentum * (theta - before)

    move = theta - point.theta
    change = dot(move, point.gradient + curved(move) / 2)
    decrease = -change - penalty.nonsmooth_change(point.theta, theta)
    is_doubtful = not is_solved and decrease <= tolerance.gap * gap_scale(objective, point)
    return Step(move, inf if is_doubtful else decrease)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.ravel()).view(vector.shape)
