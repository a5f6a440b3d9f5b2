"""Many ridge problems of one shape, solved together by Newton's method."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.curvature import Curvature, SoftmaxCurvature

_MAX_FACTORED_PARAMETERS = 200
_MAX_CG_STEPS = 500


@dataclass(frozen=True)
class Batch:
    """B problems in float64. Coefficients have shape (B, k, d + 1), with the intercept last."""

    x: Tensor  # (B, n, d + 1): centred columns, then ones
    y: Tensor  # (B, n, 1)
    share: Tensor  # (B, n, 1): row weights that sum to one
    l2: Tensor  # (B, 1, d + 1)
    free: Tensor  # (B, k, 1): false for a class with no rows, whose coefficients stay zero

    @property
    def family(self) -> Family:
        return Bernoulli() if self.free.shape[1] == 1 else Categorical(self.free.shape[1])

    def logits(self, theta: Tensor) -> Tensor:
        z = (theta @ self.x.mT).mT
        return z if z.shape[2] == 1 else z.masked_fill(~self.free.mT, -1e30)

    def value(self, theta: Tensor, z: Tensor) -> Tensor:
        ridge = (self.l2 * theta**2).sum((1, 2)) / 2
        return (self.share * self.family.loss(z, self.y)).sum((1, 2)) + ridge

    def gradient(self, theta: Tensor, z: Tensor) -> Tensor:
        """Autograd can follow this back to x, the weights and the penalty."""
        if z.shape[2] == 1:
            residual = self.family.residual(z, self.y)
        else:
            residual = torch.softmax(z, 2) - F.one_hot(self.y[..., 0], z.shape[2])
        return ((self.share * residual).mT @ self.x + self.l2 * theta) * self.free

    def solve(self, z: Tensor, right: Tensor, accuracy: float) -> Tensor:
        """`inverse(Hessian) @ right`. Conjugate gradients leave `accuracy` of the residual."""
        (count, k, width), right = right.shape, right * self.free
        scale = self.share if k > 1 else self.share * self.family.curvature(z, self.y).diagonal()
        p = torch.softmax(z, 2) if k > 1 else None
        if k * width <= _MAX_FACTORED_PARAMETERS:
            factor, _ = torch.linalg.cholesky_ex(self._hessian(scale, p))
            return torch.cholesky_solve(right.reshape(count, -1, 1), factor).view(right.shape)

        flat = scale.flatten(0, 1)
        curvature = Curvature(flat) if p is None else SoftmaxCurvature(flat, p.flatten(0, 1))

        def product(vector: Tensor) -> Tensor:
            moved = curvature.times((self.x @ vector.mT).flatten(0, 1)).view(z.shape)
            result = moved.mT @ self.x + self.l2 * vector
            result[..., -1] += vector[..., -1].sum(1, keepdim=True) * self._anchor
            return result * self.free

        typical = curvature.diagonal().view(z.shape).mean(2, keepdim=True)
        return _conjugate_gradients(product, self._preconditioner(typical), right, accuracy)

    @property
    def _anchor(self) -> float:
        """Curvature for the sum of softmax's intercepts, which is otherwise free."""
        return 0.0 if self.free.shape[1] == 1 else 1 / self.free.shape[1] ** 2

    def _hessian(self, scale: Tensor, p: Tensor | None) -> Tensor:
        (count, k, _), width = self.free.shape, self.x.shape[2]
        if p is None:
            hessian = self.x.mT @ (scale * self.x)
        else:
            outer = ((p * scale.sqrt())[..., None] * self.x[:, :, None]).flatten(2)
            hessian = -outer.mT @ outer
            blocks = hessian.view(count, k, width, k, width)
            for c in range(k):
                blocks[:, c, :, c] = self.x.mT @ (scale * (p * (1 - p))[..., c, None] * self.x)
            blocks[:, :, -1, :, -1] += self._anchor * (self.free & self.free.mT)
        hessian.diagonal(dim1=1, dim2=2).add_((self.l2 + ~self.free).flatten(1))
        return hessian

    def _preconditioner(self, scale: Tensor) -> LinearMap:
        n, width = self.x.shape[1:]
        total = scale.sum(1, keepdim=True) + 1e-12
        if width > n:
            # In the rows' own span the problem is small, and elsewhere it is the ridge alone.
            diagonal = self.l2 + (scale.mT @ self.x**2)[..., :-1].mean(2, keepdim=True)
            return lambda vector: vector / torch.cat([diagonal[..., :-1], total], 2)
        features = self.x.mT @ (scale * self.x) + torch.diag_embed(
            self.l2[:, 0] + 1e-9 * total[:, 0]
        )
        inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(features).L)
        return lambda vector: vector @ inverse


def newton(batch: Batch, tolerance: float, max_iter: int) -> tuple[Tensor, Tensor]:
    """The coefficients, and each problem's relative gap."""
    theta = batch.x.new_zeros(*batch.free.shape[:2], batch.x.shape[2])
    z = batch.logits(theta)
    value = batch.value(theta, z)
    for iteration in range(max_iter + 1):
        gradient = batch.gradient(theta, z)
        step = -batch.solve(z, gradient, accuracy=1e-3)
        if step.shape[1] > 1:  # inexact solves would let the classes' common shift drift
            step -= batch.free * step.sum(1, keepdim=True) / batch.free.sum(1, keepdim=True)
        slope = (gradient * step).sum((1, 2))
        gap = slope.abs() / 2 / value.clamp_min(1e-6)
        done = gap <= tolerance
        if (done | gap.isnan()).all() or iteration == max_iter:
            break
        # Each problem halves its own step. The allowance is for rounding near the minimum.
        size = (~gap.isnan()).double()
        for _ in range(40):
            trial = theta + (size[:, None, None] * step).nan_to_num(0.0)
            z = batch.logits(trial)
            reached = batch.value(trial, z)
            worse = ~(reached <= value + 1e-4 * size * slope.nan_to_num(0.0) + 1e-13 * value)
            if not worse.any():
                break
            size = torch.where(worse, size / 2, size)
        theta, value = trial, reached
    return torch.where(done[:, None, None], theta + step, theta), gap


def _conjugate_gradients(
    product: LinearMap, precondition: LinearMap, right: Tensor, accuracy: float
) -> Tensor:
    def inner(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    solution, residual, search = torch.zeros_like(right), right, precondition(right)
    norm = first = inner(residual, search)
    for _ in range(_MAX_CG_STEPS):
        going = norm > accuracy**2 * first
        if not going.any():
            break
        curved = product(search)
        length = torch.where(going, norm / inner(search, curved), 0.0)
        solution, residual = solution + length * search, residual - length * curved
        preconditioned = precondition(residual)
        norm, before = inner(residual, preconditioned), norm
        search = preconditioned + torch.where(going, norm / before, 0.0) * search
    return solution
