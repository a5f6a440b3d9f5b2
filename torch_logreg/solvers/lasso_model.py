"""Proximal Newton's step, by whichever of three ways is cheapest."""

from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.objective import Costs, Effort, Objective, Point, WorkingSet, dot, largest
from torch_logreg.solvers.iterate import (
    DEFAULT_TOLERANCE,
    Step,
    Stopping,
    gap_scale,
    least_curvature,
    relative_gap,
)
from torch_logreg.solvers.lasso_steps import (
    DAMPING,
    despite_damping,
    step_from_hessian,
    step_from_products,
)
from torch_logreg.solvers.sampled import sampled_hessian, sampling_pays

_LARGEST_HESSIAN = 4000
_LARGEST_PASSED_ON = 256  # each class of a one-vs-rest path holds one
# Work is in multiply-adds. Those of a Hessian run about eight times as fast as those of a pass.
_HESSIAN_SPEED = 8
_CHEAP_HESSIAN = 1e7
_MODEST_HESSIAN = 1e9
_WORK_OF_A_STEP = 2e7  # what its calls to torch cost
_LEAST_PASSES, _MOST_PASSES = 20, 250
_MOST_PASSES_ON_A_GUESS = 50
_FLOAT32_GAP = 6e-13  # about the least that float32 columns can reach
# From this much work in a pass, a problem is worth compiling for.
_COMPILE_FROM = 4e6
# A Hessian is out of date once one coefficient can have moved a logit by this much.
_MOST_DRIFT = 0.5
_NEARLY_IN = 0.92
_LEAST_NEWCOMERS = 20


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
class Experience:
    """What one working set passes on to the next, also along a path."""

    iterating_is_quick: bool = True
    hessian: KeptHessian | None = None


def pulls(objective: Objective, point: Point) -> Tensor:
    """Each gradient over its L1 strength. Above one, a coefficient leaves zero; inf if it has."""
    assert objective.penalty.l1 is not None
    pull = point.gradient.abs().div_(objective.penalty.l1).nan_to_num_(0.0)
    pull[:, -1].fill_(inf)
    return pull.masked_fill_(point.theta.bool(), inf)


def strongest(pull: Tensor) -> Tensor:
    """The places, ascending, of those in use and of those closest to entering."""
    near = (pull > _NEARLY_IN).nonzero()[:, 0]
    most = 2 * int(pull[near].isinf().sum()) + _LEAST_NEWCOMERS
    return near if len(near) <= most else near[pull[near].topk(most).indices.sort().values]


def favours_hessians(costs: Costs) -> bool:
    """With many rows and few columns, a Hessian costs less than the sweeps that it spares."""
    is_cheap = costs.hessian_work / _HESSIAN_SPEED <= 8 * costs.pass_work
    return is_cheap and costs.pass_work >= _COMPILE_FROM


