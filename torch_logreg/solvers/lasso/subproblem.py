"""Proximal Newton's subproblem under L1, solved in whichever way is cheapest at each step."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import torch
from torch import Tensor

from torch_logreg.core.linalg import dot, largest
from torch_logreg.objective.costs import HESSIAN_SPEED, Costs
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Step, gap_scale, overshoot_damping, relative_gap
from torch_logreg.solvers.lasso.column_copies import ColumnCopies
from torch_logreg.solvers.lasso.inner import InnerTolerance, lasso_of
from torch_logreg.solvers.lasso.steps import (
    DAMPING,
    despite_damping,
    step_from_hessian,
    step_from_products,
)
from torch_logreg.solvers.lasso.working_set import WorkingSet, working_set
from torch_logreg.solvers.stopping import DEFAULT_TOLERANCE, Tolerance

_LARGEST_HESSIAN = 4000
_LARGEST_PASSED_ON = 256  # each class of a one-vs-rest path holds one
# Work is in multiply-adds.
_CHEAP_HESSIAN = 1e7
_MODEST_HESSIAN = 1e9
_WORK_OF_A_STEP = 2e7  # what its calls to torch cost
_MIN_PASSES, _MAX_PASSES = 20, 250
_MAX_PASSES_ON_A_GUESS = 50
_FLOAT32_GAP = 6e-13  # about the least that float32 columns can reach
# From this much work in a pass, a problem is worth compiling for.
_COMPILE_FROM = 4e6
# A Hessian is out of date once one coefficient can have moved a logit by this much.
_MAX_MOVE = 0.5
_NEARLY_IN = 0.92
_MIN_VIOLATORS = 20


LassoStep = Literal["hessian", "iterative"]


@dataclass(frozen=True)
class KeptHessian:
    matrix: Tensor
    columns: Tensor  # of the working set
    among: Tensor  # which of its coefficients the matrix is for
    theta: Tensor
    l2: Tensor

    def with_at_least(self, curvature: Tensor) -> Tensor:
        """The matrix, with its diagonal raised to a value for each column."""
        least, own = curvature.expand_as(self.among)[self.among].cpu(), self.matrix.diagonal()
        if (least <= own).all():
            return self.matrix
        return self.matrix.diagonal_scatter(own.maximum(least))


@dataclass
class WarmState:
    """What one working set passes on to the next, also along a path."""

    copies: ColumnCopies | None = None
    iterating_is_quick: bool = True
    hessian: KeptHessian | None = None


def kkt_ratios(objective: Objective, point: Point) -> Tensor:
    """Each gradient over its L1 strength. Above one, a coefficient leaves zero; inf if it has."""
    ratios = point.gradient.abs().div_(lasso_of(objective).l1).nan_to_num_(0.0)
    ratios[:, -1].fill_(inf)
    return ratios.masked_fill_(point.theta.bool(), inf)


def strongest(ratios: Tensor) -> Tensor:
    """The places, ascending, of those in use and of those closest to entering."""
    near = (ratios > _NEARLY_IN).nonzero()[:, 0]
    most = 2 * int(ratios[near].isinf().sum()) + _MIN_VIOLATORS
    return near if len(near) <= most else near[ratios[near].topk(most).indices.sort().values]


def favours_hessians(costs: Costs) -> bool:
    """With many rows and few columns, a Hessian costs less than the sweeps that it spares."""
    is_cheap = costs.passes_per_hessian <= 8
    return is_cheap and costs.pass_work >= _COMPILE_FROM


class Subproblem:
    """Minimises the quadratic model plus L1, at one point after another.

    Iterating on the rows is tried first, for as long as a Hessian would take.
    """

    def __init__(
        self, within: WorkingSet, tolerance: Tolerance, warm: WarmState, way: LassoStep | None
    ) -> None:
        self.way = way
        self.within, self.objective = within, within.objective
        self.tolerance, self.warm = tolerance, warm
        self.gaps = [inf] * 4  # the last few that a Hessian gave
        # The last few decreases that iterating found. Beside an outlier they hardly fall.
        self.depths = [inf] * 10
        self.hessian, self.just_renewed, self.was_stuck = warm.hessian, False, False
        # A few columns of wide sparse data seldom share rows, so sweeps over them settle quickly.
        whole = within.whole.costs
        judged = whole if whole.has_sparse_hessian else self.objective.costs
        self.favours_hessians = way == "hessian" if way else favours_hessians(judged)

    def step(self, point: Point) -> Step:
        objective, warm, costs = self.objective, self.warm, self.objective.costs
        among = self._coefficients_in_play(point)
        count = int(among.count_nonzero())
        work = costs.hessian_work * (count / among.numel()) ** 2
        in_passes = work / HESSIAN_SPEED / costs.pass_work
        is_modest = work <= _MODEST_HESSIAN + 4 * HESSIAN_SPEED * costs.pass_work
        affordable = count <= _LARGEST_HESSIAN and (is_modest or in_passes <= _MAX_PASSES)
        affordable &= self.way != "iterative"
        iterating_is_slow = costs.kept_rows or not warm.iterating_is_quick
        if affordable and (iterating_is_slow or self.favours_hessians):
            return self._from_hessian(point, among)

        passes = _MAX_PASSES
        if affordable:
            passes = min(int(_MIN_PASSES + in_passes + _WORK_OF_A_STEP / costs.pass_work), passes)
        max_hidden = max(self.tolerance.gap / 10, 1e-11) * gap_scale(objective, point)
        inner = InnerTolerance(self.tolerance.goal(objective, point), max_hidden, passes)
        if found := self.within.descend(point, among, inner):
            is_thorough = len(among) == 1 and found[1] < inf  # over classes, it stops sooner
            step = Step(found[0] - point.theta, found[1], exact=is_thorough)
        elif affordable and is_modest:
            return self._from_hessian(point, among)
        else:
            step = step_from_products(objective, point, inner)
        # Columns that are too alike stay so, and a path only adds to them.
        warm.iterating_is_quick &= step.decrease < self.depths[0] / 2
        self.depths = [*self.depths[1:], step.decrease]
        if found and count < among.numel() and (kkt_ratios(objective, point)[~among] > 1).any():
            return replace(step, decrease=inf)
        return step

    def refine(self, guess: Tensor, before: Point) -> Tensor:
        """Nearer to the minimum, so that one step is usually enough to confirm it."""
        objective = self.objective
        if not self.warm.iterating_is_quick or self.favours_hessians:
            return guess
        goal = max(
            self.tolerance.goal(objective, before), _FLOAT32_GAP * gap_scale(objective, before)
        )
        return self.within.refine(guess, goal, _MAX_PASSES_ON_A_GUESS)

    @property
    def _hessian_is_trivial(self) -> bool:
        """So that it is not worth thinning, keeping or taking in low precision."""
        return self.way != "hessian" and self.objective.costs.hessian_work < _CHEAP_HESSIAN

    def _coefficients_in_play(self, point: Point) -> Tensor:
        among = torch.ones_like(point.theta, dtype=torch.bool)
        if len(among) > 1 and not self._hessian_is_trivial:
            among.zero_().view(-1)[strongest(kkt_ratios(self.objective, point).ravel())] = True
        return among

    def _from_hessian(self, point: Point, among: Tensor) -> Step:
        objective, goal = self.objective, self.tolerance.goal(self.objective, point)
        penalty = lasso_of(objective)
        compiled = self.way == "hessian" or self.within.whole.costs.pass_work >= _COMPILE_FROM
        if self._hessian_is_trivial:
            matrix = Hessian(objective, point.theta).part(among).cpu()
            return step_from_hessian(point, matrix, among, penalty, goal, True, compiled)

        gap, violators = self.gaps[-1], kkt_ratios(objective, point) > 1
        slow = gap > 0.05 * self.gaps[-2]
        # Low precision is blamed when a new one is slow: near the minimum, or time after time.
        self.was_stuck |= self.just_renewed and 0.5 * self.gaps[0] < gap < inf
        exact = self.was_stuck or (slow and self.just_renewed and gap < 1e-4)
        kept = None if slow or exact else self._kept_hessian(point, violators)
        self.just_renewed = kept is None
        if kept is None:
            kept = self._new_hessian(point.theta, among, exact)
        self.hessian = kept
        self.warm.hessian = kept if len(kept.matrix) <= _LARGEST_PASSED_ON else None

        matrix = kept.with_at_least(overshoot_damping(objective, point))
        step = step_from_hessian(point, matrix, kept.among, penalty, goal, exact, compiled)
        if (violators & ~kept.among).any():
            return replace(step, decrease=inf)
        if not exact:
            diagonal = torch.zeros_like(point.theta)
            diagonal[kept.among] = kept.matrix.diagonal().to(diagonal.device)
            step = despite_damping(step, point, diagonal)
        self.gaps = [*self.gaps[1:], relative_gap(objective, point, step)]
        return step

    def _new_hessian(self, theta: Tensor, among: Tensor, exact: bool) -> KeptHessian:
        objective = self.objective
        matrix = Hessian(objective, theta).part(among, low_precision=not exact)
        if not exact:
            matrix.diagonal().mul_(1 + DAMPING)
        return KeptHessian(matrix.cpu(), self.within.columns, among, theta, objective.penalty.l2)

    def _kept_hessian(self, point: Point, violators: Tensor) -> KeptHessian | None:
        """The last one, with the present ridge, if it will still do."""
        kept, objective, l2 = self.hessian, self.objective, self.objective.penalty.l2
        if kept is None or not kept.columns.equal(self.within.columns):
            return None
        moved = largest((point.theta - kept.theta) * objective.reach)
        if (moved > _MAX_MOVE and not objective.family.is_quadratic) or (
            violators & ~kept.among
        ).any():
            return None
        kept.matrix.diagonal().add_((l2 - kept.l2).expand_as(kept.among)[kept.among].cpu())
        return replace(kept, l2=l2)


def measuring_lasso_step(objective: Objective, point: Point, tolerance: Tolerance) -> Step:
    columns = torch.arange(len(objective.reach), device=point.theta.device)
    everything, warm = working_set(objective, columns, None), WarmState(iterating_is_quick=False)
    step = Subproblem(everything, tolerance, warm, None).step(point)
    if step.decrease < inf:
        return step
    # A step that is only part of the way still shows roughly how far off a distant minimum is.
    shrinkage = -objective.penalty.nonsmooth_change(point.theta, point.theta + step.direction)
    decrease = (shrinkage - dot(point.gradient, step.direction)) / 2
    is_distant = decrease > max(tolerance.gap, DEFAULT_TOLERANCE) * gap_scale(objective, point)
    return replace(step, decrease=decrease) if is_distant else step
