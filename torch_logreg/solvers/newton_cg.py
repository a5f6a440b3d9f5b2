"""Truncated Newton, or Newton-CG, for a Hessian that is too large to form."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.objective.preconditioner import renewal_cost
from torch_logreg.solvers.conjugate_gradients import MAX_PRODUCTS, ErrorBound, conjugate_gradients
from torch_logreg.solvers.iterate import Iterate, Step, gap_scale, overshoot_damping, relative_gap
from torch_logreg.solvers.line_search import exact_line_search, line_search
from torch_logreg.solvers.stopping import Tolerance

_LOW_PRECISION_ABOVE = 1e-3  # until the gap is this small, float16 gradients steer just as well
_FAR_ABOVE = 1e-2
_LONG_SOLVE = 25  # passes
_DAMPED_ABOVE = 1e-6
_DAMPING = 8.0  # times the least that would do, which holds a move to about one logit
_MIN_BOUNDED_GAP = 1e-12


def newton_cg(
    objective: Objective,
    point: Point,
    tolerance: Tolerance,
    max_products: int = MAX_PRODUCTS,
    renew_after: float = 0.1,
    may_extend: bool = True,
) -> Iterator[Iterate]:
    """`renew_after` is how much of a gap must be closed before the curvature counts as changed.

    One that `may_extend` takes early steps that are longer than Newton's.
    """
    size, gap, has_overshot = 0.0, 1.0, False
    low_precision, allows_low_precision = False, objective.sums.has_low_precision_pass
    closed, renewal_due, bound = inf, 0.0, ErrorBound(_inverse_ridge(objective))
    # Without a ridge, the test for separation has to see Newton's own steps.
    searches_exactly = objective.sums.keeps_logits and objective.penalty.has_ridge_on_every_slope
    searches_exactly &= may_extend and not (allows_low_precision or objective.family.own_names)
    while True:
        # One overshoot foretells more. A damped step understates the gap, so it cannot be the last.
        is_damped = has_overshot and gap > max(tolerance.gap, _DAMPED_ABOVE)
        damping = _DAMPING * overshoot_damping(objective, point) if is_damped else None
        hessian = Hessian.for_products(objective, point.theta, damping)
        # The preconditioner is renewed when it is out of date, and has earned what it cost.
        if has_overshot or (closed >= renew_after and objective.passes >= renewal_due):
            precondition, closed = hessian.preconditioner(), 0.0
            renewal_due = objective.passes + renewal_cost(objective) / 3

        bound.ending_decrease = max(tolerance.gap, _MIN_BOUNDED_GAP) * gap_scale(objective, point)
        # Going on within the tolerance means a long, flat way is left, which short solves miss.
        aim = tolerance if gap > tolerance.gap else replace(tolerance, settle=True)
        before = objective.passes
        step = conjugate_gradients(
            hessian.product,
            hessian.minding_outliers(precondition),
            hessian.working_copy(point.gradient),
            forcing=min(max(2 * gap**0.5, 0.02), 0.5),
            goal=aim.goal(objective, point),
            max_products=max_products,
            bound=bound,
        )
        step = Step(step.direction.double(), step.decrease)
        del hessian  # it holds a curvature for each row
        gap = relative_gap(objective, point, step)
        if low_precision and gap <= max(tolerance.gap, _LOW_PRECISION_ABOVE / 100):
            point, low_precision = objective.evaluate(point.theta), False  # too close to call
            continue
        if is_damped and gap <= tolerance.gap:
            continue
        yield Iterate(point, step, size)

        was_low, low_precision = low_precision, allows_low_precision and gap > _LOW_PRECISION_ABOVE
        if searches_exactly and gap > _FAR_ABOVE:
            found = exact_line_search(objective, point, step.direction)
        else:
            found = line_search(objective, point, step.direction, low_precision)
        if was_low and (found is None or found[1] < 1):
            # Rounding may be to blame, and could keep the gap from ever looking small.
            point, size = found or (point, 0.0)
            point, low_precision, allows_low_precision = (
                objective.evaluate(point.theta),
                False,
                False,
            )
            continue
        if found is None:
            return
        point, size = found
        # Damping renews the preconditioner at every step, so that has to be cheap.
        has_overshot |= size < 0.6 and renewal_cost(objective) <= 1
        # A long solve shows that it is out of date too.
        closed += gap + (objective.passes - before > _LONG_SOLVE)


def _inverse_ridge(objective: Objective) -> Tensor | None:
    """Only a diagonal preconditioner needs it, since that cannot see which columns are alike."""
    if objective.costs.preconditioner_rows or not objective.penalty.has_ridge_on_every_slope:
        return None
    return pad(1 / objective.penalty.l2[:-1], (0, 1))
