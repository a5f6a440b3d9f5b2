"""The elastic-net penalty."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Penalty:
    """`sum(l1 * |theta| + l2 / 2 * theta**2)`, with one strength for each column of theta.

    The last column of theta is the intercept, whose strengths are zero.
    """

    l2: Tensor
    l1: Tensor | None = None

    @staticmethod
    def elastic_net(alpha: float, l1_ratio: float, units: Tensor) -> "Penalty":
        """The penalty on `w = units * theta`, where `units` has an entry for each feature."""
        units = torch.cat([units, units.new_zeros(1)])
        l1 = alpha * l1_ratio * units if alpha * l1_ratio > 0 else None
        return Penalty(alpha * (1 - l1_ratio) * units**2, l1)

    def __call__(self, theta: Tensor) -> Tensor:
        size = theta.abs()
        rate = self.l2 * size / 2 if self.l1 is None else self.l1.addcmul(self.l2, size, value=0.5)
        return rate.mul_(size).sum()

    def lasso(self, theta: Tensor) -> Tensor:
        return theta.new_zeros(()) if self.l1 is None else (self.l1 * theta.abs()).sum()

    def shrink(self, theta: Tensor, step: Tensor | float) -> Tensor:
        """The L1 part's proximal step, which is where exact zeros come from."""
        if self.l1 is None:
            return theta
        return theta - theta.clamp(-step * self.l1, step * self.l1)

    def least_subgradient(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """The gradient's stand-in where L1 has a kink. It is zero exactly at the minimum."""
        if self.l1 is None:
            return gradient
        sign = theta.sign()
        slack = self.l1 * (1 - sign.abs())  # at zero, L1 takes up any slope to its strength
        slope = torch.addcmul(gradient, self.l1, sign)
        return slope - slope.clamp(-slack, slack)

    def select(self, index: Tensor) -> "Penalty":
        return Penalty(self.l2[index], None if self.l1 is None else self.l1[index])

    def shrinks_every_slope(self) -> bool:
        """By a ridge, which bounds how flat the objective can be."""
        return bool((self.l2[:-1] > 0).all())

    def unpenalised(self) -> Tensor:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)
