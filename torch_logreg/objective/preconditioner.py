"""A Kronecker-factored approximation to the inverse Hessian, for conjugate gradients."""

import math
from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, cholesky
from torch_logreg.data.matrix import Matrix
from torch_logreg.families.curvature import Curvature
from torch_logreg.kernels.matmul import row_products
from torch_logreg.objective.gram import standardised_gram
from torch_logreg.objective.passes.plain import Passes

_MAX_ROTATED_CLASSES = 200
_BAND_WIDTH = 10.0
_RIDGE_FOR_FLOAT32 = 1e-4  # it keeps the columns far enough apart
_MISSED_BELOW = 0.1


def kronecker_preconditioner(
    passes: Passes,
    theta: Tensor,
    total_weight: float,
    l2: Tensor,
    damping: float,
    allows_float32: bool,
) -> LinearMap:
    """About the inverse of `classes (x) features + ridge`.

    That is the Hessian if every row's curvature is a multiple of one K x K matrix, `classes`.
    """
    # Of very many classes only the diagonal is kept, as a vector.
    is_rotated = len(theta) <= _MAX_ROTATED_CLASSES
    classes, traces = theta.new_zeros(()), []
    for block, z in passes.logits(theta):  # of a sample, which is at hand
        curvature = passes.curvature(block, z)
        variances = curvature.diagonal()
        summed = curvature.summed() if is_rotated else variances.sum(0)
        classes = classes + summed.double() / total_weight
        traces.append(variances.sum(1, keepdim=True))
    trace = float(classes.trace() if is_rotated else classes.sum())
    ordinary = trace / len(theta)
    low_precision = allows_float32 and bool((l2[:-1] >= _RIDGE_FOR_FLOAT32 * ordinary).all())
    features = _feature_curvature(passes, traces, low_precision) / total_weight
    # The rows used can miss a rare column altogether. Damping the others would hide near copies.
    own, intercept = features.diagonal(), features[-1, -1].clamp_min(1e-300)
    is_missed = own - features[-1] ** 2 / intercept < _MISSED_BELOW * intercept
    own.add_(damping * intercept * is_missed + 1e-12)
    if len(theta) == 1:
        inverse = _inverse(features, l2, torch.float32 if low_precision else torch.float64)
        return partial(_times, inverse)
    dtype = torch.float32 if low_precision else passes.rows.like.dtype
    return _kronecker_inverse(classes / max(trace, 1e-300), features, l2, dtype)


def _feature_curvature(passes: Passes, traces: list[Tensor], low_precision: bool) -> Tensor:
    """X'WX, where W is the trace of each row's curvature. Rows with next to none are skipped."""

    def thinned(X: Matrix, trace: Tensor) -> tuple[Matrix, Curvature]:
        matters = (trace[:, 0] >= 0.03 * trace.mean()).nonzero()[:, 0]
        if len(matters) < 0.8 * len(X):
            X, trace = X.take(matters), trace[matters]
        return X, Curvature(trace)

    blocks = (thinned(block.X, trace) for block, trace in zip(passes.blocks(), traces))
    return standardised_gram(passes.rows, passes.scaling, blocks, low_precision)


def _kronecker_inverse(
    classes: Tensor, features: Tensor, l2: Tensor, dtype: torch.dtype
) -> LinearMap:
    # The caller deals with the mean over classes; any ordinary curvature will do for it here.
    classes = classes + 1 / len(classes) ** 2
    spectrum, basis = torch.linalg.eigh(classes) if classes.ndim == 2 else (classes, None)
    # Directions in class space whose curvatures are within a small factor share one inverse.
    spectrum = spectrum.clamp_min(1e-5 * spectrum.max())
    band = ((spectrum.max() / spectrum).log() / math.log(_BAND_WIDTH)).long()
    groups = [(band == value).nonzero()[:, 0] for value in band.unique()]
    means = torch.stack([spectrum[group].mean() for group in groups])
    inverses = [_inverse(mean * features, l2, dtype) for mean in means]

    def apply(vector: Tensor) -> Tensor:
        vector = vector.clone() if basis is None else basis.T @ vector
        for group, inverse in zip(groups, inverses):
            vector[group] = _times(inverse, vector[group])
        return vector if basis is None else basis @ vector

    return apply


def _times(inverse: Tensor, vectors: Tensor) -> Tensor:
    return row_products(vectors.to(inverse.dtype), inverse.T).double()


def _inverse(matrix: Tensor, l2: Tensor, dtype: torch.dtype) -> Tensor:
    """Of `matrix + diag(l2)`, explicitly: a product is much faster than two triangular solves."""
    matrix.diagonal().add_(l2)
    eye = torch.eye(len(matrix), dtype=dtype, device=matrix.device)
    root = torch.linalg.solve_triangular(cholesky(matrix).to(dtype), eye, upper=False).T
    inverse = row_products(root, root)
    inverse.diagonal().mul_(1 + 100 * torch.finfo(dtype).eps)  # so that rounding leaves it positive
    return inverse
