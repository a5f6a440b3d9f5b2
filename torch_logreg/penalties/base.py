"""A penalty as its user defines it, and as a solver sees it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.linalg import dot, largest

PenaltyKind = Literal["none", "built-in", "custom"]


class Penalty(ABC):
    """A convex function of the slopes `w`, of shape (k, d), which `alpha` multiplies.

    Subclass it, and define `value` and `prox`. It has to be finite where `w` is zero.
    """

    @abstractmethod
    def value(self, w: Tensor) -> Tensor:
        """One number."""

    @abstractmethod
    def prox(self, w: Tensor, step: Tensor) -> Tensor:
        """The v that minimises `value(v) + ((v - w) ** 2 / (2 * step)).sum()`.

        `step` has an entry for each column, and is the same throughout each of `groups`.
        """

    def groups(self, width: int) -> Tensor:
        """Each column's group, counted from 0, where the penalty is a sum over the groups."""
        return torch.zeros(width, dtype=torch.int64)

    def describe(self) -> str:
        """Its name in a summary."""
        return type(self).__name__

    def largest_alpha(self, gradient: Tensor) -> float:
        """The least alpha that holds every slope at zero, given the loss's gradient there.

        Where none does, as for a ridge, it is inf. Zero is the minimum exactly when a proximal
        gradient step stays there, so bisection finds it.
        """

        def holds(alpha: float) -> bool:
            return not self.prox(-gradient, torch.full_like(gradient[0], alpha)).any()

        low, high = (share * largest(gradient) for share in (1e-9, 1e9))
        if not holds(high):
            return inf
        for _ in range(60):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if holds(middle) else (middle, high)
        return high

    def scaled(self, alpha: float, units: Tensor) -> "ScaledPenalty":
        """`alpha` times this, on `w = units * theta`. `units` has an entry for each feature."""
        return ProximalPenalty(units.new_zeros(len(units) + 1), self, alpha, units)


class Face(NamedTuple):
    free: Tensor  # a mask of theta
    gradient: Tensor  # of the nonsmooth part, in the shape of theta
    hessian: Tensor | float = 0.0  # among the free coefficients


@dataclass(frozen=True)
class ScaledPenalty:
    """A function of theta, whose last column is the intercept. This class is the ridge alone.

    The ridge, `sum(l2 / 2 * theta**2)`, is smooth and so is part of the objective's gradient.
    A subclass adds a nonsmooth part, which solvers reach through `prox`.
    """

    l2: Tensor  # a strength for each column of theta

    is_smooth: ClassVar[bool] = True
    has_faces: ClassVar[bool] = True  # whether `face` and `select` hold for it

    def __call__(self, theta: Tensor) -> float:
        return dot(self.l2 * theta, theta) / 2 + self.nonsmooth(theta)

    def nonsmooth(self, theta: Tensor) -> float:
        return 0.0

    def nonsmooth_change(self, before: Tensor, after: Tensor) -> float:
        return self.nonsmooth(after) - self.nonsmooth(before)

    def prox(self, theta: Tensor, step: Tensor) -> Tensor:
        """The nonsmooth part's proximal step, for a `step` that `usable_step` gave."""
        return theta

    def usable_step(self, step: Tensor) -> Tensor:
        """The longest steps that `prox` can take, given a limit for each column."""
        return step

    def kkt_violation(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """What stands in for the gradient at a kink. It is zero exactly at the minimum."""
        return gradient

    def face(self, theta: Tensor) -> "Face":
        """The coefficients that are at no kink, in which the penalty is smooth about theta."""
        return Face(torch.ones_like(theta, dtype=torch.bool), torch.zeros_like(theta))

    def onto_face(self, before: Tensor, after: Tensor) -> Tensor:
        """A move that would pass a kink stops there."""
        return after

    def feasible(self, theta: Tensor) -> Tensor:
        """The nearest point at which it is finite; theta itself, if that is one."""
        return theta

    def in_whole_groups(self, values: Tensor) -> Tensor:
        """For each column, the greatest of these values in its group."""
        return values

    @property
    def smooth_columns(self) -> Tensor:
        return torch.ones_like(self.l2, dtype=torch.bool)

    @property
    def has_ridge_on_every_slope(self) -> bool:
        return bool((self.l2[:-1] > 0).all())

    def select(self, columns: Tensor) -> Self:
        return replace(self, l2=self.l2[columns])

    def centred(self, slopes: Tensor) -> Tensor:
        """Of the softmax slopes that are as good as these, the ones to report."""
        return slopes

    def strengths(self, std: Tensor) -> tuple[Tensor, Tensor]:
        """Those of L1 and L2 on each slope in the data's units, which a module keeps."""
        return 0 * std, self.l2[:-1] * std**2


@dataclass(frozen=True)
class ProximalPenalty(ScaledPenalty):
    """Any `Penalty`, through its value and its prox."""

    penalty: Penalty
    alpha: float
    units: Tensor  # zero for a column that is left out

    is_smooth = has_faces = False

    def nonsmooth(self, theta: Tensor) -> float:
        # A change of units can round a slope to just outside a bound, where the value is inf.
        return self.alpha * float(self.penalty.value(theta[:, :-1] * self.units * (1 - 1e-13)))

    def prox(self, theta: Tensor, step: Tensor) -> Tensor:
        w = theta[:, :-1] * self.units
        w = self.penalty.prox(w, self.alpha * self._step_in_w(step))
        return torch.cat([torch.where(self.units > 0, w / self.units, 0.0), theta[:, -1:]], 1)

    def usable_step(self, step: Tensor) -> Tensor:
        own = torch.where(self.units > 0, self._step_in_w(step) / self.units**2, step[:-1])
        return torch.cat([own, step[-1:]])

    def kkt_violation(self, theta: Tensor, gradient: Tensor) -> Tensor:
        step = self.usable_step(torch.ones_like(self.l2))
        return (theta - self.prox(theta - step * gradient, step)) / step

    @property
    def smooth_columns(self) -> Tensor:
        return pad(self.units == 0, (0, 1), value=True)

    def strengths(self, std: Tensor) -> tuple[Tensor, Tensor]:
        return std * math.nan, std * math.nan  # it is no elastic net

    def _step_in_w(self, step: Tensor) -> Tensor:
        """For each column, the least in its group."""
        own = torch.where(self.units > 0, step[:-1] * self.units**2, inf)
        least = torch.full_like(own, inf).scatter_reduce_(0, self._groups, own, "amin")
        return least[self._groups].nan_to_num(posinf=1.0)

    @cached_property
    def _groups(self) -> Tensor:
        groups = torch.as_tensor(self.penalty.groups(len(self.units)), device=self.units.device)
        return groups.unique(return_inverse=True)[1]
