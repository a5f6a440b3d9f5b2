"""The elastic net, from ridge to lasso."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.linalg import largest
from torch_logreg.penalties.base import Face, Penalty, ScaledPenalty


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """`l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2`, times any factor for each column."""

    l1_ratio: float = 0.0
    factors: Tensor | None = None

    def value(self, w: Tensor) -> Tensor:
        each = self.l1_ratio * w.abs() + (1 - self.l1_ratio) / 2 * w**2
        return (each * self._factors(w[0])).sum()

    def prox(self, w: Tensor, step: Tensor) -> Tensor:
        step = step * self._factors(step)
        return soft_threshold(w, step * self.l1_ratio) / (1 + step * (1 - self.l1_ratio))

    def groups(self, width: int) -> Tensor:
        return torch.arange(width)

    def describe(self) -> str:
        mixture = f"elastic net (l1_ratio = {self.l1_ratio:g})"
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, mixture)

    def largest_alpha(self, gradient: Tensor) -> float:
        # With next to no L1, that alpha would be far beyond those of any use.
        factors = self._factors(gradient[0])
        gradient = torch.where(factors > 0, gradient / factors, 0.0)
        return largest(gradient) / self.l1_ratio if self.l1_ratio >= 0.01 else inf

    def scaled(self, alpha: float, units: Tensor) -> ScaledPenalty:
        units = pad(units, (0, 1))
        strength = alpha if self.factors is None else alpha * pad(self.factors.to(units), (0, 1))
        l2 = strength * (1 - self.l1_ratio) * units**2
        is_smooth = not (alpha and self.l1_ratio)
        return ScaledPenalty(l2) if is_smooth else ScaledLasso(l2, strength * self.l1_ratio * units)

    def _factors(self, like: Tensor) -> Tensor:
        return torch.ones_like(like) if self.factors is None else self.factors.to(like)


@dataclass(frozen=True)
class ScaledLasso(ScaledPenalty):
    """Adds `sum(l1 * |theta|)`. The solvers in `solvers/lasso` are specialised to it."""

    l1: Tensor

    is_smooth = False

    def nonsmooth(self, theta: Tensor) -> float:
        return float((self.l1 * theta.abs()).sum())

    def nonsmooth_change(self, before: Tensor, after: Tensor) -> float:
        return float((self.l1 * (after.abs() - before.abs())).sum())  # which keeps more digits

    def prox(self, theta: Tensor, step: Tensor) -> Tensor:
        return soft_threshold(theta, step * self.l1)

    def kkt_violation(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """The least subgradient. At zero, L1 takes up any slope up to its strength."""
        sign = theta.sign()
        slope = torch.addcmul(gradient, self.l1, sign)
        return soft_threshold(slope, self.l1 * (1 - sign.abs()))

    def face(self, theta: Tensor) -> Face:
        return Face((theta != 0) | (self.l1 == 0), self.l1 * theta.sign())

    def onto_face(self, before: Tensor, after: Tensor) -> Tensor:
        return after * ((before * after > 0) | (self.l1 == 0))

    @property
    def smooth_columns(self) -> Tensor:
        return self.l1 == 0

    def select(self, columns: Tensor) -> Self:
        return replace(self, l2=self.l2[columns], l1=self.l1[columns])

    def centred(self, slopes: Tensor) -> Tensor:
        """Under pure L1, any shift between a column's two middle values is as good."""
        half, odd = divmod(len(slopes), 2)
        if odd:
            return slopes
        return (
            slopes
            - slopes.sort(0).values[half - 1 : half + 1].mean(0)
            * ((self.l2 == 0) & (self.l1 > 0))[:-1]
        )

    def strengths(self, std: Tensor) -> tuple[Tensor, Tensor]:
        return self.l1[:-1] * std, self.l2[:-1] * std**2


def soft_threshold(values: Tensor, threshold: Tensor) -> Tensor:
    """Move towards zero and stop there. This is where exact zeros come from."""
    return values - values.clamp(-threshold, threshold)
