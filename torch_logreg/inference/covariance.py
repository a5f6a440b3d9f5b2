"""The covariance of the coefficients: classical, and White's sandwich (HC0)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, cholesky, largest
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import Scaling, standardised_blocks
from torch_logreg.families.curvature import Curvature
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective

# Forming X'WX squares the condition number. That costs digits worth having from these
# variance inflation factors on.
_MAX_INFLATION_IN_FLOAT32, _ILL_CONDITIONED = 100.0, 1e5


@dataclass(frozen=True)
class Covariance:
    matrix: Tensor

    def mapped(self, linear: LinearMap) -> "Covariance":
        """That of a linear function of the same quantities. `linear` acts row by row."""
        return Covariance(linear(linear(self.matrix).T))

    def delta_method(self, jacobian: Tensor) -> "Covariance":
        """That of any smooth function of them, to first order. It is exact for a contrast."""
        return self.mapped(lambda rows: rows @ jacobian.T)

    def std_errors(self) -> Tensor:
        return self.matrix.diagonal().clamp_min(0).sqrt()

    def in_data_units(self, scaling: Scaling) -> "Covariance":
        """From that of theta. Intercepts come first, and softmax is against its first class."""

        def convert(rows: Tensor) -> Tensor:
            theta = rows.reshape(len(rows), -1, len(scaling.centre) + 1)
            theta = theta if theta.shape[1] == 1 else theta - theta[:, :1]
            slopes, intercept = scaling.to_coefficients(theta)
            return torch.cat([intercept[..., None], slopes], -1).flatten(1)

        return self.mapped(convert)


def inverse_information(objective: Objective, theta: Tensor) -> tuple[Objective, Tensor]:
    """The objective in the precision that errors need, and `inverse(X'WX)` for theta."""
    hessian = Hessian(objective, theta).dense()
    inverse = torch.cholesky_inverse(factor := cholesky(hessian))
    inflation = largest(inverse.diagonal() * hessian.diagonal())
    if not (objective.is_float64 or inflation < _MAX_INFLATION_IN_FLOAT32):
        return inverse_information(objective.in_float64(), theta)
    if len(theta) == 1 and inflation > _ILL_CONDITIONED:
        factor = factor @ cholesky(_whitened_hessian(objective, theta, factor))
        inverse = torch.cholesky_inverse(factor)
    return objective, inverse / objective.totals.weight


def sandwich(objective: Objective, theta: Tensor, bread: Tensor) -> Tensor:
    """The covariance that holds even where the model's variance is wrong."""

    def squared_weight(block: Block) -> Tensor | float:
        # A row of frequency f stands for f rows, each with a share of its weight.
        weight = 1.0 if block.weight is None else block.weight**2
        return weight if block.frequency is None else weight / block.frequency

    family = objective.family
    if len(theta) == 1:

        def squared_scores(block: Block, z: Tensor) -> Curvature:
            return Curvature(family.residual(z, block.y) ** 2 * squared_weight(block))

        return bread @ objective.sums.hessian(theta, squared_scores) @ bread

    def outer(block: Block, x: Tensor) -> tuple[Tensor]:
        residual = (
            family.residual(block.with_offset(x @ theta.T), block.y) * squared_weight(block) ** 0.5
        )
        scores = (residual[:, :, None] * x[:, None]).flatten(1)
        return (scores.T @ scores,)

    blocks = standardised_blocks(objective.rows, objective.scaling, len(theta))
    return bread @ objective.rows.total(outer(block, x) for block, x in blocks)[0] @ bread


def _whitened_hessian(objective: Objective, theta: Tensor, factor: Tensor) -> Tensor:
    """The Hessian again, from rows already divided by its first factor: nearly the identity."""

    def whiten(rows: Tensor) -> Tensor:
        rows = torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False)
        return rows.T @ rows

    def gram(block: Block, x: Tensor) -> tuple[Tensor]:
        curvature = objective.sums.curvature(block, block.with_offset(x @ theta.T))
        return (whiten(x * (curvature.scale / objective.totals.weight).sqrt()),)

    blocks = standardised_blocks(objective.rows, objective.scaling)
    total = objective.rows.total(gram(block, x) for block, x in blocks)[0]
    return total + whiten(objective.penalty.l2.sqrt().diag())
