"""L1 and elastic net: Newton steps on a working set of columns, checked against all of them."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, Stopping, relative_gap
from torch_logreg.solvers.lasso_model import (
    Experience,
    LassoModel,
    favours_hessians,
    pulls,
    strongest,
)
from torch_logreg.solvers.line_search import line_search

_MOST_INNER_STEPS = 20
_LARGE_PASS = 1e8


def proximal_newton(
    objective: Objective,
    point: Point,
    stopping: Stopping,
    experience: Experience,
    guess: Tensor | None = None,
) -> Iterator[Iterate]:
    """`guess` is where a path of fits is heading."""
    size, was_stuck, pull = 0.0, False, pulls(objective, point).amax(0)
    while True:
        within = objective.working_set(_columns_to_work_on(objective, pull))
        inner, columns = within.objective, within.columns
        model, at, start = LassoModel(within, stopping, experience), None, point.theta[:, columns]
        if guess is not None:
            at, guess = inner.evaluate(guess[:, columns]), None
        if at is None or not at.value < point.value:  # afresh, for the true gradient
            at = inner.evaluate(start)
        step, holds_all = model.step(at), _holds_all_that_pull(pull, columns)
        knows_gap = holds_all and at.theta is start
        while True:
            direction = torch.zeros_like(point.theta).index_copy_(1, columns, step.direction)
            decrease = step.decrease if knows_gap else inf
            yield Iterate(point, Step(direction, decrease, step.exact), size)

            for _ in range(1 if inner is objective else _MOST_INNER_STEPS):
                if (found := line_search(inner, at, step.direction)) is None:
                    break
                at, size = found
                step = model.step(at)
                gap = relative_gap(inner, at, step)
                if gap <= stopping.tolerance and stopping.at_rest(inner, at, step):
                    break
                if not holds_all and gap < 1e-3:
                    break
            if at.theta.equal(start):
                if was_stuck or (knows_gap and step.decrease < inf):
                    return
                # The set may have been chosen by mere bounds, or the step left unfinished.
                point, was_stuck = objective.evaluate(point.theta), True
                pull = pulls(objective, point).amax(0)
                break
            point, start, was_stuck = within.widen(at), at.theta, False
            pull = pulls(objective, point).amax(0)
            knows_gap = holds_all = _holds_all_that_pull(pull, columns)
            if not holds_all:
                break


def _columns_to_work_on(objective: Objective, pull: Tensor) -> Tensor:
    columns, costs = strongest(pull), objective.costs
    is_large, is_tall = costs.pass_work > _LARGE_PASS, favours_hessians(costs)
    # A copy of most of the columns saves little time and could double the memory. Where there are
    # few columns in all, working on the same ones also lets one Hessian serve many steps.
    if (is_large and is_tall) or ((is_large or is_tall) and 4 * len(columns) > len(pull)):
        return torch.arange(len(pull), device=pull.device)
    return columns


def _holds_all_that_pull(pull: Tensor, columns: Tensor) -> bool:
    return bool(pull.index_fill(0, columns, 0.0).max() <= 1)