class LassoModel:
    """Minimises the quadratic model plus L1, at one point after another.

    Iterating on the rows is tried first, for as long as a Hessian would take.
    """

    def __init__(self, within: WorkingSet, stopping: Stopping, experience: Experience) -> None:
        self.within, self.objective = within, within.objective
        self.stopping, self.experience = stopping, experience
        self.gaps = [inf] * 4  # the last few that a Hessian gave
        # The last few decreases that iterating found. Beside a wild value they hardly fall.
        self.depths = [inf] * 10
        self.hessian, self.just_renewed, self.was_stuck = experience.hessian, False, False
        # A few columns of wide sparse data seldom share rows, so sweeps over them settle quickly.
        whole = within.whole.costs
        judged = whole if whole.has_sparse_hessian else self.objective.costs
        self.favours_hessians = favours_hessians(judged)

    def step(self, point: Point) -> Step:
        objective, experience, costs = self.objective, self.experience, self.objective.costs
        among = self._coefficients_in_play(point)
        count = int(among.count_nonzero())
        work = costs.hessian_work * (count / among.numel()) ** 2
        in_passes = work / _HESSIAN_SPEED / costs.pass_work
        is_modest = work <= _MODEST_HESSIAN + 4 * _HESSIAN_SPEED * costs.pass_work
        affordable = count <= _LARGEST_HESSIAN and (is_modest or in_passes <= _MOST_PASSES)
        iterating_is_slow = costs.kept_rows or not experience.iterating_is_quick
        if affordable and (iterating_is_slow or self.favours_hessians):
            return self._from_hessian(point, among)

        passes = _MOST_PASSES
        if affordable:
            passes = min(int(_LEAST_PASSES + in_passes + _WORK_OF_A_STEP / costs.pass_work), passes)
        most_hidden = max(self.stopping.tolerance / 10, 1e-11) * gap_scale(objective, point)
        effort = Effort(self.stopping.goal(objective, point), most_hidden, passes)
        if found := self.within.descend(point, among, effort):
            is_thorough = len(among) == 1 and found[1] < inf  # over classes, it stops sooner
            step = Step(found[0] - point.theta, found[1], exact=is_thorough)
        elif affordable and is_modest:
            return self._from_hessian(point, among)
        else:
            step = step_from_products(objective, point, effort)
        # Columns that are too alike stay so, and a path only adds to them.
        experience.iterating_is_quick &= step.decrease < self.depths[0] / 2
        self.depths = [*self.depths[1:], step.decrease]
        if found and count < among.numel() and (pulls(objective, point)[~among] > 1).any():
            return replace(step, decrease=inf)
        return step

    def sharpen(self, guess: Tensor, before: Point) -> Tensor:
        """Nearer to the minimum, so that one step is usually enough to confirm it."""
        objective = self.objective
        if not self.experience.iterating_is_quick or self.favours_hessians:
            return guess
        goal = max(
            self.stopping.goal(objective, before), _FLOAT32_GAP * gap_scale(objective, before)
        )
        return self.within.sharpen(guess, goal, _MOST_PASSES_ON_A_GUESS)

    def _coefficients_in_play(self, point: Point) -> Tensor:
        among = torch.ones_like(point.theta, dtype=torch.bool)
        if len(among) > 1 and self.objective.costs.hessian_work >= _CHEAP_HESSIAN:
            among.zero_().view(-1)[strongest(pulls(self.objective, point).ravel())] = True
        return among

    def _from_hessian(self, point: Point, among: Tensor) -> Step:
        objective, goal = self.objective, self.stopping.goal(self.objective, point)
        penalty, compiled = objective.penalty, self.within.whole.costs.pass_work >= _COMPILE_FROM
        if objective.costs.hessian_work < _CHEAP_HESSIAN:  # and so not worth keeping
            matrix = objective.partial_hessian(point.theta, among).cpu()
            return step_from_hessian(point, matrix, among, penalty, goal, True, compiled)

        gap, pulling = self.gaps[-1], pulls(objective, point) > 1
        slow = gap > 0.05 * self.gaps[-2]
        # A rough one is blamed when it is slow though new: near the minimum, or time after time.
        self.was_stuck |= self.just_renewed and 0.5 * self.gaps[0] < gap < inf
        exact = self.was_stuck or (slow and self.just_renewed and gap < 1e-4)
        kept = None if slow or exact else self._kept_hessian(point, pulling)
        self.just_renewed = kept is None
        if kept is None:
            kept = self._new_hessian(point.theta, among, exact)
        self.hessian = kept
        self.experience.hessian = kept if len(kept.matrix) <= _LARGEST_PASSED_ON else None

        matrix = kept.with_at_least(least_curvature(objective, point))
        step = step_from_hessian(point, matrix, kept.among, penalty, goal, exact, compiled)
        if (pulling & ~kept.among).any():
            return replace(step, decrease=inf)
        if not exact:
            diagonal = torch.zeros_like(point.theta)
            diagonal[kept.among] = kept.matrix.diagonal().to(diagonal.device)
            step = despite_damping(step, point, diagonal)
        self.gaps = [*self.gaps[1:], relative_gap(objective, point, step)]
        return step

    def _new_hessian(self, theta: Tensor, among: Tensor, exact: bool) -> KeptHessian:
        objective, matrix = self.objective, None
        # Each rank would round a sample's Hessian in its own way, and they have to keep in step.
        if not (exact or objective.costs.is_sharded) and sampling_pays(objective, theta):
            matrix = sampled_hessian(objective, theta)
        if matrix is None:
            matrix = objective.partial_hessian(theta, among, rough=not exact)
        else:
            among = torch.ones_like(among)
        if not exact:
            matrix.diagonal().mul_(1 + DAMPING)
        return KeptHessian(matrix.cpu(), self.within.columns, among, theta, objective.penalty.l2)

    def _kept_hessian(self, point: Point, pulling: Tensor) -> KeptHessian | None:
        """The last one, with the present ridge, if it will still do."""
        kept, objective, l2 = self.hessian, self.objective, self.objective.penalty.l2
        if kept is None or not kept.columns.equal(self.within.columns):
            return None
        drift = largest((point.theta - kept.theta) * objective.reach)
        if (drift > _MOST_DRIFT and not objective.is_quadratic) or (pulling & ~kept.among).any():
            return None
        kept.matrix.diagonal().add_((l2 - kept.l2).expand_as(kept.among)[kept.among].cpu())
        return replace(kept, l2=l2)


def measuring_lasso_step(objective: Objective, point: Point, stopping: Stopping) -> Step:
    everything = objective.working_set(
        torch.arange(len(objective.reach), device=point.theta.device)
    )
    step = LassoModel(everything, stopping, Experience(iterating_is_quick=False)).step(point)
    if step.decrease < inf:
        return step
    # A step that is only part of the way still shows roughly how far off a distant minimum is.
    lasso = objective.penalty.lasso
    shrinkage = float(lasso(point.theta) - lasso(point.theta + step.direction))
    decrease = (shrinkage - dot(point.gradient, step.direction)) / 2
    is_distant = decrease > max(stopping.tolerance, DEFAULT_TOLERANCE) * gap_scale(objective, point)
    return replace(step, decrease=decrease) if is_distant else step
