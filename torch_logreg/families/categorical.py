"""Softmax regression."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, exp, largest, total
from torch_logreg.families.base import FAR, Family, derivative
from torch_logreg.families.curvature import Curvature, MatrixCurvature, SoftmaxCurvature


class ManyClasses(Family):
    """A logit for each class, and class indices in y. These methods hold for any loss.

    The loss has to stay the same when one number is added to all of a row's logits.
    """

    takes_labels = reads_indices = is_shift_invariant = True
    roles = ()

    def __init__(self, num_classes: int = 2) -> None:
        self.outputs = num_classes

    def for_classes(self, count: int) -> Self:
        family = copy(self)
        family.outputs = count
        if not self.is_canonical:
            z = torch.arange(count, dtype=torch.float64, device="cpu")[None] / count
            y = z[:, :1].long()
            if not family.loss(z, y).allclose(family.loss(z + 1, y)):
                raise InputError(
                    f"The loss of {type(self).__name__} changes when one number is added to every "
                    "class's logit. Write it in terms of log_softmax(z)."
                )
        return family

    def probabilities(self, z: Tensor) -> Tensor:
        return self.mean(z)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return self.log_partition(z) - z.gather(-1, y)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        def row(k: int) -> Tensor:
            return derivative(lambda z: derivative(lambda z: self.loss(z, y), z)[:, k], z)

        matrices = torch.stack([row(k) for k in range(self.outputs)], 1)
        return MatrixCurvature(z.new_ones(len(z), 1), matrices)

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        certain = torch.zeros_like(z).scatter_(-1, y, FAR)
        falls_for_ever = self.residual(certain, y).abs().amax(-1, keepdim=True) < 1e-9
        return torch.where(falls_for_ever, _leads(z, y), -_leads(z, y).abs())

    def rival_probabilities(self, z: Tensor, y: Tensor) -> Tensor:
        return self.probabilities(z).masked_fill(self.outcomes_shown(y) > 0, 1.0)

    def even_curvature(self, included: Tensor, y: Tensor) -> Curvature:
        count = included.sum(1, keepdim=True, dtype=torch.float64)
        return SoftmaxCurvature(count, included / count)

    def outcomes_shown(self, y: Tensor) -> Tensor:
        return y > 0 if y.is_floating_point() else F.one_hot(y[:, 0], self.outputs)


class Categorical(ManyClasses):
    """Several classes under softmax. A y of floats holds each class's probability."""

    name = "multinomial"
    title = "Softmax regression"
    ratio_name = "odds ratio"
    kernel = "softmax"
    link_name = "logit"
    is_canonical = takes_shares = True

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.logsumexp(z, dim=-1, keepdim=True)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        log_p = _over_classes(torch.log_softmax, z)
        if y.is_floating_point():
            return -(log_p * y.to(z.dtype)).sum(-1, keepdim=True)
        return -log_p.gather(-1, y)

    def mean(self, z: Tensor) -> Tensor:
        return _over_classes(torch.softmax, z)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        top = largest(z)  # less which, none overflows
        odds = [exp(each - top) for each in z]
        whole = total(odds)
        return [each / whole for each in odds]

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        if y.is_floating_point():
            return self.mean(z).sub_(y.to(z.dtype))
        # p - onehot(y). The true class's p - 1 is minus the rest, which keeps its digits.
        others = self.mean(z).scatter_(-1, y, 0.0)
        return others.scatter_(-1, y, -others.sum(-1, keepdim=True))

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return SoftmaxCurvature(z.new_ones(len(z), 1), self.mean(z))

    def link(self, mean: Tensor) -> Tensor:
        return mean.log() - mean.log().mean()

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        return -torch.xlogy(y, y).sum(-1, keepdim=True) if y.is_floating_point() else None

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        if not y.is_floating_point():
            return _leads(z, y)
        # Between two classes that both have a share, the loss rises either way.
        leads = _leads(z, y.argmax(-1, keepdim=True))
        return torch.where(y > 0, -leads.abs(), leads)


def _leads(z: Tensor, y: Tensor) -> Tensor:
    """The true class's lead over each other class, and NaN over itself."""
    return (z.gather(-1, y) - z).scatter_(-1, y, math.nan)


def _over_classes(function: Callable[[Tensor, int], Tensor], z: Tensor) -> Tensor:
    """Logits that lie by columns stay so: with few classes, that is several times faster."""
    return function(z.T, 0).T if z.ndim == 2 and z.stride(0) == 1 else function(z, -1)
