"""Logistic regression."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature


class Bernoulli(Family):
    """Two classes. With grouped trials or soft labels, y is the share of successes."""

    name = "binomial"
    title = "Logistic regression"
    ratio_name = "odds ratio"
    takes_labels = True
    roles = ("trials",)
    no_variation = "trial has the same outcome"
    kernel = "bernoulli"
    is_canonical = allows_firth = takes_shares = True

    def log_partition(self, z: Tensor) -> Tensor:
        return -F.logsigmoid(-z)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        # A(z) - y z, arranged so that a confident, correct row does not cancel to noise.
        return -torch.lerp(F.logsigmoid(-z), F.logsigmoid(z), y)

    def mean(self, z: Tensor) -> Tensor:
        return torch.sigmoid(z)

    def probabilities(self, z: Tensor) -> Tensor:
        return torch.cat([-z, z], -1).sigmoid_()

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        # p - y, without rounding 1 - p to zero.
        return torch.lerp(torch.sigmoid(z), -torch.sigmoid(-z), y)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.sigmoid(z) * torch.sigmoid(-z))

    def link(self, mean: Tensor) -> Tensor:
        return torch.logit(mean)

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        return -torch.xlogy(y, y) - torch.xlogy(1 - y, 1 - y) if y.frac().any() else None

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        if trials is None:
            return None
        ways = (trials + 1).lgamma() - (trials * y + 1).lgamma() - (trials * (1 - y) + 1).lgamma()
        return ways / trials  # rows are weighted by their trials

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 1, z, torch.where(y == 0, -z, -z.abs()))
