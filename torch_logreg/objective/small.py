"""Passes for a small dense problem, where the number of torch calls is the whole cost."""

from functools import cached_property

import torch
from torch import Tensor

from torch_logreg.data.convert import SMALL_VALUES
from torch_logreg.data.rows import Block, Rows
from torch_logreg.objective.passes import CurvatureRule, Passes


def is_small(rows: Rows) -> bool:
    X = rows.like
    plain = rows.resident and X.backend == "torch" and X.dtype == torch.float64
    return plain and X.stored <= SMALL_VALUES


class SmallPasses(Passes):
    """On a standardised copy of X with a column of ones, the formulas are as in a textbook."""

    _last: tuple[Tensor, Tensor] | None = None  # theta, and its logits

    @cached_property
    def _design(self) -> tuple[Block, Tensor, Tensor]:
        """The rows, and the copy as X and as X'. It lies by columns, where X'WX is fastest."""
        block = next(self.rows.chunks())
        transposed = self.scaling.standardise(block.X.dense()).T.contiguous()
        return block, transposed.T, transposed

    def loss_and_gradient(self, theta: Tensor, rough: bool = False) -> tuple[Tensor, Tensor]:
        (block, x, _), z = self._design, self._logits(theta)
        residual = self.family.residual(z, block.y)
        if block.weight is not None:
            residual = residual * block.weight
        return block.weighted_sum(self.family.loss(z, block.y)), residual.T @ x

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, rough: bool = False
    ) -> Tensor:
        if self.family.outputs > 1:
            return super().hessian(theta, rule, rough)
        block, x, transposed = self._design
        return transposed @ (x * (rule or self.curvature)(block, self._logits(theta)).scale)

    def forget(self) -> None:
        super().forget()
        self._last = None
        self.__dict__.pop("_design", None)

    def _logits(self, theta: Tensor) -> Tensor:
        if self._last is None or self._last[0] is not theta:
            block, x, _ = self._design
            self._last = theta, block.with_offset(torch.nn.functional.linear(x, theta))
        return self._last[1]
