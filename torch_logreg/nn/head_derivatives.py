"""The analytic derivatives of a module's `loss + penalty`, in its own parameters.

They are ordered as `parameters_to_vector` is: all the weights, then any biases.
"""

from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.runtime import require_memory
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.fitting.problem import against_the_rest, as_fitted
from torch_logreg.nn.module import Classifier, GeneralizedLinearModel
from torch_logreg.objective.passes.plain import Passes
from torch_logreg.objective.targets import TargetTotals


def head_gradient(head: Classifier, dataset: Dataset) -> Tensor:
    """`X' (p - y) / n`, plus the penalty's. At zero, L1 adds nothing, as under autograd."""
    parts, total, theta = _sums(head, dataset)
    gradient = torch.cat([passes.loss_and_gradient(own)[1] for passes, own in parts]) / total
    l1, l2, weight = _beside(theta, head.l1), _beside(theta, head.l2), theta[:, :-1]
    gradient[:, :-1] += (l1 * weight.sign() + l2 * weight) / _labels(head)
    return _as_the_head(head, gradient.ravel()[_order(head, theta)])


def head_hessian(head: Classifier, dataset: Dataset) -> Tensor:
    parts, total, theta = _sums(head, dataset)
    size, way_out = theta.numel(), "Use Hessian-vector products of head.loss instead."
    require_memory(4 * 8.0 * size**2, theta.device, f"The {size:,} x {size:,} Hessian", way_out)
    hessian = torch.block_diag(*(passes.hessian(own) for passes, own in parts)) / total
    hessian.diagonal().view(theta.shape)[:, :-1] += _beside(theta, head.l2) / _labels(head)
    order = _order(head, theta)
    return _as_the_head(head, hessian[order[:, None], order])


def coefficients_of(model: GeneralizedLinearModel, device: torch.device) -> Tensor:
    """(k, d + 1) in float64, with the intercept last."""
    bias = model.weight.new_zeros(model.out_features) if model.bias is None else model.bias
    return torch.column_stack([model.weight, bias]).detach().to(device).double()


def _sums(head: Classifier, dataset: Dataset) -> tuple[list[tuple[Passes, Tensor]], float, Tensor]:
    """Passes with their rows of theta; what their sums are divided by; and all of theta."""
    rows, family = dataset.rows.map_matrix(lambda X: X.in_float64()), dataset.outcome.family
    theta = coefficients_of(head, rows.like.device)
    class_weights = None if head.multilabel else _beside(theta, head.class_weight)
    rows = as_fitted(rows, family, dataset.label_smoothing, class_weights)
    zeros = torch.zeros_like(theta[0, :-1])
    unscaled = Scaling(zeros, zeros + 1, zeros)
    parts = [(Passes(rows, family, unscaled), theta)]
    if head.one_vs_rest:
        each = (rows.map(partial(against_the_rest, k)) for k in range(len(theta)))
        parts = [(Passes(own, Bernoulli(), unscaled), row[None]) for own, row in zip(each, theta)]
    return parts, TargetTotals.of(rows, family).weight * _labels(head), theta


def _beside(theta: Tensor, buffer: Tensor) -> Tensor:
    """Moved before it is widened, since the head's device may have no float64."""
    return buffer.to(theta.device).double()


def _labels(head: Classifier) -> int:
    return head.num_classes if head.multilabel else 1


def _order(head: Classifier, theta: Tensor) -> Tensor:
    position = torch.arange(theta.numel(), device=theta.device).view(theta.shape)
    weights = position[:, :-1].ravel()
    return weights if head.bias is None else torch.cat([weights, position[:, -1]])


def _as_the_head(head: Classifier, values: Tensor) -> Tensor:
    return values.to(torch.promote_types(head.weight.dtype, torch.float32))
