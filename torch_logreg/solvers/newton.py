"""Newton's method, with a new Hessian for each step or with a lagged one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf

from torch import Tensor

from torch_logreg.core.linalg import Symmetric, dot, inverse_of
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import (
    Iterate,
    Step,
    gap_scale,
    is_short,
    overshoot_damping,
    relative_gap,
)
from torch_logreg.solvers.lbfgs import lbfgs
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.stopping import Tolerance

# Below this gap, a lagged step always comes from a Hessian that still holds.
TRUSTED_BELOW = 1e-5
_FLOAT32_ABOVE = 1e-5  # with a squared gradient above this, a float32 Hessian steers as well
_DAMPING = 3.0  # times the least that would do, which holds a move to about three logits
_MIN_PROGRESS = 5.0  # the factor by which a lagged step has to lower the gap


def newton(
    objective: Objective,
    point: Point,
    form: Callable[[Hessian], Symmetric] = Hessian.formed,
    may_damp: bool = False,
) -> Iterator[Iterate]:
    """`form` gives the analytic Hessian or autograd's; the method is the same."""
    size = 0.0
    while True:
        damping = _damping_of_rare_levels(objective, point) if may_damp else None
        step = newton_step(point, form(Hessian(objective, point.theta, damping)))
        yield Iterate(point, replace(step, exact=damping is None), size)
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
        low_precision = allows_float32 and _is_far(objective, point)
        damping = _damping_of_rare_levels(objective, point) if low_precision else None
        inverse = inverse_of(Hessian(objective, origin, damping).formed(low_precision))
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


def _is_far(objective: Objective, point: Point) -> bool:
    return dot(point.gradient, point.gradient) > _FLOAT32_ABOVE * gap_scale(objective, point)


def _damping_of_rare_levels(objective: Objective, point: Point) -> Tensor | None:
    if objective.category is None or not _is_far(objective, point):
        return None
    return _DAMPING * overshoot_damping(objective, point)
