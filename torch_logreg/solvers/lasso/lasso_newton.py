"""L1 and elastic net: proximal Newton on a working set, with the KKT conditions checked on all."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Step, relative_gap
from torch_logreg.solvers.lasso.inner import lasso_of
from torch_logreg.solvers.lasso.subproblem import (
    LassoStep,
    Subproblem,
    WarmState,
    favours_hessians,
    kkt_ratios,
    strongest,
)
from torch_logreg.solvers.lasso.working_set import WorkingSet, working_set
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.stopping import Tolerance

_MAX_INNER_STEPS = 20
_LARGE_PASS = 1e8
# Up to here, choosing columns costs more than working on all of them.
_FEW_COEFFICIENTS, _SLIGHT_WORK = 128, 1e7


def lasso_newton(
    objective: Objective,
    point: Point,
    tolerance: Tolerance,
    warm: WarmState,
    guess: Tensor | None = None,
    way: LassoStep | None = None,
) -> Iterator[Iterate]:
    """`guess` is where a path of fits is heading."""
    size, was_stuck = 0.0, False
    while True:
        within = working_set(objective, _columns_to_work_on(objective, point), warm.copies)
        inner, model = within.objective, Subproblem(within, tolerance, warm, way)
        holds_all = _holds_all_violators(within, point)
        at, start = None, point.theta.index_select(1, within.columns)
        if guess is not None:
            guess = guess.index_select(1, within.columns)
            at, guess = inner.evaluate(model.refine(guess, point) if holds_all else guess), None
        if at is None or not at.value < point.value:  # afresh, for the true gradient
            at = inner.evaluate(start)
        step, knows_gap = model.step(at), holds_all and at.theta is start
        while True:
            decrease = step.decrease if knows_gap else inf
            yield Iterate(point, Step(within.scatter(step.direction), decrease, step.exact), size)

            size = float(at.theta is not start)  # the move to a guess may prove to be enough
            for _ in range(1 if inner is objective else _MAX_INNER_STEPS):
                if at.theta is not start and _is_enough(inner, at, step, tolerance, holds_all):
                    break
                if (found := line_search(inner, at, step.direction)) is None:
                    break
                at, size = found
                step = model.step(at)
            if at.theta.equal(start):
                if was_stuck or (knows_gap and step.decrease < inf):
                    return
                # The set may have been chosen by mere bounds, or the step left unfinished.
                point, was_stuck = objective.evaluate(point.theta), True
                break
            point, start, was_stuck = within.widen(at), at.theta, False
            knows_gap = holds_all = _holds_all_violators(within, point)
            if not holds_all:
                break


def _is_enough(
    inner: Objective, at: Point, step: Step, tolerance: Tolerance, is_last: bool
) -> bool:
    """Whether to stop work on a set of columns. One that will have to grow is left rough."""
    gap = relative_gap(inner, at, step)
    if not is_last and gap < 1e-3:
        return True
    return gap <= tolerance.gap and tolerance.at_rest(inner, at, step)


def _columns_to_work_on(objective: Objective, point: Point) -> Tensor:
    if point.theta.numel() <= _FEW_COEFFICIENTS and objective.costs.hessian_work <= _SLIGHT_WORK:
        return torch.arange(point.theta.shape[1], device=point.theta.device)
    ratios = kkt_ratios(objective, point)
    ratios = ratios[0] if len(ratios) == 1 else ratios.amax(0)
    columns, costs = strongest(ratios), objective.costs
    is_large, is_tall = costs.pass_work > _LARGE_PASS, favours_hessians(costs)
    # A copy of most of the columns saves little time and could double the memory. Where there are
    # few columns in all, working on the same ones also lets one Hessian serve many steps.
    if (is_large and is_tall) or ((is_large or is_tall) and 4 * len(columns) > len(ratios)):
        return torch.arange(len(ratios), device=ratios.device)
    return columns


def _holds_all_violators(within: WorkingSet, point: Point) -> bool:
    excess = point.gradient.abs().sub_(lasso_of(within.whole).l1)
    return excess.index_fill_(1, within.columns, 0.0).max().item() <= 0
