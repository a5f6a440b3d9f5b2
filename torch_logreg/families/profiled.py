"""Families with parameters of their own, such as cutpoints.

Solvers never see these. For each theta, `objective/passes/profiled.py` first sets them to their
best values, so the objective is the profile likelihood of the coefficients alone.

Logits may carry the parameters in further columns, `[z, own]`. That is how rows from different
folds keep their own, and how autograd reaches them.
"""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature


@dataclass(frozen=True)
class OwnDerivatives:
    """Each row's loss, and its derivatives in the q parameters that the row depends on.

    The rows lie along the last axis, where torch is fastest when q is small.
    """

    loss: Tensor  # (n,)
    index: Tensor  # (q, n): which those are
    first: Tensor  # (q, n)
    cross: Tensor  # (q, n): in a parameter and the logit
    second: Tensor  # (q, q, n)

    def weighted(self, weight: Tensor | None) -> "OwnDerivatives":
        if weight is None:
            return self
        loss, *parts = (x * weight[:, 0] for x in (self.loss, self.first, self.cross, self.second))
        return OwnDerivatives(loss, self.index, *parts)

    def in_full(self, values: Tensor, count: int) -> Tensor:
        """`first` or `cross`, as (n, all the parameters)."""
        return values.new_zeros(count, values.shape[1]).scatter_add_(0, self.index, values).T

    def summed(self, count: int) -> tuple[Tensor, Tensor]:
        """The gradient and the Hessian."""
        if count == 1:
            return self.first.sum().view(1), self.second.sum().view(1, 1)
        pairs = self.index[:, None] * count + self.index
        hessian = torch.bincount(pairs.ravel(), self.second.ravel(), count**2).view(count, count)
        return torch.bincount(self.index.ravel(), self.first.ravel(), count), hessian


@dataclass(frozen=True)
class CoupledCurvature(Curvature):
    """One whose own parameters are to be profiled out."""

    own: OwnDerivatives


class ProfiledFamily(Family):
    own: Tensor | None = None  # a fit changes that of its own copy
    is_estimated = True

    @abstractmethod
    def own_derivatives(self, z: Tensor, y: Tensor) -> OwnDerivatives: ...

    @abstractmethod
    def first_guess(self, mean: Tensor, offset: Tensor) -> Tensor: ...

    def within_limits(self, own: Tensor) -> Tensor:
        return own

    @property
    def is_at_a_limit(self) -> bool:
        """If so its parameters count as known, and have no errors."""
        return False

    def guard_rows(self, counts: Tensor) -> tuple[Tensor, Tensor] | None:
        """The targets and weights, in rows, of any made-up rows that keep the parameters finite.

        `counts` is how many rows each class has. Their logit is zero.
        """
        return None

    def constrained(self, free: Tensor) -> Tensor:
        """The parameters from any numbers at all, which a module can then train freely."""
        return free

    def unconstrained(self, own: Tensor) -> Tensor:
        return own

    def with_own(self, own: Tensor) -> Self:
        family = copy(self)
        family.own = own
        return family

    def started(self, mean: Tensor, offset: Tensor) -> Self:
        return self.with_own(self.first_guess(mean, offset)) if self.is_estimated else self

    def fixed(self) -> Self:
        family = copy(self)
        family.is_estimated = False
        return family

    def own_values(self, like: Tensor) -> Tensor:
        assert self.own is not None
        return self.own.to(like.device).to(like.dtype)

    def parted(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The logits; and the parameters, for each row or for all."""
        return (z[..., :1], z[..., 1:]) if z.shape[-1] > 1 else (z, self.own_values(z))


def with_own_columns(z: Tensor, own: Tensor) -> Tensor:
    return torch.cat([z, own.to(z).expand(*z.shape[:-1], -1)], -1) if len(own) else z
