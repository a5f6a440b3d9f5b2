"""The group lasso (Yuan and Lin, 2006), which keeps or drops each group of slopes as a whole."""

import math
from dataclasses import dataclass, replace
from math import inf
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.penalties.base import Face, ScaledPenalty
from torch_logreg.penalties.elastic_net import ElasticNet


@dataclass(frozen=True, kw_only=True)
class GroupLasso(ElasticNet):
    """The elastic net, with `sqrt(size) * |w[group]|_2` in the place of `|w|_1`.

    A group holds its columns' slopes for every class, and its size is the number of those columns.
    """

    group_of: Tensor  # each column's group, counted from 0

    def value(self, w: Tensor) -> Tensor:
        return w.new_tensor(self.scaled(1.0, torch.ones_like(w[0]))(pad(w, (0, 1))))

    def prox(self, w: Tensor, step: Tensor) -> Tensor:
        own, step = self.scaled(1.0, torch.ones_like(step)), pad(step, (0, 1))
        return (own.prox(pad(w, (0, 1)), step) / (1 + step * own.l2))[:, :-1]

    def groups(self, width: int) -> Tensor:
        return self.group_of

    def describe(self) -> str:
        return "group " + super().describe()

    def largest_alpha(self, gradient: Tensor) -> float:
        own = self.scaled(1.0, torch.ones_like(gradient[0]))
        ratios = own.norms(pad(gradient, (0, 1))) / own.strength
        return float(ratios.nan_to_num(0.0, 0.0).max()) if self.l1_ratio >= 0.01 else inf

    def scaled(self, alpha: float, units: Tensor) -> "ScaledGroups":
        group_of = self.group_of.to(units.device)
        sizes = torch.bincount(group_of)[group_of].to(units)
        strength = alpha * self.l1_ratio * self._factors(units) * sizes.sqrt() * (units > 0)
        l2, group_of = super().scaled(alpha, units).l2, pad(group_of + 1, (0, 1))
        return ScaledGroups(l2, pad(strength, (0, 1)), pad(units, (0, 1)), group_of)


@dataclass(frozen=True)
class ScaledGroups(ScaledPenalty):
    """Each field has an entry for each column of theta."""

    strength: Tensor  # the same throughout a group, or zero for a column that is left out
    units: Tensor
    group_of: Tensor
    is_smooth = False

    def norms(self, theta: Tensor) -> Tensor:
        """For each column, that of its group."""
        return self._summed((theta * self.units).square().sum(0)).sqrt()

    def nonsmooth(self, theta: Tensor) -> float:
        return self.nonsmooth_change(torch.zeros_like(theta), theta)

    def nonsmooth_change(self, before: Tensor, after: Tensor) -> float:
        # A difference of squares over a sum keeps the digits that a difference of norms would lose.
        squares = ((after - before) * (after + before)).sum(0) * self.units**2
        return float((self.strength * squares / (self.norms(before) + self.norms(after))).nansum())

    def prox(self, theta: Tensor, step: Tensor) -> Tensor:
        share = (step * self.units**2 * self.strength / self.norms(theta)).nan_to_num_(0.0)
        return theta * (1 - share).clamp_min_(0) + 0.0

    def usable_step(self, step: Tensor) -> Tensor:
        own = torch.where(self.strength > 0, step * self.units**2, inf)
        return torch.where(self.strength > 0, -self.in_whole_groups(-own) / self.units**2, step)

    def kkt_violation(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """The least subgradient. At zero, a group takes up any slope up to its strength."""
        free, pull, _ = self._face(theta, with_hessian=False)
        length = self.norms(torch.where(self.units > 0, gradient / self.units**2, 0.0))
        left = (1 - self.strength / length).nan_to_num(0.0).clamp_min(0)
        return torch.where(free, gradient + pull, gradient * left)

    def face(self, theta: Tensor) -> Face:
        return self._face(theta, with_hessian=True)

    def onto_face(self, before: Tensor, after: Tensor) -> Tensor:
        keeps_on = self._summed((before * after).sum(0) * self.units**2) > 0
        return after * (keeps_on | (self.strength == 0))

    def in_whole_groups(self, values: Tensor) -> Tensor:
        greatest = values.scatter_reduce(0, self.group_of, values, "amax", include_self=False)
        return greatest[self.group_of]

    @property
    def smooth_columns(self) -> Tensor:
        return self.strength == 0

    def select(self, columns: Tensor) -> Self:
        own = {name: values[columns] for name, values in vars(self).items()}
        return replace(self, **own | {"group_of": own["group_of"].unique(return_inverse=True)[1]})

    def strengths(self, std: Tensor) -> tuple[Tensor, Tensor]:
        return std * math.nan, std * math.nan  # it is no elastic net

    def _summed(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, self.group_of, values)[self.group_of]

    def _face(self, theta: Tensor, with_hessian: bool) -> Face:
        norms = self.norms(theta)
        free = ((norms > 0) | (self.strength == 0)).expand_as(theta)
        inverse = torch.where(norms > 0, 1 / norms, 0.0)
        direction, weight = theta * self.units**2 * inverse, self.strength * inverse
        if not with_hessian:
            return Face(free, self.strength * direction)
        # A norm curves across its own direction, and not along it.
        column, along = free.nonzero()[:, 1], direction[free]
        together = self.group_of[column, None] == self.group_of[column]
        hessian = (weight * self.units**2)[column].diag() - together * (
            weight[column] * along
        ).outer(along)
        return Face(free, self.strength * direction, hessian)
