"""Passes for a dense problem too small to compile for, and so small enough to copy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.data.rows import Block, Rows
from torch_logreg.objective.passes.plain import CurvatureRule, Passes

_MAX_COPIED_VALUES = 2_000_000
_CACHED_VALUES = 2**18


def is_small(rows: Rows, outputs: int) -> bool:
    X = rows.like
    plain = rows.resident and X.backend == "torch" and X.dtype == torch.float64
    return plain and max(X.stored, len(X) * outputs) <= _MAX_COPIED_VALUES


class SmallPasses(Passes):
    """On a standardised copy of X with a column of ones, the formulas are as in a textbook.

    The copy and the logits lie by columns, where products and softmax are fastest.
    """

    @cached_property
    def _design(self) -> tuple[Block, Tensor]:
        """The rows, and the copy as X'."""
        block, scaling = next(self.rows.chunks()), self.scaling
        # `Scaling.standardise` and a transpose would make three copies on the way.
        x = scaling.centre.new_empty(len(scaling.centre) + 1, len(block))
        torch.sub(block.X.dense().T, scaling.remainder[:, None], out=x[:-1])
        x[:-1].mul_(scaling.multiplier[:, None])
        x[-1] = scaling.has_intercept
        return block, x

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        (block, x), z = self._design, self._logits(theta)
        residual = self.family.residual(z, block.y)
        if block.weight is not None:
            residual = residual * block.weight
        return block.weighted_sum(self.family.loss(z, block.y)), residual.T @ x.T

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, low_precision: bool = False
    ) -> Tensor:
        if self.family.outputs > 1:
            return super().hessian(theta, rule, low_precision)
        block, x = self._design
        weight = (rule or self.curvature)(block, self._logits(theta)).scale.T
        size = max(_CACHED_VALUES // len(x), 1024)
        if len(block) <= size and not low_precision:
            return (x * weight) @ x.T
        dtype = torch.float32 if low_precision else torch.float64
        hessian = x.new_zeros(len(x), len(x))
        for part, own in zip(x.split(size, 1), weight.to(dtype).split(size, 1)):
            part = part.to(dtype)
            hessian += (part * own) @ part.T
        return hessian

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        block, x = self._design
        curvature = self.curvature(block, self._logits(theta))
        return lambda vector: curvature.times((vector @ x).T).T @ x.T

    def blocks(self) -> Iterator[Block]:
        return (replace(block, X=block.X.loaded()) for block in self.rows.chunks())

    def logits(self, theta: Tensor) -> Iterator[tuple[Block, Tensor]]:
        return zip(self.blocks(), [self._logits(theta)])

    def forget(self) -> None:
        super().forget()
        self.__dict__.pop("_design", None)

    def _logits(self, theta: Tensor) -> Tensor:
        if self._kept is None or self._kept[0] is not theta:
            block, x = self._design
            self._kept = theta, [block.with_offset((theta @ x).T)]
        return self._kept[1][0]
