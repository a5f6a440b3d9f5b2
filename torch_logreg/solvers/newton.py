"""Newton's method, with a new Hessian for each step or with a lagged one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf

from torch_logreg.core.linalg import Symmetric, dot, inverse_of
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, gap_scale, is_short, relative_gap
from torch_logreg.solvers.lbfgs import lbfgs
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.stopping import Tolerance

# Below this gap, a lagged step always comes from a Hessian that still holds.
TRUSTED_BELOW = 1e-5
_FLOAT32_ABOVE = 1e-5  # with a squared gradient above this, a float32 Hessian steers as well
_MIN_PROGRESS = 5.0  # the factor by which a lagged step has to lower the gap


def newton(
    objective: Objective, point: Point, form: Callable[[Hessian], Symmetric] = Hessian.formed
) -> Iterator[Iterate]:
    """`form` gives the analytic Hessian or autograd's; the method is the same."""
    size = 0.0
    while True:
        step = newton_step(point, form(Hessian(objective, point.theta)))
        yield Iterate(point, step, size)
        found = line_search(objective, point, step.direction)
        if found is None:
            return
        point, size = found


def newton_step(point: Point, hessian: Symmetric) -> Step:
    direction = -inverse_of(hessian)(point.gradient)
    return Step(direction, -dot(point.gradient, direction) / 2, exact=True)


def lagged_newton(objective: Objective, point: Point, tolerance: Tolerance) -> Iterator[Iterate]:
    """Each Hessian also starts off the L-BFGS steps after it, for as long as they do well."""
    size, near, allows_float32 = 0.0, max(TRUSTED_BELOW, tolerance.gap), True
    while True:
        origin, gaps = point.theta, [inf]
        is_far = dot(point.gradient, point.gradient) > _FLOAT32_ABOVE * gap_scale(objective, point)
        low_precision = allows_float32 and is_far
        inverse = inverse_of(Hessian(objective, origin).formed(low_precision))
        for iterate in lbfgs(objective, point, inverse):
            assert iterate.step is not None
            point, is_new = iterate.point, len(gaps) == 1
            size = size if is_new else iterate.step_size
            gaps.append(relative_gap(objective, point, iterate.step))
            if gaps[-1] <= near and (
                low_precision or not is_short(objective, point.theta - origin)
            ):
                allows_float32 = False  # a gap that may end the fit needs a Hessian to be trusted
                break
            if not is_new and (size < 1 or _MIN_PROGRESS * gaps[-1] > gaps[-2]):
                break
            yield Iterate(point, replace(iterate.step, exact=is_new and not low_precision), size)
        else:
            if is_new and not low_precision:  # even the exact step found nothing lower
                return
            allows_float32 = False
