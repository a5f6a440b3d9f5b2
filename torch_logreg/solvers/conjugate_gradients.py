"""Preconditioned conjugate gradients, with an estimate of the decrease that is left."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, dot
from torch_logreg.solvers.iterate import Step

MAX_PRODUCTS = 250
_EIGENVALUE_SLACK = 4.0  # the factor by which one may have risen since an earlier step
_FLATTEST = 1e-10  # allowing for flatter directions would be chasing rounding


@dataclass
class ErrorBound:
    """A cautious bound on the decrease that a solve has missed, for when it would end the fit.

    A short run of conjugate gradients sees only steep directions, and can understate the gap.
    """

    inverse_ridge: Tensor | None  # the inverse Hessian's diagonal if the ridge were all of it
    ending_decrease: float = 0.0
    least_eigenvalue: float = 1.0  # of the preconditioned Hessian, in any step so far

    def hidden(self, residual: Tensor, norm: float) -> float:
        """What the residual may be hiding. `norm` is its square under the preconditioner."""
        hidden = norm / (_EIGENVALUE_SLACK * self.least_eigenvalue)
        if self.inverse_ridge is not None:
            hidden = max(hidden, dot(residual.square().sum(0).double(), self.inverse_ridge))
        return min(hidden, norm / _FLATTEST) / 2


def conjugate_gradients(
    product: LinearMap,
    precondition: LinearMap,
    gradient: Tensor,
    forcing: float,
    goal: float = 0.0,
    max_products: int = MAX_PRODUCTS,
    bound: ErrorBound | None = None,
) -> Step:
    """Solve `H direction = -gradient`, until at most `forcing` of the decrease is unclaimed.

    Stopping early would understate the gap, so the step's decrease includes what is left. That is
    at most `residual' P residual / 2` over the least eigenvalue of PH, which the iteration finds.
    """
    direction, residual = torch.zeros_like(gradient), -gradient
    search = precondition(residual).clone()
    norm = dot(residual, search)
    if not norm > 0 and precondition is not torch.clone:  # rounding has spoilt the preconditioner
        return conjugate_gradients(product, torch.clone, gradient, forcing, goal, max_products)
    claimed, left, least = 0.0, norm / 2, 1.0
    lengths: list[float] = []
    ratios: list[float] = []
    while norm > 0 and len(lengths) < max_products:
        curved = product(search)
        curvature = dot(search, curved)
        if not curvature > 0:
            direction = direction if lengths else search
            break
        length = norm / curvature
        direction.add_(search, alpha=length)
        residual.add_(curved, alpha=-length)
        claimed += length * norm / 2
        preconditioned = precondition(residual)
        norm, previous = dot(residual, preconditioned), norm
        torch.add(preconditioned, search, alpha=norm / previous, out=search)

        lengths.append(length)
        ratios.append(max(norm, 0.0) / previous)
        enough = max(forcing * claimed, goal / 2)
        # The least eigenvalue only falls, so it is looked up again only when it could matter.
        if norm <= 2 * least * enough or len(lengths) == max_products:
            least = min(_least_eigenvalue(lengths, ratios), least)
        left = max(norm, 0.0) / (2 * least)
        if bound is not None:
            bound.least_eigenvalue = min(bound.least_eigenvalue, least)
            if claimed + left <= bound.ending_decrease:
                hidden = bound.hidden(residual, norm)
                if hidden > bound.ending_decrease / 2:
                    left = hidden  # which stands, should the products run out
                    continue
        if left <= enough and len(lengths) > 1:
            break
    return Step(direction, claimed + left)


def _least_eigenvalue(lengths: list[float], ratios: list[float]) -> float:
    """From the Lanczos matrix that the coefficients of conjugate gradients spell out."""
    a, b = np.array(lengths), np.array(ratios[:-1])
    diagonal = 1 / a + np.append(0, b / a[:-1])
    lanczos = np.diag(diagonal) + np.diag(np.sqrt(b) / a[:-1], -1)
    return max(float(torch.linalg.eigvalsh(torch.from_numpy(lanczos))[0]), 1e-300)
