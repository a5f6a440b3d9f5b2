"""The choice of method, from the problem's shape and penalty."""

from typing import Literal

from torch import Tensor

from torch_logreg.core.objective import Objective, Point
from torch_logreg.solvers.iterate import Step, Stopping
from torch_logreg.solvers.lasso_model import measuring_lasso_step
from torch_logreg.solvers.newton import newton_step
from torch_logreg.solvers.newton_cg import conjugate_gradients, watching_volatile
from torch_logreg.solvers.sampled import sampling_pays

Method = Literal["proximal-newton", "sampled-newton", "thrifty-newton", "newton-cg"]

# A Hessian is worth this many passes, since it is compute-bound and a pass is memory-bound.
_PASSES_PER_HESSIAN = 80
TRIVIAL_WORK = 5e7
_WORK_FOR_SAFETY = 1e10


def choose_method(objective: Objective, theta: Tensor) -> Method:
    if objective.penalty.l1 is not None:
        return "proximal-newton"
    if sampling_pays(objective, theta):
        return "sampled-newton"
    return "thrifty-newton" if hessian_is_cheap(objective) else "newton-cg"


def hessian_is_cheap(objective: Objective) -> bool:
    costs = objective.costs
    if costs.hessian_work <= max(TRIVIAL_WORK, _PASSES_PER_HESSIAN * costs.pass_work):
        return True
    # Conjugate gradients can overlook a column with a wild value, so a Hessian is worth more then.
    return costs.hessian_work <= _WORK_FOR_SAFETY and objective.volatile is not None


def measuring_step(objective: Objective, point: Point, stopping: Stopping) -> Step:
    """Newton's step, taken only to learn the gap for a method that cannot tell it."""
    if objective.penalty.l1 is not None:
        return measuring_lasso_step(objective, point, stopping)
    if hessian_is_cheap(objective):
        return newton_step(point, objective.hessian(point.theta))
    return conjugate_gradients(
        objective.hessian_product(point.theta),
        watching_volatile(objective.preconditioner(point.theta), objective, point.theta),
        point.gradient,
        share_left=0.1,
        goal=0.0,
        most_products=250,
    )
