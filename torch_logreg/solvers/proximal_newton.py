"""L1 and elastic net: Newton steps on a working set of columns, checked against all of them."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.core.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, Stopping, relative_gap
from torch_logreg.solvers.lasso_model import step_from_hessian, step_from_products
from torch_logreg.solvers.line_search import line_search

_LEAST_NEW_COLUMNS = 20
_MOST_INNER_STEPS = 20
_LARGEST_HESSIAN = 1500
# From this much work in a pass, a problem is worth compiling for.
_COMPILE_FROM = 4e6
# A copy of most of the columns saves little time, and would double the memory.
_ALWAYS_COPY_BELOW = 1e8


def proximal_newton(objective: Objective, point: Point, stopping: Stopping) -> Iterator[Iterate]:
    size, compiled = 0.0, objective.costs.pass_work >= _COMPILE_FROM
    while True:
        columns, complete = _working_set(objective, point)
        inner = objective if len(columns) == len(objective.reach) else objective.restrict(columns)
        at = Point(point.theta[:, columns], point.value, point.gradient[:, columns])
        step = lasso_step(inner, at, stopping, compiled)
        widened = replace(step, direction=_widen(step.direction, columns, point.theta))
        # With a column still wanting in, the gap is not known.
        yield Iterate(point, widened if complete else replace(widened, decrease=torch.inf), size)

        first = at
        for _ in range(1 if inner is objective else _MOST_INNER_STEPS):
            found = line_search(inner, at, step.direction)
            if found is None:
                break
            at, size = found
            if inner is objective or relative_gap(inner, at, step) < (1e-6 if complete else 1e-2):
                break
            step = lasso_step(inner, at, stopping, compiled)
        if at is first:
            return
        theta = _widen(at.theta, columns, point.theta)
        point = at if inner is objective else objective.evaluate(theta)


def lasso_step(objective: Objective, point: Point, stopping: Stopping, compiled: bool) -> Step:
    theta, costs = point.theta, objective.costs
    if theta.numel() <= _LARGEST_HESSIAN and costs.hessian_work <= 500 * costs.pass_work + 1e8:
        return step_from_hessian(point, objective.hessian(theta), objective.penalty, compiled)
    product, diagonal = objective.hessian_product(theta), objective.hessian_diagonal(theta)
    goal = stopping.goal(objective, point)
    return step_from_products(point, product, diagonal, objective.penalty, goal)


def _working_set(objective: Objective, point: Point) -> tuple[Tensor, bool]:
    """The columns in use and those closest to entering, and whether no other wants to."""
    l1 = objective.penalty.l1
    assert l1 is not None
    used = (point.theta != 0).any(0) | objective.penalty.unpenalised()
    pull = (point.gradient.abs().amax(0) / l1).nan_to_num(0.0).masked_fill(used, torch.inf)
    n_used, wanted = int(used.sum()), int((pull > 1).sum())
    size = min(int((pull > 0.9).sum()), 2 * n_used + _LEAST_NEW_COLUMNS)
    if 4 * size > len(pull) and objective.costs.pass_work > _ALWAYS_COPY_BELOW:
        size = len(pull)
    return pull.topk(size).indices.sort().values, size >= wanted


def _widen(values: Tensor, columns: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).index_copy_(1, columns, values)
