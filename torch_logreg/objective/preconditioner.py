"""Cheap likenesses of the inverse Hessian, for conjugate gradients."""

import math
from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky
from torch_logreg.core.objective import LinearMap
from torch_logreg.data.matrix import Matrix
from torch_logreg.kernels.matmul import row_products
from torch_logreg.objective.passes import Passes, bordered_gram

_MOST_ROTATED_CLASSES = 200
_BAND_WIDTH = 10.0
_RIDGE_DOMINATES = 30.0


def diagonal_preconditioner(diagonal: Tensor) -> LinearMap:
    inverse = 1 / diagonal
    return lambda vector: vector * inverse


def kronecker_preconditioner(
    passes: Passes, theta: Tensor, total_weight: float, l2: Tensor, damping: float
) -> LinearMap:
    """About the inverse of `classes (x) features + ridge`.

    That is the Hessian if every row's curvature is a multiple of one K x K matrix, `classes`.
    """
    classes, traces = theta.new_zeros(len(theta), len(theta)), []
    for block, z in passes.logits(theta):  # of a sample, which is at hand
        curvature = passes.curvature(block, z)
        classes.add_(curvature.summed(), alpha=1 / total_weight)
        traces.append(curvature.diagonal().sum(1, keepdim=True))
    # Where the ridge outweighs a column's curvature, how it varies with the others hardly matters.
    ordinary = float(classes.trace()) / len(theta)
    is_coupled = l2 <= _RIDGE_DOMINATES * ordinary
    is_coupled[-1] = True
    coupled = is_coupled.nonzero()[:, 0]
    features = _feature_curvature(passes, traces, coupled) / total_weight
    # The rows used can miss a rare column altogether.
    features.diagonal().add_(damping * features[-1, -1] + 1e-12)
    if len(theta) == 1:
        within: LinearMap = partial(row_products, b=_inverse(features, l2[coupled], torch.float64))
    else:
        within = _kronecker_inverse(classes, features, l2[coupled], passes.rows.like.dtype)
    if len(coupled) == len(l2):
        return within
    alone = 1 / (ordinary + l2)
    return lambda vector: (vector * alone).index_copy_(1, coupled, within(vector[:, coupled]))


def _feature_curvature(passes: Passes, traces: list[Tensor], columns: Tensor) -> Tensor:
    """X'WX in some columns of theta, where W is the trace of each row's curvature."""
    features = columns[:-1]

    def sums(X: Matrix, trace: Tensor) -> tuple[Tensor]:
        matters = (trace[:, 0] >= 0.03 * trace.mean()).nonzero()[:, 0]
        if len(matters) < 0.8 * len(X):
            X, trace = X.take(matters), trace[matters]
        return (bordered_gram(X.select(features), trace),)

    parts = (sums(block.X, trace) for block, trace in zip(passes.blocks(), traces))
    scaling = passes.scaling.select(features)
    return scaling.pull_back(scaling.pull_back(passes.rows.total(parts)[0]).T)


def _kronecker_inverse(
    classes: Tensor, features: Tensor, l2: Tensor, dtype: torch.dtype
) -> LinearMap:
    # The caller deals with the mean over classes; any ordinary curvature will do for it here.
    classes = classes / classes.trace().clamp_min(1e-300) + 1 / len(classes) ** 2
    if len(classes) <= _MOST_ROTATED_CLASSES:
        spectrum, basis = torch.linalg.eigh(classes)
    else:
        spectrum, basis = classes.diagonal(), None
    # Directions in class space whose curvatures are within a small factor share one inverse.
    spectrum = spectrum.clamp_min(1e-5 * spectrum.max())
    band = ((spectrum.max() / spectrum).log() / math.log(_BAND_WIDTH)).long()
    groups = [(band == value).nonzero()[:, 0] for value in band.unique()]
    means = torch.stack([spectrum[group].mean() for group in groups])
    inverses = [_inverse(mean * features, l2, dtype) for mean in means]

    def apply(vector: Tensor) -> Tensor:
        vector = vector.clone() if basis is None else basis.T @ vector
        for group, inverse in zip(groups, inverses):
            vector[group] = row_products(vector[group].to(dtype), inverse.T).double()
        return vector if basis is None else basis @ vector

    return apply


def _inverse(matrix: Tensor, l2: Tensor, dtype: torch.dtype) -> Tensor:
    """Of `matrix + diag(l2)`, explicitly: a product is much faster than two triangular solves."""
    matrix.diagonal().add_(l2)
    eye = torch.eye(len(matrix), dtype=dtype, device=matrix.device)
    root = torch.linalg.solve_triangular(cholesky(matrix).to(dtype), eye, upper=False).T
    inverse = row_products(root, root)
    inverse.diagonal().mul_(1 + 100 * torch.finfo(dtype).eps)  # so that rounding leaves it positive
    return inverse
