"""Several labels, each present or not: a logistic regression for each."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from torch_logreg.core.symbolic import Node
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.curvature import Curvature

_EACH = Bernoulli()


class MultiLabel(Family):
    """y has a column for each label, and the loss is the sum of theirs."""

    name = "multilabel"
    title = "Multi-label logistic regression"
    ratio_name = "odds ratio"
    takes_labels = takes_shares = is_canonical = True
    roles = ()
    link_name = "logit"

    def __init__(self, num_labels: int = 2) -> None:
        self.outputs = num_labels

    def for_classes(self, count: int) -> Self:
        return type(self)(count)

    def log_partition(self, z: Tensor) -> Tensor:
        return _EACH.log_partition(z).sum(-1, keepdim=True)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return _EACH.loss(z, y.to(z.dtype)).sum(-1, keepdim=True)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return _EACH.residual(z, y.to(z.dtype))

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return _EACH.curvature(z, y)

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        each = _EACH.saturated_loss(y, None)
        return None if each is None else each.sum(-1, keepdim=True)

    def mean(self, z: Tensor) -> Tensor:
        return torch.sigmoid(z)

    def probabilities(self, z: Tensor) -> Tensor:
        return torch.sigmoid(z)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [_EACH.symbolic([each])[1] for each in z]

    def link(self, mean: Tensor) -> Tensor:
        return torch.logit(mean)

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return _EACH.margins(z, y)
