"""Proximal Newton's step, by whichever of three ways is cheapest."""

from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.objective import Costs, Objective, Point, WorkingSet
from torch_logreg.solvers.iterate import Step, Stopping, relative_gap
from torch_logreg.solvers.lasso_steps import step_from_hessian, step_from_products

_LARGEST_HESSIAN = 2500
_CHEAP_HESSIAN = 1e7
_MOST_SWEEPS = 200
# From this much work in a pass, a problem is worth compiling for.
_COMPILE_FROM = 4e6
# A Hessian is out of date once one coefficient can have moved a logit by this much.
_MOST_DRIFT = 0.5

NEARLY_IN = 0.92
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

    descent_is_quick: bool = True
    hessian: KeptHessian | None = None


def pulls(objective: Objective, point: Point) -> Tensor:
    """Each gradient over its L1 strength. Above one, a coefficient leaves zero; inf if it has."""
    assert objective.penalty.l1 is not None
    pull = point.gradient.abs().div_(objective.penalty.l1).nan_to_num_(0.0)
    pull[:, -1] = inf
    return pull.masked_fill_(point.theta.bool(), inf)


def strongest(pull: Tensor) -> Tensor:
    """The places, ascending, of those in use and of those closest to entering."""
    near = (pull > NEARLY_IN).nonzero()[:, 0]
    most = 2 * int(pull[near].isinf().sum()) + _LEAST_NEWCOMERS
    return near if len(near) <= most else near[pull[near].topk(most).indices.sort().values]


def favours_hessians(costs: Costs) -> bool:
    """With many rows and few columns, a Hessian costs less than the sweeps that it spares."""
    return costs.pass_work >= _COMPILE_FROM and costs.hessian_work <= 64 * costs.pass_work


class LassoModel:
    """Minimises the quadratic model plus L1, at one point after another."""

    def __init__(self, within: WorkingSet, stopping: Stopping, experience: Experience) -> None:
        self.within, self.objective = within, within.objective
        self.compiled = within.whole.costs.pass_work >= _COMPILE_FROM
        self.stopping, self.experience = stopping, experience
        self.gaps = [inf, inf]  # the last two that a Hessian gave
        self.just_renewed = False

    def step(self, point: Point) -> Step:
        goal = self.stopping.goal(self.objective, point)
        return (
            self._by_columns(point, goal)
            or self._by_hessian(point)
            or step_from_products(self.objective, point, goal)
        )

    def _by_columns(self, point: Point, goal: float) -> Step | None:
        costs, sweeps = self.objective.costs, _MOST_SWEEPS
        if self._affords_hessian(point.theta.numel(), point):
            if favours_hessians(costs) or not self.experience.descent_is_quick:
                return None
            sweeps = min(int(20 + (costs.hessian_work / 8 + 2e7) / costs.pass_work), sweeps)
        if (found := self.within.descend(point, goal, sweeps)) is None:
            return None
        # Columns that are too alike stay so, and a path only adds to them.
        self.experience.descent_is_quick &= found[1] < inf
        return Step(found[0] - point.theta, found[1], exact=found[1] < inf)

    def _by_hessian(self, point: Point) -> Step | None:
        objective, theta, pull = self.objective, point.theta, pulls(self.objective, point)
        slow, kept = self.gaps[1] > 0.02 * self.gaps[0], self._kept_hessian(point, pull)
        # Float32 is blamed when even a new Hessian is slow this close to the minimum.
        rounded = slow and self.just_renewed and self.gaps[1] < 1e-4
        exact = rounded or objective.costs.hessian_work < _CHEAP_HESSIAN
        self.just_renewed = kept is None or slow or exact
        if kept is None or self.just_renewed:
            among = torch.ones_like(theta, dtype=torch.bool)
            if len(theta) > 1 and objective.costs.hessian_work >= _CHEAP_HESSIAN:
                among.zero_().view(-1)[strongest(pull.ravel())] = True
            if not self._affords_hessian(int(among.sum()), point):
                return None
            matrix = objective.partial_hessian(theta, among, rough=not exact).cpu()
            kept = KeptHessian(matrix, self.within.columns, among, theta, objective.penalty.l2)
        self.experience.hessian = kept

        penalty = objective.penalty
        step = step_from_hessian(point, kept.matrix, kept.among, penalty, self.compiled, exact)
        if (pull[~kept.among] > 1).any():
            return replace(step, decrease=inf)
        self.gaps = [self.gaps[1], relative_gap(objective, point, step)]
        return step

    def _kept_hessian(self, point: Point, pull: Tensor) -> KeptHessian | None:
        """The last one, with the present ridge, if it will still do."""
        kept, objective, l2 = self.experience.hessian, self.objective, self.objective.penalty.l2
        if kept is None or not kept.columns.equal(self.within.columns):
            return None
        drift = (
            0
            if objective.is_quadratic
            else ((point.theta - kept.theta) * objective.reach).abs().max()
        )
        if drift > _MOST_DRIFT or (pull[~kept.among] > 1).any():
            return None
        kept.matrix.diagonal().add_((l2 - kept.l2).expand_as(kept.among)[kept.among].cpu())
        self.experience.hessian = replace(kept, l2=l2)
        return self.experience.hessian

    def _affords_hessian(self, size: int, point: Point) -> bool:
        costs = self.objective.costs
        work = costs.hessian_work * (size / point.theta.numel()) ** 2
        return size <= _LARGEST_HESSIAN and work <= 1000 * costs.pass_work + 1e9
