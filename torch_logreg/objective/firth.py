"""Firth's penalised likelihood for two classes, whose maximum is always finite."""

import math

import torch
from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point


class FirthObjective(Objective):
    """Adds `-log det(X'WX) / 2` to the summed loss. Its `Hessian` is still X'WX alone."""

    @staticmethod
    def of(objective: Objective) -> "FirthObjective":
        base = objective.in_float64()
        return FirthObjective(base.sums, base.penalty, base.totals, base.reach, base.meter)

    def evaluate(self, theta: Tensor, low_precision: bool = False) -> Point:
        point, n = super().evaluate(theta), self.totals.weight
        factor, failed = torch.linalg.cholesky_ex(Hessian(self, theta).dense())
        if failed:
            return Point(theta, math.inf, point.gradient)

        def adjustment(block: Block, x: Tensor) -> tuple[Tensor]:
            # Each row counts as half a success and half a failure more, times its leverage.
            z = block.with_offset(x @ theta.T)
            distance = torch.linalg.solve_triangular(factor.T, x, upper=True, left=False)
            leverage = self.sums.curvature(block, z).scale * distance.square().sum(1, True) / n
            return ((leverage * (torch.sigmoid(z) - 0.5)).T @ x,)

        blocks = standardised_blocks(self.rows, self.scaling)
        gradient = self.rows.total(adjustment(block, x) for block, x in blocks)[0]
        half_log_determinant = float(factor.diagonal().log().sum())
        return Point(theta, point.value - half_log_determinant / n, point.gradient + gradient / n)

    def loss(self, theta: Tensor, value: float) -> float:
        return super().evaluate(theta).value

    def as_documented(self, value: float) -> float:
        """Minus the penalised log-likelihood, with the determinant in the columns' own units."""
        multiplier, n = self.scaling.multiplier, self.totals.weight
        live = multiplier[multiplier > 0]
        count = len(live) + self.scaling.has_intercept
        return n * super().as_documented(value) - count * math.log(n) / 2 + float(live.log().sum())
