"""Poisson regression."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, exp
from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature


class Poisson(Family):
    """Counts. Exposure enters as an offset, `log(exposure)`."""

    name = "poisson"
    title = "Poisson regression"
    ratio_name = "rate ratio"
    roles = ("exposure",)
    no_variation = "count is zero"
    if_overdispersed = "--family negative-binomial, or --robust"
    kernel = "poisson"
    link_name = "log"
    is_canonical = True

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.exp(z)

    def mean(self, z: Tensor) -> Tensor:
        return torch.exp(z)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [exp(z[0])]

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.exp(z) - y

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.exp(z))

    def link(self, mean: Tensor) -> Tensor:
        return torch.log(mean)

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return y - torch.xlogy(y, y)

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return -(y + 1).lgamma()

    def check_targets(self, y: Tensor) -> None:
        if (y < 0).any():
            raise InputError(f"Poisson targets are counts, but one is {float(y.min()):g}.")

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 0, -z, -z.abs())
