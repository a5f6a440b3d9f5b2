"""What leaving one row out does to a fit, by one Newton step (Pregibon, 1981).

With `Q = x' inverse(X'WX) x` for a row, its leverage is `W Q`, and without it its logit moves by
`Q r / (1 - W Q)`. With several outputs these are small matrices.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.rows import Block
from torch_logreg.families.base import Family

_MAX_LEVERAGE = 1 - 1e-10  # a row with a coefficient of its own has 1, and no residual


@dataclass(frozen=True)
class Leverage:
    """For one copy of each row of a block."""

    weight: Tensor  # (n, 1)
    hat: Tensor  # (n,)
    deleted_residual: Tensor  # (n, k), without the weight
    shift: Tensor  # (n, k): in the logits

    @staticmethod
    def of(family: Family, block: Block, x: Tensor, z: Tensor, bread: Tensor) -> "Leverage":
        """`x` has the standardised rows, and `bread` is the inverse for theta flattened."""
        n, k = z.shape
        weight = block.weights if block.frequency is None else block.weights / block.frequency
        variance = logit_variances(x, bread)
        hat = family.curvature(z, block.y).weighted(weight).entries().view(n, k, k) @ variance
        residual = family.residual(z, block.y)[..., None]
        if k == 1:
            deleted = residual / (1 - hat.clamp_max(_MAX_LEVERAGE))
        else:
            rest = torch.eye(k, dtype=z.dtype, device=z.device) - _MAX_LEVERAGE * hat
            deleted = torch.linalg.solve_ex(rest, residual).result
        shift = (variance @ deleted)[..., 0] * weight
        return Leverage(weight, hat.diagonal(0, 1, 2).sum(1), deleted[..., 0], shift)


def logit_variances(x: Tensor, covariance: Tensor) -> Tensor:
    """Q for each row of `x`, of shape (n, k, k). `covariance` is of k rows of theta, flattened."""
    (n, width), k = x.shape, len(covariance) // x.shape[1]
    halfway = x @ covariance.view(k, width, -1)
    return torch.einsum("anbp,np->nab", halfway.view(k, n, k, width), x)


def require_leverages(family: Family, what: str) -> None:
    if not family.has_plain_hessian:
        raise InputError(f"{what} need each row's leverage, which the {family.name} family lacks.")
