"""Linear regression."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_logreg.core.symbolic import Node
from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature


class Gaussian(Family):
    """Least squares."""

    name = "gaussian"
    title = "Linear regression"
    roles = ()
    has_units = has_dispersion = True
    kernel = "gaussian"
    link_name = "identity"
    is_canonical = is_quadratic = True

    def log_partition(self, z: Tensor) -> Tensor:
        return z * z / 2

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y) ** 2 / 2  # A(z) - y z, with the square completed

    def mean(self, z: Tensor) -> Tensor:
        return z

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [z[0]]

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return z - y

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.ones_like(z))

    def link(self, mean: Tensor) -> Tensor:
        return mean

    def log_normaliser(self, y: Tensor, dispersion: float) -> float:
        return -math.log(2 * math.pi * dispersion) / 2

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return -z.abs()
