"""Far more columns than rows, under a ridge: solve the square problem in the rows' own span."""

from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.core.linalg import largest
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.scaling import ColumnMoments, measure_columns
from torch_logreg.fitting.problem import Problem, scaling_for
from torch_logreg.kernels.backend import choose_backend
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.penalties.elastic_net import ElasticNet
from torch_logreg.solvers.driver import Driver
from torch_logreg.solvers.iterate import Handover, Iterate, Step, relative_gap
from torch_logreg.solvers.newton import lagged_newton
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.stopping import Tolerance

_PASSES_OF_AN_EASY_FIT = 60
_PASSES_OVER_THE_SQUARE = 600  # its factorisations included
_FAR, _STEPS_FROM_AFAR = 1e-2, 10  # a gap, and the steps that are left from there
_MAX_STEPS = 200


def row_space_newton(
    problem: Problem, objective: Objective, point: Point, tolerance: Tolerance
) -> Handover:
    """The square problem counts as one step. Returns its answer, to be confirmed on X in float64.

    Newton-CG takes tens of passes where wide columns are unrelated, and a thousand where they are
    alike. So where the square is dear, Newton-CG goes first, until it looks like costing more.
    """
    price = _price_in_passes(problem, objective)
    if price > _PASSES_OF_AN_EASY_FIT and not objective.favours_hessian:
        first = before = objective.passes
        for iterate in newton_cg(objective, point, tolerance):
            assert iterate.step is not None
            point, latest, before = iterate.point, objective.passes - before, objective.passes
            is_far = relative_gap(objective, point, iterate.step) > _FAR
            if objective.passes - first + is_far * _STEPS_FROM_AFAR * latest >= price:
                break
            yield iterate

    objective = objective.in_float64()
    landed = objective.evaluate(_solve_square(problem, objective, point.theta, tolerance))
    step = Step(landed.theta - point.theta, point.value - landed.value)
    if relative_gap(objective, point, step) > tolerance.gap:  # a lesser one proves nothing
        yield Iterate(point, step)
    return landed if step.decrease >= -objective.rounding(point) else point


def _price_in_passes(problem: Problem, objective: Objective) -> float:
    X, k = objective.rows.like, objective.family.outputs
    (n, d), values_per_pass = X.shape, objective.costs.pass_work / (2 * k)  # as if they were dense
    solving = _PASSES_OVER_THE_SQUARE * n * n / values_per_pass
    if problem.row_space.serves(_stretch(objective)[0]):  # on a path, the start is near too
        return solving / 2
    # A pass waits on memory. Measured, each value read takes as long as so many multiply-adds.
    work_per_value = X.dtype.itemsize * (k + 2) / 2
    return solving + n * n * d / 2 / (work_per_value * values_per_pass)


def _solve_square(
    problem: Problem, objective: Objective, theta: Tensor, tolerance: Tolerance
) -> Tensor:
    stretch, strength = _stretch(objective)
    objective.count_pass(1 if problem.row_space.serves(stretch) else 2)
    space = problem.row_space.get(objective.sums, stretch)
    square = _with_columns(problem, space.values)
    within = square.objective(ElasticNet().scaled(strength, square.scaling.multiplier))
    u = space.reduce(objective.sums, theta)
    start = within.evaluate(square.scaling.to_theta(u, theta[:, -1]))
    tolerance = replace(tolerance, gap=tolerance.gap / 10)
    method = lagged_newton if within.favours_hessian else newton_cg
    found = Driver(tolerance).run(within, method(within, start, tolerance), _MAX_STEPS)
    u, intercept = square.scaling.to_coefficients(found.theta)
    return torch.cat([space.expand(objective.sums, u), intercept[:, None]], 1)


def _stretch(objective: Objective) -> tuple[Tensor, float]:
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
