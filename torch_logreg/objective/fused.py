"""Passes that hand the work to compiled kernels, and the choice among them."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import torch
from torch import Tensor

from torch_logreg.core.families import Categorical, Family
from torch_logreg.core.objective import LinearMap
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.kernels.backend import FUSED_FAMILIES, GAUSSIAN
from torch_logreg.objective.few_classes import FewClassPasses
from torch_logreg.objective.passes import Passes
from torch_logreg.objective.small import SmallPasses, is_small
from torch_logreg.objective.sparse_softmax import SparseSoftmaxPasses, is_very_sparse

# Up to here, writing the logits down costs a dense pass nothing, and spares one for the curvature.
_MOST_KEPT_ROWS = 2**17


def fastest_passes(rows: Rows, family: Family, scaling: Scaling) -> Passes:
    X = rows.like
    if isinstance(X, DenseMatrix):
        if is_small(rows, family.outputs):
            return SmallPasses(rows, family, scaling)
        if type(family) is Categorical and X.backend == "numba" and X.kernels():
            return FewClassPasses(rows, family, scaling)
        if type(family) is Categorical and X.backend == "triton" and X.dtype == torch.float32:
            from torch_logreg.objective.gpu_softmax import MOST_CLASSES, GpuSoftmaxPasses

            if family.outputs <= MOST_CLASSES and X.stored and scaling.has_intercept:
                return GpuSoftmaxPasses(rows, family, scaling)
    if type(family) is Categorical and is_very_sparse(X):
        return SparseSoftmaxPasses(rows, family, scaling)
    if type(family) in FUSED_FAMILIES and (kernels := X.kernels()):
        return FusedPasses(rows, family, scaling, kernels)
    return Passes(rows, family, scaling)


class FusedPasses(Passes):
    """One output: logits, loss and gradient from a single read of X."""

    def __init__(self, rows: Rows, family: Family, scaling: Scaling, kernels: ModuleType) -> None:
        super().__init__(rows, family, scaling)
        self.kernels = kernels

    @property
    def path(self) -> str:
        return self.rows.like.backend

    def loss_and_gradient(self, theta: Tensor, rough: bool = False) -> tuple[Tensor, Tensor]:
        family, rows = FUSED_FAMILIES[type(self.family)], self.rows
        is_worth_keeping = rows.like.sparse or rows.count <= _MOST_KEPT_ROWS
        if not (self.keeps_logits and self.path == "numba" and is_worth_keeping):
            return self._fused(family, rows.chunks(), theta)
        logits = theta.new_empty(rows.count, 1)
        sums = self._fused(family, rows.chunks(), theta, logits)
        self._kept = theta, list(logits.split(rows.like.block_rows(1)))
        return sums

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        if not self.rows.resident:
            return super().hessian_product(theta)
        # X'W(Xv) is the gradient at v of least squares with weights W and targets of zero.
        weight = self.row_curvatures(theta)
        chunk = next(self.rows.chunks())
        chunk = replace(chunk, y=torch.zeros_like(weight), weight=weight, offset=None)
        return lambda vector: self._fused(GAUSSIAN, iter([chunk]), vector)[1]

    def _curved_moments(self, theta: Tensor) -> list[Tensor]:
        if not self.rows.resident or self.rows.like.sparse:
            return super()._curved_moments(theta)
        weight = self.row_curvatures(theta)
        moments = self.rows.like.moments(weight)
        return [torch.cat([moments[0], weight.sum(0)])[None], moments[1:2]]

    def _fused(
        self, family: int, chunks: Iterator[Block], theta: Tensor, *logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        slopes, intercept = self.scaling.unscale(theta)

        def sums(chunk: Block) -> tuple[Tensor, Tensor]:
            columns = *chunk.X.operands, chunk.y, chunk.weight, chunk.offset
            return self.kernels.loss_and_gradient(family, *columns, slopes, intercept, *logits)

        loss, gradient = self.rows.total(map(sums, chunks))
        return loss, self.scaling.pull_back(gradient)
