"""Second derivatives of each row's loss with respect to its logits."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Curvature:
    """One small matrix for each row.

    With one output it is the number `scale`. With several it is `scale * (diag(p) - p p')`,
    the covariance of a one-hot draw from `probabilities`, and is never formed.
    """

    scale: Tensor  # (n, 1)
    probabilities: Tensor | None = None  # (n, K)

    def weighted(self, weight: Tensor | None) -> "Curvature":
        if weight is None:
            return self
        return Curvature(self.scale * weight.to(self.scale.dtype), self.probabilities)

    def times(self, change: Tensor) -> Tensor:
        """How the residuals move when the logits move by `change`, which is overwritten."""
        if self.probabilities is not None:
            change *= self.probabilities
            change.addcmul_(self.probabilities, change.sum(1, keepdim=True), value=-1)
        return change.mul_(self.scale)

    def diagonal(self) -> Tensor:
        if self.probabilities is None:
            return self.scale
        return self.scale * self.probabilities * (1 - self.probabilities)

    def summed(self) -> Tensor:
        """The (k, k) sum of the rows' matrices."""
        if self.probabilities is None:
            return self.scale.sum(0, keepdim=True)
        total = -(self.probabilities * self.scale).T @ self.probabilities
        total.diagonal().copy_(self.diagonal().sum(0))
        return total
