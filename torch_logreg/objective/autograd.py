"""The same sums by automatic differentiation. They share only the family's loss with `passes`."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_logreg.core.families import Family
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling, standardised_blocks


def gradient(rows: Rows, family: Family, scaling: Scaling, theta: Tensor) -> Tensor:
    derive = torch.autograd.functional.jacobian
    return rows.total((derive(loss, theta),) for loss in block_losses(rows, family, scaling))[0]


def hessian(rows: Rows, family: Family, scaling: Scaling, theta: Tensor) -> Tensor:
    derive = torch.autograd.functional.hessian
    total = rows.total((derive(loss, theta),) for loss in block_losses(rows, family, scaling))[0]
    return total.reshape(theta.numel(), theta.numel())


def block_losses(
    rows: Rows, family: Family, scaling: Scaling
) -> Iterator[Callable[[Tensor], Tensor]]:
    """The summed loss of each block of rows, as a function of theta."""
    for block, x in standardised_blocks(rows, scaling, family.outputs):

        def loss(theta: Tensor, block: Block = block, x: Tensor = x) -> Tensor:
            return block.weighted_sum(family.loss(block.with_offset(x @ theta.T), block.y))

        yield loss
