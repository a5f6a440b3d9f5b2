"""The covariance of the coefficients: classical, and White's sandwich (HC0)."""

import torch
from torch import Tensor

from torch_logreg.core.curvature import Curvature
from torch_logreg.core.linalg import cholesky, least_pivot
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.objective.glm import GlmObjective

# Forming X'WX squares the condition number. Below this pivot that costs digits worth having.
_ILL_CONDITIONED = 1e-5


def inverse_information(objective: GlmObjective, theta: Tensor) -> Tensor:
    """`inverse(X'WX)`, in the coordinates of theta."""
    hessian = objective.hessian(theta)
    factor = cholesky(hessian)
    if len(theta) == 1 and least_pivot(hessian) < _ILL_CONDITIONED:
        factor = factor @ cholesky(_whitened_hessian(objective, theta, factor))
    return torch.cholesky_inverse(factor) / objective.totals.weight


def sandwich(objective: GlmObjective, theta: Tensor, bread: Tensor) -> Tensor:
    """The covariance that holds even where the model's variance is wrong."""

    def spread(block: Block) -> Tensor | float:
        # A row of frequency f stands for f rows, each with a share of its weight.
        weight = 1.0 if block.weight is None else block.weight**2
        return weight if block.frequency is None else weight / block.frequency

    family = objective.family
    if len(theta) == 1:

        def squared_scores(block: Block, z: Tensor) -> Curvature:
            return Curvature(family.residual(z, block.y) ** 2 * spread(block))

        return bread @ objective.sums.hessian(theta, squared_scores) @ bread

    def outer(block: Block, x: Tensor) -> tuple[Tensor]:
        residual = family.residual(block.with_offset(x @ theta.T), block.y) * spread(block) ** 0.5
        scores = (residual[:, :, None] * x[:, None]).flatten(1)
        return (scores.T @ scores,)

    blocks = standardised_blocks(objective.rows, objective.scaling, len(theta))
    return bread @ objective.rows.total(outer(block, x) for block, x in blocks)[0] @ bread


def standard_errors(objective: GlmObjective, covariance: Tensor) -> Tensor:
    """In the data's units, of shape (k, d + 1), intercept last; softmax against its first class."""
    k, width = objective.family.outputs, len(objective.reach)
    by_class = covariance.view(k, width, k, width)
    own = by_class.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    if k > 1:
        own = own + own[0] - by_class[:, :, 0] - by_class[0].transpose(0, 1)
    for _ in range(2):
        slopes, intercept = objective.scaling.to_coefficients(own)
        own = torch.cat([slopes, intercept[..., None]], -1).mT
    return own.diagonal(dim1=1, dim2=2).clamp_min(0).sqrt()


def _whitened_hessian(objective: GlmObjective, theta: Tensor, factor: Tensor) -> Tensor:
    """The Hessian again, from rows already divided by its rough factor: nearly the identity."""

    def whiten(rows: Tensor) -> Tensor:
        rows = torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False)
        return rows.T @ rows

    def gram(block: Block, x: Tensor) -> tuple[Tensor]:
        curvature = objective.sums.curvature(block, block.with_offset(x @ theta.T))
        return (whiten(x * (curvature.scale / objective.totals.weight).sqrt()),)

    blocks = standardised_blocks(objective.rows, objective.scaling)
    total = objective.rows.total(gram(block, x) for block, x in blocks)[0]
    return total + whiten(objective.penalty.l2.sqrt().diag())
