"""The Hessian for conjugate gradients on wide, sparse softmax; in float32 where a ridge allows."""

from functools import cached_property

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.kernels import numba_wide_softmax as kernels
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective
from torch_logreg.objective.passes.wide_softmax import WideSoftmaxPasses

_RIDGE_FOR_FLOAT32 = 1e-6


class WideSoftmaxHessian(Hessian):
    """Each product, and each preconditioned vector, is written over the one before."""

    def __init__(self, objective: Objective, theta: Tensor, damping: Tensor | None = None) -> None:
        super().__init__(objective, theta, damping)
        sums = objective.sums
        assert isinstance(sums, WideSoftmaxPasses)
        is_safe = bool((objective.penalty.l2[:-1] >= _RIDGE_FOR_FLOAT32).all())
        self._x = x = sums.narrow if is_safe else sums.precise
        ((block, z),) = sums.logits(theta)
        weight = z.new_ones(len(z)) if block.weight is None else block.weight[:, 0]
        self._curvature = z.to(x.dtype).softmax(1), (weight / self._weight).to(x.dtype)
        self._ridge = torch.stack([self._l2, objective.anchor], 1).to(x.dtype)
        self._moves, self._product = x.empty(*z.shape), x.empty(*theta.T.shape).T

    def working_copy(self, vector: Tensor) -> Tensor:
        return self._x.empty(*vector.T.shape).T.copy_(vector)

    def product(self, vector: Tensor) -> Tensor:
        self.objective.count_pass()
        moves = self._x.times(vector, self._curvature, self._moves)
        return self._x.transposed_times(moves, (vector, self._ridge), self._product)

    @cached_property
    def diagonal(self) -> Tensor:
        self.objective.count_pass()
        p, weight = self._curvature
        variances = torch.addcmul(p, p, p, value=-1).mul_(weight[:, None])
        diagonal = self._x.squared().transposed_times(variances).clamp_min_(0)
        return diagonal.add_(self._ridge[:, 0].clamp_min(1e-30))

    def preconditioner(self) -> LinearMap:
        inverse, out = self.diagonal.reciprocal().T.numpy(), self._x.empty(*self.theta.T.shape)
        of_mean = (1 / (1 / len(self.theta) + self._ridge[:, 0])).numpy()

        def apply(vector: Tensor) -> Tensor:
            kernels.precondition(inverse, of_mean, vector.T.contiguous().numpy(), out.numpy())
            return out.T

        return apply
