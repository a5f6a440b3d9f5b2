"""The covariance of the coefficients, and the inverse of the information that it starts from."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import cholesky, largest
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.families.base import derivative
from torch_logreg.families.curvature import Curvature
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective
from torch_logreg.objective.passes.profiled import ProfiledPasses

Kind = Literal["observed", "expected", "hc0", "hc3", "cluster", "sampling"]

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
    joint: Tensor | None = None  # of the one block, and after it the family's own parameters

    @property
    def whole(self) -> list[tuple[list[int], Tensor]]:
        return self.blocks if self.joint is None else [([0], self.joint)]

    def own_errors(self) -> list[float] | None:
        own = None if self.joint is None else self.joint.diagonal()[self.unknown.shape[1] :]
        return own.sqrt().tolist() if own is not None and (own > 0).all() else None

    def std_errors(self) -> Tensor:
        errors = torch.full(self.unknown.shape, math.nan, dtype=torch.float64, device="cpu")
        for outputs, matrix in self.blocks:
            errors[outputs] = matrix.diagonal().clamp_min(0).sqrt().view(len(outputs), -1)
        return errors.masked_fill(self.unknown, math.nan)

    def delta_method(self, jacobian: Tensor) -> Tensor:
        """The errors of smooth functions whose derivatives have shape (..., k, d + 1).

        Those in the family's own parameters, if it has any, come last.
        """
        parts = ((jacobian[..., outputs, :].flatten(-2), matrix) for outputs, matrix in self.whole)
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


def in_data_units(matrix: Tensor, objective: Objective) -> Tensor:
    """From the covariance of theta and any own parameters. Softmax is against its first class."""
    scaling, k = objective.scaling, objective.family.outputs

    def convert(rows: Tensor) -> Tensor:
        size = k * (len(scaling.centre) + 1)
        theta, own = rows[:, :size].reshape(len(rows), k, -1) * (1 - scaling.idle), rows[:, size:]
        slopes, intercept = scaling.to_coefficients(theta if k == 1 else theta - theta[:, :1])
        own = own - intercept if objective.family.absorbs_intercept else own
        coefficients = torch.cat([intercept[..., None] * scaling.has_intercept, slopes], -1)
        return torch.cat([coefficients.flatten(1), own], 1)

    return convert(convert(matrix).T).cpu()


def joint_inverse(objective: Objective, theta: Tensor) -> tuple[Objective, Tensor]:
    """As `inverse_information`, with the family's own parameters after theta."""
    if not objective.family.own_names:
        return inverse_information(objective, theta)
    objective, count = objective.in_float64(), len(objective.family.own_names)
    sums = objective.sums
    hessian = Hessian(objective, theta).dense(rule=sums.curvature) * objective.totals.weight
    if not isinstance(sums, ProfiledPasses) or sums.family.is_at_a_limit:
        return objective, pad(torch.cholesky_inverse(cholesky(hessian)), (0, count, 0, count))
    coupling, own = sums.coupling(theta)
    joint = torch.cat([torch.cat([hessian, coupling.T], 1), torch.cat([coupling, own], 1)])
    return objective, torch.cholesky_inverse(cholesky(joint))


def expected_inverse(objective: Objective, theta: Tensor) -> Tensor:
    """Of Fisher's information, which R's `glm` uses. Own parameters count as known."""
    family = objective.family

    def expected(block: Block, z: Tensor) -> Curvature:
        information = derivative(family.mean, z) ** 2 / family.variance(z)
        return Curvature(information.nan_to_num(0.0, 0.0)).weighted(block.weight)

    hessian = Hessian(objective.in_float64(), theta).dense(rule=expected)
    return torch.cholesky_inverse(cholesky(hessian)) / objective.totals.weight


def inverse_information(objective: Objective, theta: Tensor) -> tuple[Objective, Tensor]:
    """The objective in the precision that errors need, and `inverse(X'WX)` for theta."""
    hessian = Hessian(objective, theta).dense()
    inverse = torch.cholesky_inverse(factor := cholesky(hessian))
    inflation = largest(inverse.diagonal() * hessian.diagonal())
    if not (objective.is_float64 or inflation < _MAX_INFLATION_IN_FLOAT32):
        return inverse_information(objective.in_float64(), theta)
    if len(theta) == 1 and objective.family.has_plain_hessian and inflation > _ILL_CONDITIONED:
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
