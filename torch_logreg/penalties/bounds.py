"""Bounds on the slopes, beside an elastic net or no penalty at all."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.penalties.base import Face, ScaledPenalty

_ROUNDING = 1e-13  # of a step that was meant to end on a bound


@dataclass(frozen=True)
class Bounded(ScaledPenalty):
    """`within` is a sum over single coefficients, so its prox followed by a clamp is the prox."""

    within: ScaledPenalty  # for its nonsmooth part
    low: Tensor  # for each column of theta, as is the next
    high: Tensor
    is_smooth = False

    @staticmethod
    def of(within: ScaledPenalty, bounds: Tensor, multiplier: Tensor) -> "Bounded":
        """`bounds` has two rows, in the data's units. A column that is left out has none."""
        low, high = (
            pad(torch.where(multiplier > 0, side / multiplier, far), (0, 1), value=far)
            for side, far in zip(bounds.to(multiplier), (-inf, inf))
        )
        return Bounded(within.l2, within, low, high)

    def sides(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Masks of the coefficients that are at their lower bound, and at their upper one."""
        margin = _ROUNDING * (1 + theta.abs())
        return theta <= self.low + margin, theta >= self.high - margin

    def nonsmooth(self, theta: Tensor) -> float:
        return self.within.nonsmooth(theta)

    def nonsmooth_change(self, before: Tensor, after: Tensor) -> float:
        return self.within.nonsmooth_change(before, after)

    def prox(self, theta: Tensor, step: Tensor) -> Tensor:
        return self.within.prox(theta, step).clamp(self.low, self.high)

    def kkt_violation(self, theta: Tensor, gradient: Tensor) -> Tensor:
        slope, (at_low, at_high) = self.within.kkt_violation(theta, gradient), self.sides(theta)
        return slope * ~((at_low & (slope > 0)) | (at_high & (slope < 0)))

    def face(self, theta: Tensor) -> Face:
        own, (at_low, at_high) = self.within.face(theta), self.sides(theta)
        return Face(own.free & ~at_low & ~at_high, own.gradient)

    def onto_face(self, before: Tensor, after: Tensor) -> Tensor:
        return self.feasible(self.within.onto_face(before, after))

    def feasible(self, theta: Tensor) -> Tensor:
        nearest = theta.clamp(self.low, self.high)
        return theta if nearest.equal(theta) else nearest

    @property
    def smooth_columns(self) -> Tensor:
        return self.within.smooth_columns & self.low.isinf() & self.high.isinf()

    def select(self, columns: Tensor) -> Self:
        own = {name: getattr(self, name)[columns] for name in ("l2", "low", "high")}
        return replace(self, within=self.within.select(columns), **own)

    def strengths(self, std: Tensor) -> tuple[Tensor, Tensor]:
        return replace(self.within, l2=self.l2).strengths(std)
