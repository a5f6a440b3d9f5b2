"""Second derivatives of each row's loss with respect to its logits: a small matrix for each row."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor


@dataclass(frozen=True)
class Curvature:
    """With one output or independent ones, the matrix is diagonal, and `scale` is that."""

    scale: Tensor  # (n, k); in a subclass, (n, 1)
    is_diagonal: ClassVar[bool] = True  # whether nothing lies between one row and another

    def weighted(self, weight: Tensor | None) -> Self:
        if weight is None:
            return self
        return replace(self, scale=self.scale * weight.to(self.scale.dtype))

    def times(self, change: Tensor) -> Tensor:
        """How the residuals move when the logits move by `change`, which may be overwritten."""
        return change.mul_(self.scale)

    def diagonal(self) -> Tensor:
        return self.scale

    def summed(self) -> Tensor:
        """The (k, k) sum of the rows' matrices."""
        return self.scale.sum(0).diag()

    def entries(self) -> Tensor:
        """Each row's matrix, flattened to (n, k * k)."""
        return self.scale.diag_embed().flatten(1)


@dataclass(frozen=True)
class SoftmaxCurvature(Curvature):
    """`scale * (diag(p) - p p')`, the covariance of a one-hot draw, which is never formed."""

    p: Tensor  # (n, K)

    def times(self, change: Tensor) -> Tensor:
        change *= self.p
        return change.addcmul_(self.p, change.sum(1, keepdim=True), value=-1).mul_(self.scale)

    def diagonal(self) -> Tensor:
        return self.scale * self.p * (1 - self.p)

    def summed(self) -> Tensor:
        total = -(self.p * self.scale).T @ self.p
        total.diagonal().copy_(self.diagonal().sum(0))
        return total

    def entries(self) -> Tensor:
        matrices = -(self.p * self.scale)[:, :, None] * self.p[:, None]
        own = matrices.diagonal(dim1=1, dim2=2).zero_()
        own.copy_(-matrices.sum(2))  # which has the digits that 1 - p would lose
        return matrices.flatten(1)


@dataclass(frozen=True)
class MatrixCurvature(Curvature):
    """`scale * matrices`, for any other loss with several outputs."""

    matrices: Tensor  # (n, K, K)

    def times(self, change: Tensor) -> Tensor:
        return (self.matrices @ change[..., None])[..., 0].mul_(self.scale)

    def diagonal(self) -> Tensor:
        return self.scale * self.matrices.diagonal(dim1=1, dim2=2)

    def summed(self) -> Tensor:
        return (self.scale[..., None] * self.matrices).sum(0)

    def entries(self) -> Tensor:
        return self.scale * self.matrices.flatten(1)
