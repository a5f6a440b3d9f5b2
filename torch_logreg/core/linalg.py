"""Solving with a positive semi-definite matrix."""

import torch
from torch import Tensor

from torch_logreg.core.objective import LinearMap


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
