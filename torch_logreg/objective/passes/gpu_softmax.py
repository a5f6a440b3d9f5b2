"""Softmax passes on a GPU: two matrix products per block of rows, with a fused step between.

Passes that only steer (early gradients, and Hessian products) use float16 operands with float32
sums, which is ten times faster. They standardise each block first, so that it fits that range.
No logits outlive their block.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.rows import Block
from torch_logreg.kernels import triton_softmax
from torch_logreg.kernels.triton_softmax import MAX_CLASSES
from torch_logreg.objective.passes.plain import Passes

__all__ = ["MAX_CLASSES", "GpuSoftmaxPasses"]

_ALIGNMENT = 16  # tensor cores want rows of whole 16-value groups


class GpuSoftmaxPasses(Passes):
    has_low_precision_pass = True

    @property
    def path(self) -> str:
        return "triton"

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        if not (low_precision and self._has_no_offset):
            return super().loss_and_gradient(theta)
        weights = self._padded(theta).half()

        def sums(block: Block, x: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
            products = _product(x, weights.T)
            losses, residuals = triton_softmax.losses_and_residuals(
                products, len(theta), block.y, weight
            )
            return losses.sum(dtype=torch.float64), _product(residuals.T, x)

        loss, gradient = self.rows.total(sums(*part) for part in self._half_blocks())
        return loss * self._largest_weight, self._trimmed(gradient, theta) * self._largest_weight

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        if not self._has_no_offset:
            return super().hessian_product(theta)
        weights = self._padded(theta).half()

        def product(vector: Tensor) -> Tensor:
            size = vector.abs().max().clamp_min(1e-300)
            both = torch.cat([weights, self._padded(vector / size).half()])

            def sums(x: Tensor, weight: Tensor | None) -> tuple[Tensor]:
                moved = triton_softmax.curvature_times(_product(x, both.T), len(theta), weight)
                return (_product(moved.T, x),)

            total = self.rows.total(sums(x, weight) for _, x, weight in self._half_blocks())[0]
            return self._trimmed(total, theta) * (size * self._largest_weight)

        return product

    @cached_property
    def _has_no_offset(self) -> bool:
        return all(chunk.offset is None for chunk in self.rows.sample(1).chunks())

    @cached_property
    def _largest_weight(self) -> float:
        weights = (chunk.weight for chunk in self.rows.chunks())
        return self.rows.merge((1.0 if w is None else float(w.max()) for w in weights), max)

    def _half_blocks(self) -> Iterator[tuple[Block, Tensor, Tensor | None]]:
        """Each block with its standardised values, then a column of ones, then padding."""
        centre, multiplier = self.scaling.centre.float(), self.scaling.multiplier.float()
        width, largest = _aligned(len(centre) + 1), self._largest_weight  # which all ranks ask for
        for block in self.rows.blocks(self.family.outputs):
            assert isinstance(block.X, DenseMatrix)
            x = triton_softmax.standardised(block.X.values, centre, multiplier, width)
            yield block, x, None if block.weight is None else block.weight / largest

    @staticmethod
    def _padded(theta: Tensor) -> Tensor:
        classes, width = theta.shape
        padding = (0, _aligned(width) - width, 0, _aligned(classes) - classes)
        return torch.nn.functional.pad(theta, padding)

    @staticmethod
    def _trimmed(padded: Tensor, theta: Tensor) -> Tensor:
        return padded[: theta.shape[0], : theta.shape[1]]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.is_cpu:  # under Triton's interpreter
        return a.float() @ b.float()
    return torch.mm(a, b, out_dtype=torch.float32)
