"""Softmax Hessian products on the CPU that skip the classes a row has already ruled out."""

from importlib import import_module

import torch
from torch import Tensor

from torch_logreg.core.objective import LinearMap
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.objective.passes import Passes

# With more classes than this in play for each row, whole matrix products are faster.
_MOST_IN_PLAY = 12


class FewClassPasses(Passes):
    _used_kernel = False
    _flexibility: Tensor | None = None

    @property
    def path(self) -> str:
        return "numba" if self._used_kernel else "torch"

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        X = self.rows.like
        assert isinstance(X, DenseMatrix)
        if not (self.keeps_logits and X.values.is_contiguous()):
            return super().hessian_product(theta)
        logits = [z for _, z in self.logits(theta)]
        if _notable(self.family.mean(logits[0])).sum() > _MOST_IN_PLAY * len(logits[0]):
            return super().hessian_product(theta)

        p, weight = self.family.mean(torch.cat(logits)), next(self.rows.chunks()).weight
        if ridge is not None and (ridge[:-1] > 0).all():
            p *= _notable(p) | (p * self._row_flexibility(ridge) >= 0.25)
        if p.count_nonzero() > _MOST_IN_PLAY * len(p):
            return super().hessian_product(theta)

        self._used_kernel = True
        kernel = import_module("torch_logreg.kernels.numba_softmax").hessian_product
        return lambda vector: self.scaling.pull_back(
            kernel(X.values, X.shift, p, weight, *self.scaling.unscale(vector))
        )

    def _row_flexibility(self, ridge: Tensor) -> Tensor:
        """`weight * x' inverse(ridge) x`. Curvature below its inverse is lost beside the ridge."""
        if self._flexibility is None:
            dtype, parts = self.rows.like.dtype, []
            compliance = (self.scaling.multiplier**2 / ridge[:-1]).to(dtype)
            for block in self.blocks():
                squares = (block.X.dense() - self.scaling.remainder.to(dtype)).square_()
                part = (squares @ compliance)[:, None]
                parts.append(part if block.weight is None else part * block.weight.to(dtype))
            self._flexibility = torch.cat(parts)
        return self._flexibility


def _notable(p: Tensor) -> Tensor:
    """The probabilities that add more than a little to their class's curvature."""
    return p >= 0.1 * (p * (1 - p)).mean(0)
