"""Newton's method with steps from conjugate gradients, for a Hessian too large to form."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.objective import LinearMap, Objective, Point, dot
from torch_logreg.solvers.iterate import (
    Iterate,
    Step,
    Stopping,
    gap_scale,
    least_curvature,
    relative_gap,
)
from torch_logreg.solvers.line_search import line_search

# Until the gap is this small, gradients in lower precision steer just as well.
_ROUGH_ABOVE = 1e-3
_DAMPED_ABOVE = 1e-6
_DAMPING = 8.0  # times the least curvature, which holds a move to about one logit
_DRIFT = 4.0  # the factor by which an eigenvalue may have risen since an earlier step
# Doubting flatter directions or smaller gaps than these would be chasing rounding.
_FLATTEST, _LEAST_DOUBTED_GAP = 1e-10, 1e-12


@dataclass
class Doubt:
    """Reasons to go on with a solve whose small decrease would end the fit.

    A short run of conjugate gradients sees only steep directions, and can understate the gap.
    """

    inverse_ridge: Tensor | None
    ending_decrease: float = 0.0
    least_eigenvalue: float = 1.0  # of the preconditioned Hessian, in any step so far

    def most_left(self, residual: Tensor, norm: float) -> float:
        """What the residual may be hiding. `norm` is its square under the preconditioner."""
        hidden = norm / (_DRIFT * self.least_eigenvalue)
        if self.inverse_ridge is not None:
            hidden = max(hidden, dot(residual * self.inverse_ridge, residual))
        return min(hidden, norm / _FLATTEST) / 2


def newton_cg(
    objective: Objective,
    point: Point,
    stopping: Stopping,
    most_products: int = 250,
    renew_after: float = 0.1,
) -> Iterator[Iterate]:
    """`renew_after` is how much of a gap must be closed before the curvature counts as changed."""
    size, gap, rough, may_be_rough = 0.0, 1.0, False, objective.has_rough_pass
    travelled, renewal_due, doubt = np.inf, 0.0, Doubt(objective.inverse_ridge)
    cost, has_overshot = objective.costs.preconditioner_work / objective.costs.pass_work, False
    while True:
        # One overshoot foretells more. A damped step understates the gap, so it cannot be the last.
        is_damped = has_overshot and gap > max(stopping.tolerance, _DAMPED_ABOVE)
        model = objective
        if is_damped:
            model = objective.with_more_ridge(_DAMPING * least_curvature(objective, point))
        if has_overshot:
            precondition = model.preconditioner(point.theta)
        elif travelled >= renew_after and objective.passes >= renewal_due:
            # The preconditioner is out of date, and has earned what it cost.
            precondition, travelled = model.preconditioner(point.theta), 0.0
            renewal_due = objective.passes + cost / 3
        tolerance = max(stopping.tolerance, _LEAST_DOUBTED_GAP)
        doubt.ending_decrease = tolerance * gap_scale(objective, point)
        step = conjugate_gradients(
            model.hessian_product(point.theta),
            watching_volatile(precondition, model, point.theta),
            point.gradient,
            share_left=min(max(2 * gap**0.5, 0.02), 0.5),
            goal=stopping.goal(objective, point),
            most_products=most_products,
            doubt=doubt,
        )
        gap = relative_gap(objective, point, step)
        if rough and gap <= max(stopping.tolerance, _ROUGH_ABOVE / 100):
            point, rough = objective.evaluate(point.theta), False  # too close to call roughly
            continue
        if is_damped and gap <= stopping.tolerance:
            continue
        yield Iterate(point, step, size)

        was_rough, rough = rough, may_be_rough and gap > _ROUGH_ABOVE
        found = line_search(objective, point, step.direction, rough)
        if was_rough and (found is None or found[1] < 1):
            # Rounding may be to blame, and could keep the gap from ever looking small.
            point, size = found or (point, 0.0)
            point, rough, may_be_rough = objective.evaluate(point.theta), False, False
            continue
        if found is None:
            return
        point, size = found
        has_overshot |= size < 1 and cost <= 1  # damping needs a new preconditioner at each step
        travelled += gap


def watching_volatile(precondition: LinearMap, objective: Objective, theta: Tensor) -> LinearMap:
    """Give volatile columns their present curvature, or the iteration would never notice them."""
    if (volatile := objective.volatile) is None:
        return precondition
    diagonal = objective.hessian_diagonal(theta)
    return lambda vector: torch.where(volatile, vector / diagonal, precondition(vector * ~volatile))


def conjugate_gradients(
    product: LinearMap,
    precondition: LinearMap,
    gradient: Tensor,
    share_left: float,
    goal: float,
    most_products: int,
    doubt: Doubt | None = None,
) -> Step:
    """Solve `H direction = -gradient`, until at most `share_left` of the decrease is unclaimed.

    Stopping early would understate the gap, so the step's decrease includes what is left. That is
    at most `residual' P residual / 2` over the least eigenvalue of PH, which the iteration finds.
    """
    direction, residual = torch.zeros_like(gradient), -gradient
    search = precondition(residual)
    norm = dot(residual, search)
    claimed, left, least = 0.0, norm / 2, 1.0
    lengths: list[float] = []
    ratios: list[float] = []
    while norm > 0 and len(lengths) < most_products:
        curved = product(search)
        curvature = dot(search, curved)
        if not curvature > 0:
            direction = direction if lengths else search
            break
        length = norm / curvature
        direction.add_(search, alpha=length)
        residual = residual.add(curved, alpha=-length)
        claimed += length * norm / 2
        preconditioned = precondition(residual)
        norm, previous = dot(residual, preconditioned), norm
        search = preconditioned.add(search, alpha=norm / previous)

        lengths.append(length)
        ratios.append(max(norm, 0.0) / previous)
        enough = max(share_left * claimed, goal / 2)
        # The least eigenvalue only falls, so it is looked up again only when it could matter.
        if norm <= 2 * least * enough or len(lengths) == most_products:
            least = min(_least_eigenvalue(lengths, ratios), least)
        left = max(norm, 0.0) / (2 * least)
        if doubt is not None:
            doubt.least_eigenvalue = min(doubt.least_eigenvalue, least)
            if claimed + left <= doubt.ending_decrease:
                most_left = doubt.most_left(residual, norm)
                if most_left > doubt.ending_decrease / 2:
                    left = most_left  # which stands, should the products run out
                    continue
        if left <= enough and len(lengths) > 1:
            break
    return Step(direction, claimed + left)


def _least_eigenvalue(lengths: list[float], ratios: list[float]) -> float:
    """From the Lanczos matrix that the coefficients of conjugate gradients spell out."""
    a, b = np.array(lengths), np.array(ratios[:-1])
    diagonal = 1 / a + np.append(0, b / a[:-1])
    lanczos = np.diag(diagonal) + np.diag(np.sqrt(b) / a[:-1], -1)
    return max(float(torch.linalg.eigvalsh(torch.from_numpy(lanczos))[0]), 1e-300)
