"""Far more columns than rows, under a ridge: fit a square problem first, then confirm on X."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.core.objective import Point, largest
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.scaling import ColumnMoments, measure_columns
from torch_logreg.kernels.backend import choose_backend
from torch_logreg.model.problem import Problem, scaling_for
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.auto import TRIVIAL_WORK, hessian_is_cheap
from torch_logreg.solvers.driver import minimise
from torch_logreg.solvers.iterate import Iterate, Step, Stopping, relative_gap
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.thrifty_newton import thrifty_newton

_FEW_VALUES, _MOST_VALUES = 2**20, 2**26  # in the square
_PASSES_OF_AN_EASY_FIT = 60
_PASSES_OVER_THE_SQUARE = 600  # its factorisations included
_FAR, _STEPS_FROM_AFAR = 1e-2, 10  # a gap, and the steps that are left from there


def newton_cg_with_leap(
    problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping
) -> Iterator[Iterate]:
    """Newton-CG, which leaps to the square problem's answer once that looks cheaper than going on.

    It takes tens of passes where wide columns are unrelated, and a thousand where they are alike.
    """
    if _can_leap(objective, stopping):
        price = _passes_for_a_leap(problem, objective)
        if price > _PASSES_OF_AN_EASY_FIT:
            reached = yield from _while_cheaper_than(price, objective, point, stopping)
            if reached is None:
                return
            point = reached
        # Rounding the logits to float32 could keep the answer from ever being confirmed.
        objective = objective.in_float64()
        point = yield from _leap(problem, objective, point, stopping)
    yield from newton_cg(objective, point, stopping)


def newton_with_leap(
    problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping
) -> Iterator[Iterate]:
    """Where wide data needs its Hessian, one at the answer will do."""
    if objective.costs.hessian_work > TRIVIAL_WORK and _can_leap(objective, stopping):
        point = yield from _leap(problem, objective, point, stopping)
    yield from thrifty_newton(objective, point, stopping)


def _can_leap(objective: GlmObjective, stopping: Stopping) -> bool:
    X = objective.rows.like
    (n, d), room = X.shape, min(max(X.stored / 2, _FEW_VALUES), _MOST_VALUES)
    if not (objective.rows.resident and d > 2 * n and n * n <= room):
        return False
    has_ridge = objective.penalty.shrinks_every_slope() and bool(objective.scaling.in_use.any())
    return has_ridge and stopping.target_loss is None


def _passes_for_a_leap(problem: Problem, objective: GlmObjective) -> float:
    X, k = objective.rows.like, objective.family.outputs
    (n, d), values_per_pass = X.shape, objective.costs.pass_work / (2 * k)  # as if they were dense
    solving = _PASSES_OVER_THE_SQUARE * n * n / values_per_pass
    if problem.row_space.serves(_stretch(objective)[0]):  # on a path, the start is near too
        return solving / 2
    # A pass waits on memory. Measured, each value read takes as long as so many multiply-adds.
    work_per_value = X.dtype.itemsize * (k + 2) / 2
    return solving + n * n * d / 2 / (work_per_value * values_per_pass)


def _while_cheaper_than(
    price: float, objective: GlmObjective, point: Point, stopping: Stopping
) -> Generator[Iterate, None, Point | None]:
    """Newton-CG. Returns the point at which it became too dear, or None if it stalled first."""
    first = before = objective.passes
    for iterate in newton_cg(objective, point, stopping):
        assert iterate.step is not None
        expected = objective.passes - first
        if relative_gap(objective, iterate.point, iterate.step) > _FAR:
            expected += _STEPS_FROM_AFAR * (objective.passes - before)
        if expected >= price and iterate.step.decrease > stopping.goal(objective, iterate.point):
            return iterate.point
        before = objective.passes
        yield iterate
    return None


def _leap(
    problem: Problem, objective: GlmObjective, point: Point, stopping: Stopping
) -> Generator[Iterate, None, Point]:
    """Returns the point to go on from."""
    landed = objective.evaluate(_solve_square(problem, objective, point.theta, stopping))
    step = Step(landed.theta - point.theta, point.value - landed.value)
    if relative_gap(objective, point, step) > stopping.tolerance:  # a lesser one proves nothing
        yield Iterate(point, step)
    return landed if step.decrease >= -objective.rounding(point) else point


def _solve_square(
    problem: Problem, objective: GlmObjective, theta: Tensor, stopping: Stopping
) -> Tensor:
    stretch, strength = _stretch(objective)
    objective.count_pass(1 if problem.row_space.serves(stretch) else 2)
    space = problem.row_space.get(objective.sums, stretch)
    square = _with_columns(problem, space.values)
    within = square.objective(square.penalty(strength, standardize=False))
    u = space.reduce(objective.sums, theta)
    start = within.evaluate(square.scaling.to_theta(u, theta[:, -1]))
    method = thrifty_newton if hessian_is_cheap(within) else newton_cg
    stopping = Stopping(stopping.tolerance / 10, settle=stopping.settle)
    found = minimise(within, method(within, start, stopping), stopping)
    u, intercept = square.scaling.to_coefficients(found.theta)
    return torch.cat([space.expand(objective.sums, u), intercept[:, None]], 1)


def _stretch(objective: GlmObjective) -> tuple[Tensor, float]:
    """Factors for the columns, at most one, that give them all the same ridge; and that ridge."""
    stretch = objective.scaling.in_use / objective.penalty.l2[:-1].sqrt()
    most = largest(stretch)
    return stretch / most, most**-2


def _with_columns(problem: Problem, values: Tensor) -> Problem:
    is_small = choose_backend("auto", values.device, values.numel()) == "torch"
    X = DenseMatrix(values, "torch" if is_small else problem.rows.like.backend)
    moments = ColumnMoments(problem.rows.map_matrix(lambda _: X))
    rows, columns = measure_columns(moments, problem.totals.weight)
    scaling = scaling_for(columns, rows.count, problem.scaling.has_intercept)
    return replace(problem, rows=rows, columns=columns, scaling=scaling, copies=None)
