"""Grids of penalty strengths."""

from collections.abc import Iterator
from typing import Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.objective import Point
from torch_logreg.data.convert import as_tensor
from torch_logreg.model.estimate import Estimator
from torch_logreg.model.problem import Problem
from torch_logreg.solvers.driver import minimise
from torch_logreg.solvers.iterate import Stopping
from torch_logreg.solvers.newton import newton


def null_fit(problem: Problem) -> Point:
    """The intercept-only fit, which keeps any offset. Its gradient is the intercept's alone."""
    objective = problem.objective(problem.penalty(0.0))
    intercept = torch.tensor([len(problem.reach) - 1], device=problem.reach.device)
    alone = objective.restrict(intercept).in_float64()
    start = alone.evaluate(problem.null_start()[:, intercept])
    solution = minimise(alone, newton(alone, start, alone.hessian), Stopping(settle=True))
    return Point(solution.theta, solution.value, solution.last_point.gradient)


def largest_alpha(estimator: Estimator, l1_ratio: float, standardize: bool) -> float:
    """The least alpha at which L1 holds every slope at zero."""
    largest = 0.0
    for problem in estimator.problems.each:
        theta = problem.null_start()
        theta[:, -1:] = null_fit(problem).theta
        gradient = problem.objective(problem.penalty(0.0)).evaluate(theta).gradient
        pull = gradient[:, :-1].abs() * (1.0 if standardize else problem.columns.std)
        largest = max(largest, float(pull.max()) if pull.numel() else 0.0)
    return largest / l1_ratio


def alpha_grid(
    estimator: Estimator, alphas: Any, count: int, l1_ratio: float, standardize: bool
) -> list[float]:
    """The given alphas, or `count` from the data; largest first."""
    if alphas is not None:
        values = as_tensor(
            list(alphas) if isinstance(alphas, Iterator) else alphas, "alphas"
        ).double()
        if values.ndim != 1 or not len(values) or not (values.isfinite() & (values >= 0)).all():
            raise InputError("alphas must be a list of one or more numbers, none negative.")
        return values.sort(descending=True).values.tolist()
    if not isinstance(count, int) or count < 1:
        raise InputError(f"n_alphas must be a whole number, 1 or more, not {count!r}.")

    rows = estimator.dataset.rows
    wide = rows.count < rows.like.shape[1]
    if l1_ratio >= 0.01:
        # A hair above, so that rounding cannot let a slope in at the first point.
        top = largest_alpha(estimator, l1_ratio, standardize) * (1 + 1e-9) or 1.0
        bottom = top * (1e-2 if wide else 1e-4)
    else:
        # A ridge never reaches zero. It matters from where it outweighs the loss's curvature
        # down to a hundredth of one row's worth.
        scale = 1.0
        if not standardize and estimator.problems.each:
            std = estimator.problems.each[0].columns.std
            scale = float(std[std > 0].square().mean().nan_to_num(1.0))
        top, bottom = 10 * scale, 0.01 * scale / max(estimator.problems.totals.observations, 100)
    return [top * (bottom / top) ** (i / max(count - 1, 1)) for i in range(count)]
