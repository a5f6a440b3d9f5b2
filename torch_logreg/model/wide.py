"""Far more columns than rows, under a ridge: fit a square problem first, then confirm on X."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.core.objective import Point
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.scaling import ColumnMoments, measure_columns
from torch_logreg.kernels.backend import choose_backend
from torch_logreg.model.problem import Problem, scaling_for
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.objective.row_space import RowSpace
from torch_logreg.solvers.auto import hessian_is_cheap
from torch_logreg.solvers.driver import minimise
from torch_logreg.solvers.iterate import Iterate, Stopping, relative_gap
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.thrifty_newton import thrifty_newton

_FEW_VALUES, _MOST_VALUES = 2**20, 2**26  # in the square
_PASSES_OF_AN_EASY_FIT = 60
_PASSES_OVER_THE_SQUARE = 600  # its factorisations included
_STEPS_FROM_AFAR = 10
_SLOW_HESSIAN_WORK = 5e7


def newton_cg_with_leap(
    problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping
) -> Iterator[Iterate]:
    """Newton-CG, which leaps to the square problem's answer once that looks cheaper than going on.

    It takes tens of passes where wide columns are unrelated, and a thousand where they are alike.
    """
    price = _passes_for_a_leap(problem, objective)
    if price > _PASSES_OF_AN_EASY_FIT:
        first = before = objective.passes
        for iterate in newton_cg(objective, point, stopping):
            yield iterate
            assert iterate.step is not None
            point, now = iterate.point, objective.passes
            is_far = relative_gap(objective, point, iterate.step) > 1e-2
            if now - first + _STEPS_FROM_AFAR * is_far * (now - before) >= price:
                break
            before = now
        else:
            return
    yield from newton_cg(objective, _leap(problem, objective, point, stopping), stopping)


def newton_with_leap(
    problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping
) -> Iterator[Iterate]:
    """Where wide data needs its Hessian, one at the answer will do."""
    is_slow = objective.costs.hessian_work > _SLOW_HESSIAN_WORK
    if is_slow and _passes_for_a_leap(problem, objective) < math.inf:
        point = _leap(problem, objective, point, stopping)
    return thrifty_newton(objective, point, stopping)


def _leap(problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping) -> Point:
    landed = objective.evaluate(_solve_square(problem, objective, point.theta, stopping))
    return landed if landed.value <= point.value + objective.rounding(point) else point


def _passes_for_a_leap(problem: Problem, objective: GlmObjective) -> float:
    X = objective.rows.like
    n, d = X.shape
    room = min(max(X.stored / 2, _FEW_VALUES), _MOST_VALUES)
    if not objective.rows.resident or d <= 2 * n or n * n > room:
        return math.inf
    if not (objective.penalty.l2[:-1] > 0).all() or not objective.scaling.in_use.any():
        return math.inf
    k = objective.family.outputs
    one_pass = objective.costs.pass_work / (2 * k)  # in dense values read
    solving = _PASSES_OVER_THE_SQUARE * n * n / one_pass
    if problem.row_spaces:  # as on a path, where the start is near too
        return solving / 2
    return solving + n * n * d / (X.dtype.itemsize * (k + 2) * one_pass)


def _solve_square(
    problem: Problem, objective: GlmObjective, theta: Tensor, stopping: Stopping
) -> Tensor:
    space, strength = _row_space(problem, objective)
    square = _with_columns(problem, space.values)
    within = square.objective(square.penalty(strength, standardize=False))
    u = space.reduce(objective.sums, theta)
    start = within.evaluate(square.scaling.to_theta(u, theta[:, -1]))
    method = thrifty_newton if hessian_is_cheap(within) else newton_cg
    stopping = Stopping(stopping.tolerance / 10, settle=stopping.settle)
    found = minimise(within, method(within, start, stopping), stopping)
    u, intercept = square.scaling.to_coefficients(found.theta)
    objective.count_pass()
    return torch.cat([space.expand(objective.sums, u), intercept[:, None]], 1)


def _row_space(problem: Problem, objective: GlmObjective) -> tuple[RowSpace, float]:
    """With the strength of the ridge on its columns. One space serves every alpha of a path."""
    kept = problem.row_spaces
    stretch = objective.scaling.in_use / objective.penalty.l2[:-1].sqrt()
    size = float(stretch.norm())
    if not (kept and torch.allclose(kept[0].stretch, stretch / size, rtol=1e-12, atol=0.0)):
        kept[:] = [RowSpace.of(objective.sums, stretch / size)]
        objective.count_pass()
    return kept[0], size**-2


def _with_columns(problem: Problem, values: Tensor) -> Problem:
    is_small = choose_backend("auto", values.device, values.numel()) == "torch"
    X = DenseMatrix(values, "torch" if is_small else problem.rows.like.backend)
    moments = ColumnMoments(problem.rows.map_matrix(lambda _: X))
    rows, columns = measure_columns(moments, problem.totals.weight)
    scaling = scaling_for(columns, rows.count, problem.scaling.has_intercept)
    return replace(problem, rows=rows, columns=columns, scaling=scaling, copies=None)
