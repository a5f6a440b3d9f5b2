"""Cheap likenesses of the inverse Hessian, for conjugate gradients."""

import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky, inverse_of
from torch_logreg.core.objective import LinearMap
from torch_logreg.data.rows import Block
from torch_logreg.objective.passes import Passes, bordered_gram


def diagonal_preconditioner(diagonal: Tensor) -> LinearMap:
    inverse = 1 / diagonal
    return lambda vector: vector * inverse


def kronecker_preconditioner(
    passes: Passes, theta: Tensor, total_weight: float, l2: Tensor, damping: float
) -> LinearMap:
    """The inverse of `classes (x) features + ridge`.

    That is the Hessian if every row's curvature is a multiple of one K x K matrix, `classes`.
    """

    def sums(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
        curvature = passes.curvature(block, z)
        trace = curvature.diagonal().sum(1, keepdim=True)
        return bordered_gram(block.X, trace), curvature.summed()

    features, classes = passes.rows.total(sums(block, z) for block, z in passes.logits(theta))
    features = passes.scaling.pull_back(passes.scaling.pull_back(features).T) / total_weight
    # A sample can miss a rare column altogether.
    features.diagonal().add_(damping * features[-1, -1] + 1e-12)
    if len(theta) == 1:
        return inverse_of(features + torch.diag(l2))

    # One basis makes both `features` and the ridge diagonal: they become 1 - share and share.
    factor = cholesky(features / len(theta) + torch.diag(l2))
    eye = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
    whiten = torch.linalg.solve_triangular(factor, eye, upper=False)
    share, rotation = torch.linalg.eigh((whiten * l2) @ whiten.T)
    share, feature_basis = share.clamp(0, 1), whiten.T @ rotation
    # Adding one number to every class's logit changes nothing; give that direction curvature 1.
    classes = classes * (len(theta) / classes.trace().clamp_min(1e-300)) + 1 / len(theta)
    spectrum, class_basis = torch.linalg.eigh(classes)
    inverse = 1 / (spectrum.clamp_min(1e-8)[:, None] * (1 - share) + share)

    return lambda v: class_basis @ (inverse * (class_basis.T @ v @ feature_basis)) @ feature_basis.T
