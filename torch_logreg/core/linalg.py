"""Small pieces of linear algebra."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]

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


def inverse_of(matrix: Tensor) -> LinearMap:
    """Multiplication by the inverse, for tensors of any shape with one entry per matrix row."""
    factor = cholesky(matrix)
    return lambda vector: torch.cholesky_solve(vector.reshape(-1, 1), factor).view(vector.shape)


def is_positive_definite(matrix: Tensor) -> bool:
    return not torch.linalg.cholesky_ex(matrix).info


def least_pivot(matrix: Tensor) -> float:
    """The least share of any column's variance that the columns before it leave unexplained."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return 0.0 if failed else float((factor.diagonal() ** 2 / matrix.diagonal()).min())


def is_well_conditioned(matrix: Tensor, dtype: torch.dtype) -> bool:
    return least_pivot(matrix) > MIN_TRUSTED_PIVOT[dtype]


def top_eigenvalue(product: LinearMap, like: Tensor) -> float:
    """By power iteration, which approaches it from below."""
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)
    for _ in range(12):
        vector = product(vector / math.sqrt(dot(vector, vector)))
    return math.sqrt(dot(vector, vector))
