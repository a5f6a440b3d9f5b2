"""The same sums by automatic differentiation. They share only the family's loss with `passes`."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_logreg.core.linalg import largest
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling, standardised_blocks
from torch_logreg.families.base import Family
from torch_logreg.objective.objective import Objective

_CHECKED_VALUES = 2**20


def gradient_difference(objective: Objective, theta: Tensor) -> float:
    """The largest difference between the analytic gradient and autograd's, on a sample of rows."""
    sample = objective.sample(max(_CHECKED_VALUES // theta.shape[1], 8))
    analytic = sample.sums.loss_and_gradient(theta)[1]
    automatic = gradient(sample.rows, sample.family, sample.scaling, theta)
    return largest(analytic - automatic) / sample.totals.weight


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
