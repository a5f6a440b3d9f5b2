"""Softmax on the CPU, where there are few classes in all, or few that a row has not ruled out."""

from functools import cached_property
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.objective.passes.plain import Passes

_NOTABLE = 0.1
_MAX_SHARE_IN_PLAY = 0.6  # of the classes; with more, whole matrix products are faster
_MIN_WIDTH_FOR_SKIPPING = 128  # against the fused product
_MAX_FUSED_COLUMNS = 4096  # a block has to stay in cache
_ALWAYS_FEW = 8
_MAX_FUSED_WORK, _MIN_COUNTED_WIDTH = 4096, 64  # multiply-adds for a row's logits


class FewClassPasses(Passes):
    _used_kernel = False
    _flexibility: Tensor | None = None

    @property
    def path(self) -> str:
        return "numba" if self._is_fused or self._used_kernel else "torch"

    @cached_property
    def _is_fused(self) -> bool:
        """Whether the products are so narrow that a library's are no faster than the kernel's."""
        X, classes = self.rows.like, self.family.outputs
        width = X.shape[1] * 4 / X.dtype.itemsize  # libraries gain less in float64
        is_narrow = classes * max(width, _MIN_COUNTED_WIDTH) <= _MAX_FUSED_WORK
        return X.shape[1] <= _MAX_FUSED_COLUMNS and (classes <= _ALWAYS_FEW or is_narrow)

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        if not self._is_fused:
            return super().loss_and_gradient(theta, low_precision)
        kernel = import_module("torch_logreg.kernels.numba_classes").loss_and_gradient
        X, coefficients, logits = self.rows.like, self.scaling.unscale(theta), None
        if self.keeps_logits:
            logits = torch.empty(len(theta), len(X), dtype=X.dtype)
        loss, gradient = self.rows.total(
            kernel(*chunk.X.operands, chunk.y, chunk.weight, chunk.offset, *coefficients, logits)
            for chunk in self.rows.chunks()
        )
        if logits is not None:
            self._kept = theta, list(logits.T.split(X.block_rows(len(theta))))
        return loss, self.scaling.pull_back(gradient)

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        if not self.keeps_logits:
            return super().hessian_product(theta)
        logits, block = [z for _, z in self.logits(theta)], next(self.rows.chunks())
        if (p := self._in_play(logits, ridge)) is not None:
            self._used_kernel = True
            kernel = import_module("torch_logreg.kernels.numba_softmax").hessian_product
        elif self._is_fused:
            p = torch.cat([z.T for z in logits], 1).softmax(0)
            kernel = import_module("torch_logreg.kernels.numba_classes").hessian_product
        else:
            return super().hessian_product(theta)
        return lambda vector: self.scaling.pull_back(
            kernel(*block.X.operands, p, block.weight, *self.scaling.unscale(vector))
        )

    def _in_play(self, logits: list[Tensor], ridge: Tensor | None) -> Any:
        """The classes that each row has not ruled out; None where skipping would not pay."""
        X, classes = self.rows.like, self.family.outputs
        assert isinstance(X, DenseMatrix)
        is_narrow = self._is_fused and X.shape[1] < _MIN_WIDTH_FOR_SKIPPING
        if is_narrow or not X.values.is_contiguous():
            return None
        p = self.family.mean(torch.cat(logits)).contiguous()
        class_bars, row_bars = p.new_zeros(classes), p.new_zeros(len(p))
        if ridge is not None and (ridge[:-1] > 0).all():
            # What is skipped is small beside its class's mean curvature, and beside the ridge.
            class_bars = _NOTABLE * torch.addcmul(p, p, p, value=-1).mean(0)
            row_bars = 0.25 / self._row_flexibility(ridge)[:, 0]
        playing = import_module("torch_logreg.kernels.numba_softmax").in_play(
            p, class_bars, row_bars
        )
        return playing if playing.counts.mean() <= _MAX_SHARE_IN_PLAY * classes else None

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
