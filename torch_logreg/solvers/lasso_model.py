"""Proximal Newton's step, by whichever of three ways is cheapest."""

from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.objective import Costs, Objective, Point, WorkingSet
from torch_logreg.solvers.iterate import Step, Stopping, relative_gap
from torch_logreg.solvers.lasso_steps import DAMPING, step_from_hessian, step_from_products
from torch_logreg.solvers.sampled import sampled_hessian, sampling_pays

_LARGEST_HESSIAN = 4000
_CHEAP_HESSIAN = 1e7
_MOST_PASSES = 250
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


@dataclass
class Experience:
    """What one working set passes on to the next, also along a path."""

    iterating_is_quick: bool = True
    hessian: KeptHessian | None = None


def pulls(objective: Objective, point: Point) -> Tensor:
    """Each gradient over its L1 strength. Above one, a coefficient leaves zero; inf if it has."""
    assert objective.penalty.l1 is not None
    pull = point.gradient.abs().div_(objective.penalty.l1).nan_to_num_(0.0)
    pull[:, -1] = inf
    return pull.masked_fill_(point.theta.bool(), inf)


def strongest(pull: Tensor) -> Tensor:
    """The places, ascending, of those in use and of those closest to entering."""
    near = (pull > _NEARLY_IN).nonzero()[:, 0]
    most = 2 * int(pull[near].isinf().sum()) + _LEAST_NEWCOMERS
    return near if len(near) <= most else near[pull[near].topk(most).indices.sort().values]


def favours_hessians(costs: Costs) -> bool:
    """With many rows and few columns, a Hessian costs less than the sweeps that it spares."""
    return costs.pass_work >= _COMPILE_FROM and costs.hessian_work <= 64 * costs.pass_work


class LassoModel:
    """Minimises the quadratic model plus L1, at one point after another.

    Iterating on the rows is tried first, for as long as a Hessian would take.
    """

    def __init__(self, within: WorkingSet, stopping: Stopping, experience: Experience) -> None:
        self.within, self.objective = within, within.objective
        self.stopping, self.experience = stopping, experience
        self.gaps = [inf, inf]  # the last two that a Hessian gave
        self.just_renewed = False

    def step(self, point: Point) -> Step:
        objective, experience, costs = self.objective, self.experience, self.objective.costs
        among = self._coefficients_in_play(point)
        work = costs.hessian_work * (int(among.sum()) / among.numel()) ** 2
        affordable = among.sum() <= _LARGEST_HESSIAN and work <= 2000 * costs.pass_work + 1e9
        if affordable and (favours_hessians(costs) or not experience.iterating_is_quick):
            return self._from_hessian(point, among)

        goal, passes = self.stopping.goal(objective, point), _MOST_PASSES
        if affordable:
            passes = min(int(20 + (work / 8 + 2e7) / costs.pass_work), passes)
        if found := self.within.descend(point, goal, passes):
            step = Step(found[0] - point.theta, found[1], exact=found[1] < inf)
        elif affordable and work <= 30 * costs.pass_work + 1e9:
            return self._from_hessian(point, among)
        else:
            step = step_from_products(objective, point, goal, passes)
        # Columns that are too alike stay so, and a path only adds to them.
        experience.iterating_is_quick &= step.decrease < inf
        return step

    def _coefficients_in_play(self, point: Point) -> Tensor:
        among = torch.ones_like(point.theta, dtype=torch.bool)
        if len(among) > 1 and self.objective.costs.hessian_work >= _CHEAP_HESSIAN:
            among.zero_().view(-1)[strongest(pulls(self.objective, point).ravel())] = True
        return among

    def _from_hessian(self, point: Point, among: Tensor) -> Step:
        objective, pulling = self.objective, pulls(self.objective, point) > 1
        slow, kept = self.gaps[1] > 0.05 * self.gaps[0], self._kept_hessian(point, pulling)
        # A rough one is blamed when it is slow though new, and this close to the minimum.
        exact = slow and self.just_renewed and self.gaps[1] < 1e-4
        exact |= objective.costs.hessian_work < _CHEAP_HESSIAN
        self.just_renewed = kept is None or slow or exact
        if kept is None or self.just_renewed:
            kept = self._new_hessian(point.theta, among, exact)
        self.experience.hessian = kept

        goal, penalty = self.stopping.goal(objective, point), objective.penalty
        compiled = self.within.whole.costs.pass_work >= _COMPILE_FROM
        step = step_from_hessian(point, kept.matrix, kept.among, penalty, goal, exact, compiled)
        if (pulling & ~kept.among).any():
            return replace(step, decrease=inf)
        self.gaps = [self.gaps[1], relative_gap(objective, point, step)]
        return step

    def _new_hessian(self, theta: Tensor, among: Tensor, exact: bool) -> KeptHessian:
        objective, matrix = self.objective, None
        if not exact and sampling_pays(objective, theta):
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
        kept, objective, l2 = self.experience.hessian, self.objective, self.objective.penalty.l2
        if kept is None or not kept.columns.equal(self.within.columns):
            return None
        drift = ((point.theta - kept.theta) * objective.reach).abs().max()
        if (drift > _MOST_DRIFT and not objective.is_quadratic) or (pulling & ~kept.among).any():
            return None
        kept.matrix.diagonal().add_((l2 - kept.l2).expand_as(kept.among)[kept.among].cpu())
        return replace(kept, l2=l2)
