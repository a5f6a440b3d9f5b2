"""L1 and elastic net: Newton steps on a working set of columns, checked against all of them."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, Stopping, relative_gap
from torch_logreg.solvers.lasso_model import step_from_hessian, step_from_products
from torch_logreg.solvers.line_search import line_search

_LEAST_NEW_COLUMNS = 20
_MOST_INNER_STEPS = 20
_LARGEST_HESSIAN = 1500
_CHEAP_HESSIAN = 1e7
# From this much work in a pass, a problem is worth compiling for.
_COMPILE_FROM = 4e6
# A copy of most of the columns saves little time, and would double the memory.
_ALWAYS_COPY_BELOW = 1e8


def proximal_newton(
    objective: Objective, point: Point, stopping: Stopping, guess: Tensor | None = None
) -> Iterator[Iterate]:
    """`guess` is where a path of fits is heading."""
    size, compiled = 0.0, objective.costs.pass_work >= _COMPILE_FROM
    while True:
        columns = _working_set(objective, point)
        whole = len(columns) == len(objective.reach)
        inner = objective if whole else objective.restrict(columns)
        model, at = LassoModel(inner, stopping, compiled), None
        if guess is not None:
            at, guess = inner.evaluate(guess[:, columns]), None
        if at is None or not at.value < point.value:  # afresh, since the gradient may be rough
            at = inner.evaluate(point.theta[:, columns])
        step, is_whole_set = model.step(at), _holds_all_that_pull(objective, point, columns)
        complete = is_whole_set and at.theta.equal(point.theta[:, columns])
        while True:
            # With a column outside still wanting in, the gap is not known.
            direction = _widen(step.direction, columns, point.theta)
            yield Iterate(
                point, Step(direction, step.decrease if complete else inf, step.exact), size
            )

            for _ in range(1 if whole else _MOST_INNER_STEPS):
                if (found := line_search(inner, at, step.direction)) is None:
                    break
                at, size = found
                step = model.step(at)
                gap = relative_gap(inner, at, step)
                if gap <= stopping.tolerance and stopping.at_rest(inner, at, step):
                    break
                if not is_whole_set and gap < 1e-3:
                    break
            if at.theta.equal(point.theta[:, columns]):
                return
            point = at if whole else objective.widen(inner, at, columns)
            complete = is_whole_set = _holds_all_that_pull(objective, point, columns)
            if not complete:
                break


class LassoModel:
    """Proximal Newton steps. A costly Hessian is kept for as long as it gives fast progress."""

    def __init__(self, objective: Objective, stopping: Stopping, compiled: bool) -> None:
        self.objective, self.stopping, self.compiled = objective, stopping, compiled
        self.hessian: Tensor | None = None
        self.gaps = [inf, inf]  # the last two
        self.by_columns = compiled

    def step(self, point: Point) -> Step:
        objective, theta, costs = self.objective, point.theta, self.objective.costs
        goal = self.stopping.goal(objective, point)
        if self.by_columns:
            if found := objective.descend_by_columns(point, goal):
                return Step(found[0] - theta, found[1])
            self.by_columns = False
        if theta.numel() > _LARGEST_HESSIAN or costs.hessian_work > 600 * costs.pass_work + 1e8:
            product, diagonal = objective.hessian_product(theta), objective.hessian_diagonal(theta)
            return step_from_products(point, product, diagonal, objective.penalty, goal)

        slow = self.gaps[1] > 0.1 * self.gaps[0]
        exact = slow or costs.hessian_work < _CHEAP_HESSIAN
        if self.hessian is None or exact or self.gaps[1] > 1e-2:
            self.hessian = objective.hessian(theta, rough=not exact).cpu()
        step = step_from_hessian(point, self.hessian, objective.penalty, self.compiled, exact)
        self.gaps = [inf if slow else self.gaps[1], relative_gap(objective, point, step)]
        return step


def _working_set(objective: Objective, point: Point) -> Tensor:
    """The columns in use, and those closest to entering."""
    pull = _pull(objective, point)
    n_used = int(pull.isinf().sum())
    size = min(int((pull > 0.92).sum()), 2 * n_used + _LEAST_NEW_COLUMNS)
    if 4 * size > len(pull) and objective.costs.pass_work > _ALWAYS_COPY_BELOW:
        size = len(pull)
    return pull.topk(size, sorted=False).indices.sort().values


def _holds_all_that_pull(objective: Objective, point: Point, columns: Tensor) -> bool:
    return not (_pull(objective, point).index_fill_(0, columns, 0.0) > 1).any()


def _pull(objective: Objective, point: Point) -> Tensor:
    """Each column's gradient over its L1 strength. Above one, it leaves zero; inf if it has."""
    l1 = objective.penalty.l1
    assert l1 is not None
    used = (point.theta != 0).any(0) | objective.penalty.unpenalised()
    used[-1] = True
    return (point.gradient.abs().amax(0) / l1).nan_to_num_(0.0).masked_fill_(used, inf)


def _widen(values: Tensor, columns: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).index_copy_(1, columns, values)
