"""Grids of penalty strengths."""

from collections.abc import Iterator
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_tensor
from torch_logreg.fitting.checkpoint import NO_CHECKPOINT
from torch_logreg.fitting.estimator import Estimator
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solve import solve
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.penalties.bounds import Bounded


def largest_alpha(problem: Problem, settings: FitSettings) -> float:
    """The least alpha at which the penalty holds every slope at zero, or inf."""
    theta = pad(problem.null.fit[0], (len(problem.reach) - 1, 0))
    if settings.bounds is None and (
        settings.penalty_factor is None or settings.penalty_factor.all()
    ):
        gradient = problem.objective().evaluate(theta).gradient[:, :-1]
    else:
        gradient = _with_the_penalised_held(problem, settings)
    if not gradient.any():
        return 0.0
    units = problem.penalty_units(settings.standardize)
    return settings.chosen_penalty.largest_alpha(torch.where(units > 0, gradient / units, 0.0))


def _with_the_penalised_held(problem: Problem, settings: FitSettings) -> Tensor:
    """The pull on each slope, where those without a penalty are fitted. A bound takes its share."""
    factors = settings.penalty_factor
    is_free = (
        torch.zeros(len(problem.constant), dtype=torch.bool) if factors is None else factors == 0
    )
    bounds = settings.bounds
    bounds = (
        torch.tensor([[-inf], [inf]]).double().expand(2, len(is_free)) if bounds is None else bounds
    )
    held = torch.where(is_free, bounds, bounds.new_zeros(len(is_free)).clamp(*bounds))
    theta = solve(problem, FitSettings(bounds=held), None, None, NO_CHECKPOINT).solution.theta
    limits = Bounded.of(ScaledPenalty(problem.scaling.idle), bounds, problem.scaling.multiplier)
    return limits.kkt_violation(theta, problem.objective().evaluate(theta).gradient)[:, :-1]


def alpha_grid(estimator: Estimator, alphas: Any, count: int, settings: FitSettings) -> list[float]:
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
    wide, top = rows.count < rows.like.shape[1], inf
    if not settings.is_ridge:
        top = max((largest_alpha(each, settings) for each in estimator.problems.each), default=0.0)
    if top < inf:
        top = top * (1 + 1e-9) or 1.0  # so that rounding cannot let a slope in at the first point
        bottom = top * (1e-2 if wide else 1e-4)
    else:
        # A ridge never reaches zero. It matters from where it outweighs the loss's curvature
        # down to a hundredth of one row's worth.
        scale = 1.0
        if estimator.problems.each:
            variances = estimator.problems.each[0].penalised_variances(settings.standardize)
            scale = float(variances.mean().nan_to_num(1.0))
        top, bottom = 10 * scale, 0.01 * scale / max(estimator.problems.totals.observations, 100)
    return [top * (bottom / top) ** (i / max(count - 1, 1)) for i in range(count)]
