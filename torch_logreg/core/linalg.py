"""Small pieces of linear algebra."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torch_logreg.core.arrow import ArrowMatrix

LinearMap = Callable[[Tensor], Tensor]
Symmetric = Tensor | ArrowMatrix

# A Gram matrix holds each column's unexplained share squared. Below this, rounding may hide it.
MIN_TRUSTED_PIVOT = {torch.float64: 1e-7, torch.float32: 1e-4}


def dot(a: Tensor, b: Tensor) -> float:
    if a.ndim == 2 and not a.is_contiguous():  # by columns, which `ravel` would copy
        a, b = a.T, b.T
    return torch.dot(a.ravel(), b.ravel()).item()


def largest(values: Tensor) -> float:
    """The greatest magnitude. Comparing this is several times faster than comparing each."""
    return values.abs().max().item()


def cholesky(matrix: Tensor) -> Tensor:
    """A Cholesky factor, with the diagonal raised just enough where rounding needs it."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not failed:
        return factor
    diagonal = matrix.diagonal().abs()
    diagonal = torch.where(diagonal > 0, diagonal, 1.0)
    for exponent in range(-14, 10, 2):
        factor, failed = torch.linalg.cholesky_ex(matrix + torch.diag(diagonal * 10.0**exponent))
        if not failed:
            return factor
    return torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)


def inverse_of(matrix: Symmetric) -> LinearMap:
    """Multiplication by the inverse, for tensors of any shape with one entry per matrix row."""
    if isinstance(matrix, ArrowMatrix):
        factor = cholesky(matrix.schur_complement)
        return lambda vector: matrix.solve(vector.reshape(-1, 1), factor).view(vector.shape)
    factor = cholesky(matrix)
    return lambda vector: torch.cholesky_solve(vector.reshape(-1, 1), factor).view(vector.shape)


def is_positive_definite(matrix: Tensor) -> bool:
    return not torch.linalg.cholesky_ex(matrix).info


def least_pivot(matrix: Symmetric) -> float:
    """The least share of any column's variance that the columns before it leave unexplained."""
    if isinstance(matrix, ArrowMatrix):
        return min(_least_pivot(matrix.blocks), _least_pivot(matrix.schur_complement, matrix.rest))
    return _least_pivot(matrix)


def _least_pivot(matrices: Tensor, before_elimination: Tensor | None = None) -> float:
    factor, failed = torch.linalg.cholesky_ex(matrices)
    whole = matrices if before_elimination is None else before_elimination
    shares = factor.diagonal(0, -2, -1) ** 2 / whole.diagonal(0, -2, -1)
    return 0.0 if failed.any() else float(shares.min())


def is_well_conditioned(matrix: Symmetric, dtype: torch.dtype) -> bool:
    return least_pivot(matrix) > MIN_TRUSTED_PIVOT[dtype]


def top_eigenvalue(product: LinearMap, like: Tensor) -> float:
    """By power iteration, which approaches it from below."""
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)
    for _ in range(12):
        vector = product(vector / math.sqrt(dot(vector, vector)))
    return math.sqrt(dot(vector, vector))
