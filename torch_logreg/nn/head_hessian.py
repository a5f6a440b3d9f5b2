"""The Hessian of a module's objective in its own parameters."""

from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.runtime import require_memory
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.scaling import Scaling
from torch_logreg.fitting.problem import against_the_rest, weigh_classes
from torch_logreg.nn.module import Classifier
from torch_logreg.objective.passes.plain import Passes
from torch_logreg.objective.targets import TargetTotals


def head_hessian(head: Classifier, dataset: Dataset) -> Tensor:
    """Of `loss + penalty`, ordered as `parameters_to_vector`: all the weights, then the biases."""
    rows = dataset.rows.map_matrix(lambda X: X.in_float64())
    where = rows.like.device
    theta = torch.column_stack([head.linear.weight, head.linear.bias]).to(where).double()
    (k, width), size = theta.shape, theta.numel()
    way_out = "Use Hessian-vector products of head.loss instead."
    require_memory(4 * 8.0 * size**2, theta.device, f"The {size:,} x {size:,} Hessian", way_out)

    rows = rows.map(partial(weigh_classes, head.class_weight.to(where).double()))
    zeros = theta.new_zeros(width - 1)
    unscaled = Scaling(zeros, zeros + 1, zeros)
    if head.one_vs_rest:
        each = (
            Passes(rows.map(partial(against_the_rest, c)), head.family, unscaled) for c in range(k)
        )
        hessian = torch.block_diag(*(passes.hessian(row[None]) for passes, row in zip(each, theta)))
    else:
        hessian = Passes(rows, head.family, unscaled).hessian(theta)
    hessian = hessian / TargetTotals.of(rows, dataset.outcome.family).weight
    hessian.diagonal().view(k, width)[:, :-1] += head.l2.to(where)

    position = torch.arange(size, device=theta.device).view(k, width)
    order = torch.cat([position[:, :-1].ravel(), position[:, -1]])
    dtype = torch.promote_types(head.l2.dtype, torch.float32)
    return hessian[order[:, None], order].to(dtype)
