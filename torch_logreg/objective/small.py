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

    @cached_property
    def _design(self) -> tuple[Block, Tensor]:
        block = next(self.rows.chunks())
        return block, self.scaling.standardise(block.X.dense())

    def loss_and_gradient(self, theta: Tensor, rough: bool = False) -> tuple[Tensor, Tensor]:
        block, x = self._design
        z = block.with_offset(x @ theta.T)
        residual = self.family.residual(z, block.y)
        if block.weight is not None:
            residual = residual * block.weight
        return block.weighted_sum(self.family.loss(z, block.y)), residual.T @ x

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, rough: bool = False
    ) -> Tensor:
        if len(theta) > 1:
            return super().hessian(theta, rule, rough)
        block, x = self._design
        return x.T @ (x * (rule or self.curvature)(block, block.with_offset(x @ theta.T)).scale)

    def forget(self) -> None:
        super().forget()
        self.__dict__.pop("_design", None)
