"""The covariance of the coefficients, and the inverse of the information that it starts from."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import cholesky, largest
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import Scaling, standardised_blocks
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective

Kind = Literal["observed", "hc0", "hc3", "cluster", "sampling"]

# Forming X'WX squares the condition number. That costs digits worth having from these
# variance inflation factors on.
_MAX_INFLATION_IN_FLOAT32, _ILL_CONDITIONED = 100.0, 1e5


@dataclass(frozen=True)
class Covariance:
    """Of coefficients of shape (k, d + 1), in the data's units with the intercept first.

    It is on the CPU. Outputs that were fitted apart have a block each.
    """

    kind: Kind
    blocks: list[tuple[list[int], Tensor]]  # some outputs, and the matrix of their coefficients
    unknown: Tensor  # a mask of the coefficients that are fixed, or held by a ridge
    n_clusters: list[int] = field(default_factory=list)

    def std_errors(self) -> Tensor:
        errors = torch.full(self.unknown.shape, math.nan, dtype=torch.float64, device="cpu")
        for outputs, matrix in self.blocks:
            errors[outputs] = matrix.diagonal().clamp_min(0).sqrt().view(len(outputs), -1)
        return errors.masked_fill(self.unknown, math.nan)

    def delta_method(self, jacobian: Tensor) -> Tensor:
        """The errors of smooth functions whose derivatives have shape (..., k, d + 1)."""
        parts = ((jacobian[..., outputs, :].flatten(-2), matrix) for outputs, matrix in self.blocks)
        variances = torch.stack([((rows @ matrix) * rows).sum(-1) for rows, matrix in parts])
        return variances.sum(0).clamp_min(0).sqrt()

    def among(self, chosen: Tensor) -> Tensor:
        """The matrix for a mask of coefficients, with NaN for what is not known."""
        place = (chosen.ravel().cumsum(0) - 1).view(chosen.shape)
        whole = self.blocks[0][1].new_full((int(chosen.sum()),) * 2, math.nan)
        for outputs, matrix in self.blocks:
            own = (chosen & ~self.unknown)[outputs].ravel()
            at = place[outputs].ravel()[own]
            whole[at[:, None], at] = matrix[own][:, own]
        return whole


def checked_robust(robust: Any) -> Kind | None:
    """The kind of errors that the option `robust` asks for, if it asks for any."""
    if isinstance(robust, str) and robust.lower() in ("hc0", "hc3"):
        return "hc0" if robust.lower() == "hc0" else "hc3"
    if robust not in (None, False, True):
        raise InputError(f"robust must be True, False, 'HC0' or 'HC3', not {robust!r}.")
    return "hc0" if robust else None


def in_data_units(matrix: Tensor, scaling: Scaling) -> Tensor:
    """From the covariance of theta. Softmax is against its first class."""

    def convert(rows: Tensor) -> Tensor:
        theta = rows.reshape(len(rows), -1, len(scaling.centre) + 1)
        theta = theta if theta.shape[1] == 1 else theta - theta[:, :1]
        slopes, intercept = scaling.to_coefficients(theta)
        return torch.cat([intercept[..., None] * scaling.has_intercept, slopes], -1).flatten(1)

    return convert(convert(matrix).T).cpu()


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
