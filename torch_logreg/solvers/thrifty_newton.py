"""Newton's method with few Hessians: each also serves the quasi-Newton steps that follow it."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from torch_logreg.core.linalg import inverse_of
from torch_logreg.core.objective import Objective, Point, dot
from torch_logreg.solvers.iterate import (
    Iterate,
    Stopping,
    gap_scale,
    is_short,
    relative_gap,
)
from torch_logreg.solvers.lbfgs import lbfgs
from torch_logreg.solvers.newton import newton

# Below this gap, a step always comes from a Hessian that still holds.
TRUSTED_BELOW = 1e-5
_LEAST_HESSIAN_WORK = 3e6
_ROUGH_ABOVE = 1e-5  # with a squared gradient above this, a float32 Hessian steers as well
_LEAST_PROGRESS = 5.0  # the factor by which a step has to lower the gap


def thrifty_newton(objective: Objective, point: Point, stopping: Stopping) -> Iterator[Iterate]:
    """Plain Newton, where a Hessian costs little more than a gradient."""
    costs = objective.costs
    if costs.kept_rows or costs.hessian_work < max(_LEAST_HESSIAN_WORK, 2 * costs.pass_work):
        yield from newton(objective, point, objective.hessian)
        return

    size, near, may_be_rough = 0.0, max(TRUSTED_BELOW, stopping.tolerance), True
    while True:
        origin, gaps = point.theta, [inf]
        is_far = dot(point.gradient, point.gradient) > _ROUGH_ABOVE * gap_scale(objective, point)
        rough = may_be_rough and is_far
        inverse = inverse_of(objective.hessian(origin, rough=rough))
        for iterate in lbfgs(objective, point, inverse):
            assert iterate.step is not None
            point, is_new = iterate.point, len(gaps) == 1
            size = size if is_new else iterate.step_size
            gaps.append(relative_gap(objective, point, iterate.step))
            if gaps[-1] <= near and (rough or not is_short(objective, point.theta - origin)):
                may_be_rough = False
                break
            if not is_new and (size < 1 or _LEAST_PROGRESS * gaps[-1] > gaps[-2]):
                break
            yield Iterate(point, replace(iterate.step, exact=is_new and not rough), size)
        else:
            if is_new and not rough:  # even the exact step found nothing lower
                return
            may_be_rough = False
