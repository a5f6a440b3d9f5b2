"""The gap, for methods that have no quadratic model of their own: `gd`, `sgd` and `lbfgs`."""

import math

from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.conjugate_gradients import conjugate_gradients
from torch_logreg.solvers.iterate import Step, relative_gap
from torch_logreg.solvers.lasso.inner import suits_the_lasso
from torch_logreg.solvers.lasso.subproblem import measuring_lasso_step
from torch_logreg.solvers.newton import newton_step
from torch_logreg.solvers.proximal import proximal_step
from torch_logreg.solvers.stopping import Tolerance

_STEPS_PER_PASS_OF_MEASURING, _FREE_PASSES = 8, 3


class GapMeter:
    """A Newton step is costly, so one is worked out now and then, and when it may end the fit."""

    def __init__(self, objective: Objective, tolerance: Tolerance) -> None:
        self.objective, self.tolerance = objective, tolerance
        self._due_at, self._due_below = 0.0, 0.0

    def step_if_due(self, point: Point, gradient_norm: float, iteration: int) -> Step | None:
        if iteration < self._due_at and gradient_norm > self._due_below:
            return None
        before, step = self.objective.passes, self.step(point)
        cost = self.objective.passes - before
        if self.objective.favours_hessian:
            cost += self.objective.costs.passes_per_hessian
        gap, wanted = relative_gap(self.objective, point, step), self.tolerance.gap
        # The gap falls with the square of the gradient.
        self._due_below = gradient_norm * (math.sqrt(wanted / gap) if gap > wanted else 0.1)
        self._due_at = iteration + max(
            iteration / 4 + 1, _STEPS_PER_PASS_OF_MEASURING * (cost - _FREE_PASSES)
        )
        return step

    def step(self, point: Point) -> Step:
        """Newton's step, which is only measured and never taken."""
        objective, hessian = self.objective, Hessian(self.objective, point.theta)
        if suits_the_lasso(objective):
            return measuring_lasso_step(objective, point, self.tolerance)
        if not objective.penalty.is_smooth:
            return proximal_step(objective, point, self.tolerance)
        if objective.favours_hessian:
            return newton_step(point, hessian.formed())
        precondition = hessian.minding_outliers(hessian.preconditioner())
        return conjugate_gradients(hessian.product, precondition, point.gradient, forcing=0.1)
