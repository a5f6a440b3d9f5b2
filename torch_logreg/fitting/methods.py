"""From a method's name to its iterates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import inverse_of
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.row_space_newton import row_space_newton
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.start import Start
from torch_logreg.fitting.strategy import Method, choose_hessians, choose_newton
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.descent import (
    gradient_descent,
    safe_learning_rate,
    stochastic_gradient_descent,
)
from torch_logreg.solvers.iterate import Handover, Iterate
from torch_logreg.solvers.lasso.lasso_newton import lasso_newton
from torch_logreg.solvers.lbfgs import lbfgs, restarted_lbfgs
from torch_logreg.solvers.newton import lagged_newton, newton
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.proximal import proximal_newton, sampled_proximal_newton
from torch_logreg.solvers.subsampled import fit_a_sample, subsampled_newton


@dataclass(frozen=True)
class Attempt:
    """One method on one objective, ready for the driver to run."""

    objective: Objective
    method: Method
    iterates: Iterator[Iterate]


def begin(
    method: Method, problem: Problem, objective: Objective, start: Start, settings: FitSettings
) -> Attempt:
    tolerance, sample = settings.tolerance(problem.is_precise), None
    if method == "subsampled-newton":
        if settings.max_iter != 0:
            sample = start.sample or fit_a_sample(objective, start.theta)
        if sample is None:
            method = choose_hessians(objective.costs)
        elif not start.is_near:
            start = replace(start, theta=sample.theta, point=None, guess=None)

    theta = objective.penalty.feasible(start.theta)
    point = (theta is start.theta and start.point) or objective.evaluate(theta)
    if not point.value < torch.inf:
        raise InputError("The loss is not finite at the starting point. Check init and the offset.")
    if not (problem.family.kernel or point.gradient.isfinite().all()):
        raise InputError(
            f"The gradient of the {problem.family.name} loss is not finite at the starting point. "
            "Define the family's link(mean), so that a fit starts near the targets' mean."
        )
    if start.guess is not None and method != "lasso-newton":
        point = min(
            point,
            objective.evaluate(objective.penalty.feasible(start.guess)),
            key=lambda at: at.value,
        )

    def handing_over(first: Handover, then: Method, on: Objective) -> Iterator[Iterate]:
        reached = yield from first
        rest = Start(reached.theta, point=reached)
        yield from begin(then, problem, on, rest, settings).iterates

    match method:
        case "gd" | "sgd":
            iterates = _descent(problem, objective, point, start, settings)
        case "lbfgs":
            iterates = lbfgs(objective, point)
        case "newton":
            iterates = newton(objective, point, may_damp=settings.solver == "auto")
        case "newton-autograd":
            iterates = newton(objective, point, Hessian.by_autograd)
        case "lagged-newton":
            iterates = lagged_newton(objective, point, tolerance)
        case "newton-cg":
            # Long steps would pass a target by far.
            may_extend = settings.target_log_likelihood is None
            iterates = newton_cg(objective, point, tolerance, may_extend=may_extend)
        case "subsampled-newton":
            assert sample is not None
            first = subsampled_newton(objective, point, sample.hessian)
            iterates = handing_over(first, choose_hessians(objective.costs), objective)
        case "row-space-newton":
            first = row_space_newton(problem, objective, point, tolerance)
            # Rounding the logits to float32 could keep the answer from ever being confirmed.
            iterates = handing_over(first, choose_newton(objective), objective.in_float64())
        case "lasso-newton":
            start.warm.copies = problem.copies if objective.rows is problem.rows else None
            way = settings.strategy.lasso_step
            iterates = lasso_newton(objective, point, tolerance, start.warm, start.guess, way)
        case "proximal-newton":
            iterates = proximal_newton(objective, point, tolerance)
        case "sampled-proximal-newton":
            first = sampled_proximal_newton(objective, point, tolerance)
            iterates = handing_over(first, "proximal-newton", objective)
        case "restarted-lbfgs":
            iterates = restarted_lbfgs(
                objective, point, lambda theta: inverse_of(Hessian(objective, theta).dense())
            )
    return Attempt(objective, method, iterates)


def _descent(
    problem: Problem, objective: Objective, point: Point, start: Start, settings: FitSettings
) -> Iterator[Iterate]:
    batch_size, budget = None, settings.budget
    if settings.solver == "sgd":
        batch_size = settings.batch_size or max(32, problem.rows.count // 1000)
    rate, adjustable = settings.learning_rate, settings.learning_rate is None
    if start.done and start.step_size:  # the rate may have been lowered on the way
        rate = start.step_size / (1 if batch_size is None else 1 - (start.done - 1) / budget)
    elif rate is None:
        # Classes are most curved at zero, and counts about their mean.
        places = torch.zeros_like(point.theta), problem.null_start()
        rate = min(safe_learning_rate(objective, theta, batch_size) for theta in places)
    if batch_size is None:
        return gradient_descent(objective, point, rate, adjustable)
    epochs = range(start.done, budget)
    return stochastic_gradient_descent(
        objective, point, rate, adjustable, batch_size, epochs, settings.seed
    )
