"""Firth's penalised likelihood for two classes, whose maximum is always finite."""

import math

import torch
from torch import Tensor

from torch_logreg.core.objective import Point
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.objective.glm import GlmObjective


class FirthObjective(GlmObjective):
    """Adds `-log det(X'WX) / 2` to the summed loss. `hessian` is still the information, X'WX."""

    @staticmethod
    def of(objective: GlmObjective) -> "FirthObjective":
        base = objective.in_float64()
        return FirthObjective(base.sums, base.penalty, base.totals, base.reach, base.meter)

    def evaluate(self, theta: Tensor, rough: bool = False) -> Point:
        point, n = super().evaluate(theta), self.totals.weight
        factor, failed = torch.linalg.cholesky_ex(self.hessian(theta))
        if failed:
            return Point(theta, math.inf, point.gradient)

        def pull(block: Block, x: Tensor) -> tuple[Tensor]:
            # Each row counts as half a success and half a failure more, times its leverage.
            z = block.with_offset(x @ theta.T)
            distance = torch.linalg.solve_triangular(factor.T, x, upper=True, left=False)
            leverage = self.sums.curvature(block, z).scale * distance.square().sum(1, True) / n
            return ((leverage * (torch.sigmoid(z) - 0.5)).T @ x,)

        blocks = standardised_blocks(self.rows, self.scaling)
        gradient = self.rows.total(pull(block, x) for block, x in blocks)[0]
        half_log_determinant = float(factor.diagonal().log().sum())
        return Point(theta, point.value - half_log_determinant / n, point.gradient + gradient / n)

    def in_data_units(self, value: float) -> float:
        """Minus the penalised log-likelihood, with the determinant in the columns' own units."""
        multiplier, totals = self.scaling.multiplier, self.totals
        live = multiplier[multiplier > 0]
        rescaling = (len(live) + 1) * math.log(totals.weight) / 2 - float(live.log().sum())
        return totals.weight * (value + totals.least_loss - totals.log_base_measure) - rescaling
