"""Cheap likenesses of the inverse Hessian, for conjugate gradients."""

import math

import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky, inverse_of
from torch_logreg.core.objective import LinearMap
from torch_logreg.data.rows import Block
from torch_logreg.objective.passes import Passes, bordered_gram

_MOST_ROTATED_CLASSES = 200
_BAND_WIDTH = 5.0


def diagonal_preconditioner(diagonal: Tensor) -> LinearMap:
    inverse = 1 / diagonal
    return lambda vector: vector * inverse


def kronecker_preconditioner(
    passes: Passes, theta: Tensor, total_weight: float, l2: Tensor, damping: float
) -> LinearMap:
    """About the inverse of `classes (x) features + ridge`.

    That is the Hessian if every row's curvature is a multiple of one K x K matrix, `classes`.
    """

    def sums(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
        curvature = passes.curvature(block, z)
        trace = curvature.diagonal().sum(1, keepdim=True)
        X, matters = block.X, (trace[:, 0] >= 0.03 * trace.mean()).nonzero()[:, 0]
        if len(matters) < 0.8 * len(X):
            X, trace = X.take(matters), trace[matters]
        return bordered_gram(X, trace), curvature.summed()

    features, classes = passes.rows.total(sums(block, z) for block, z in passes.logits(theta))
    features = passes.scaling.pull_back(passes.scaling.pull_back(features).T) / total_weight
    # The rows used can miss a rare column altogether.
    features.diagonal().add_(damping * features[-1, -1] + 1e-12)
    if len(theta) == 1:
        return inverse_of(features + torch.diag(l2))

    # Adding one number to every class's logit changes nothing; give that direction the average.
    classes = classes / classes.trace().clamp_min(1e-300) + 1 / len(theta) ** 2
    if len(theta) <= _MOST_ROTATED_CLASSES:
        spectrum, basis = torch.linalg.eigh(classes)
    else:
        spectrum, basis = classes.diagonal(), None
    # Directions in class space whose curvatures are within a small factor share one inverse.
    spectrum = spectrum.clamp_min(1e-5 * spectrum.max())
    band = ((spectrum.max() / spectrum).log() / math.log(_BAND_WIDTH)).long()
    groups = [(band == value).nonzero()[:, 0] for value in band.unique()]
    means = torch.stack([spectrum[group].mean() for group in groups])
    factors = [cholesky(mean * features + torch.diag(l2)) for mean in means]

    def apply(vector: Tensor) -> Tensor:
        vector = vector.clone() if basis is None else basis.T @ vector
        for group, factor in zip(groups, factors):
            vector[group] = torch.cholesky_solve(vector[group].T, factor).T
        return vector if basis is None else basis @ vector

    return apply
