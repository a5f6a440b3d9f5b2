"""Logistic regression, and the same under the probit and complementary log-log links."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node
from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature
from torch_logreg.families.links import link_named


class Bernoulli(Family):
    """Two classes. With grouped trials or soft labels, y is the share of successes."""

    name = "binomial"
    title = "Logistic regression"
    ratio_name: str | None = "odds ratio"
    takes_labels = True
    roles = ("trials",)
    no_variation = "trial has the same outcome"
    kernel = "bernoulli"
    link_name: str | None = "logit"
    is_canonical = allows_firth = takes_shares = True

    def __init__(self, is_a_proportion: bool = False) -> None:
        if is_a_proportion:  # a measured share, which is predicted and judged as a number
            self.takes_labels = self.has_likelihood = False

    def with_link(self, link: str) -> Family:
        if link == self.link_name or self.name != Bernoulli.name:
            return super().with_link(link)
        return (
            Bernoulli(not self.takes_labels)
            if link == "logit"
            else LinkedBernoulli(link, not self.takes_labels)
        )

    def to_json(self) -> dict[str, Any]:
        own = {
            k: v
            for k, v in super().to_json().items()
            if k not in ("takes_labels", "has_likelihood")
        }
        return own if self.takes_labels else own | {"is_a_proportion": True}

    def check_targets(self, y: Tensor) -> None:
        if not self.takes_labels and len(outside := y[(y < 0) | (y > 1)]):
            raise InputError(f"A proportion lies from 0 to 1, but one is {float(outside[0]):g}.")

    def log_partition(self, z: Tensor) -> Tensor:
        return -F.logsigmoid(-z)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        # A(z) - y z, arranged so that a confident, correct row does not cancel to noise.
        return -torch.lerp(F.logsigmoid(-z), F.logsigmoid(z), y)

    def mean(self, z: Tensor) -> Tensor:
        return torch.sigmoid(z)

    def probabilities(self, z: Tensor) -> Tensor:
        return torch.cat([-z, z], -1).sigmoid_()

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [*link_named(self.link_name).symbolic(z[0])]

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


class LinkedBernoulli(Bernoulli):
    """The loss is `-y log F(z) - (1 - y) log(1 - F(z))`, for the link's F."""

    name = Bernoulli.name
    takes_shares = True
    margins = Bernoulli.margins

    def __init__(self, link: str = "probit", is_a_proportion: bool = False) -> None:
        super().__init__(is_a_proportion)
        self._link = link_named(link)
        self.link_name, self.ratio_name = link, self._link.ratio_name
        self.title = f"{self._link.title} regression"

    def to_json(self) -> dict[str, Any]:
        return {"link": self.link_name} | ({} if self.takes_labels else {"is_a_proportion": True})

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        if (sign := self._sides(z, y)) is not None:
            return -self._link.log_cdf(sign * z)
        return -y * self._link.log_cdf(z) - (1 - y) * self._link.log_survival(z)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return self._derivatives(z, y)[0]

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(self._derivatives(z, y)[1])

    def mean(self, z: Tensor) -> Tensor:
        return self._link.log_cdf(z).exp()

    def probabilities(self, z: Tensor) -> Tensor:
        return torch.cat([self._link.log_survival(z), self._link.log_cdf(z)], -1).exp()

    def variance(self, z: Tensor) -> Tensor:
        return self.probabilities(z).prod(-1, keepdim=True)

    def link(self, mean: Tensor) -> Tensor:
        return self._link.quantile(mean)

    def _derivatives(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if (sign := self._sides(z, y)) is not None:
            first, second = self._link.of_a_success(sign * z)
            return sign * first, second
        up, down = self._link.of_a_success(z), self._link.of_a_failure(z)
        return y * up[0] + (1 - y) * down[0], y * up[1] + (1 - y) * down[1]

    def _sides(self, z: Tensor, y: Tensor) -> Tensor | None:
        """1 or -1 for each row, where that halves the work. A module's loss does not branch."""
        is_plain = self._link.is_symmetric and not torch.is_grad_enabled()
        return 2 * y - 1 if is_plain and not y.frac().any() else None
