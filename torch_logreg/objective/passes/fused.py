"""Passes for one output that hand the work to compiled kernels."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.base import Family
from torch_logreg.kernels.backend import GAUSSIAN, KERNEL_FAMILIES
from torch_logreg.objective.passes.plain import Passes

# Up to here, writing the logits down costs a dense pass nothing, and spares one for the curvature.
_MAX_KEPT_ROWS = 2**17


class FusedPasses(Passes):
    """One output: logits, loss and gradient from a single read of X."""

    def __init__(self, rows: Rows, family: Family, scaling: Scaling, kernels: ModuleType) -> None:
        super().__init__(rows, family, scaling)
        self.kernels = kernels

    @property
    def path(self) -> str:
        return self.rows.like.backend

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        family, rows = KERNEL_FAMILIES[str(self.family.kernel)], self.rows
        is_worth_keeping = rows.like.sparse or rows.count <= _MAX_KEPT_ROWS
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
