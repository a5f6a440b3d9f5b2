"""Positive amounts under a log link, whose variance is a power of their mean."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, exp
from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature


class PowerVariance(Family):
    """The residual is `(mean - y) * mean**(1 - power)`. The loss is convex up to a power of 2."""

    power: float
    ratio_name = "mean ratio"
    link_name = "log"
    roles = ("exposure",)
    no_variation = "amount is zero"
    has_dispersion = True

    def mean(self, z: Tensor) -> Tensor:
        return torch.exp(z)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [exp(z[0])]

    def link(self, mean: Tensor) -> Tensor:
        return torch.log(mean)

    def variance(self, z: Tensor) -> Tensor:
        return torch.exp(self.power * z)


class Gamma(PowerVariance):
    name, title, power = "gamma", "Gamma regression", 2.0

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return y * torch.exp(-z) + z

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return 1 - y * torch.exp(-z)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(y * torch.exp(-z))

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return 1 + y.log()

    def log_normaliser(self, y: Tensor, dispersion: float) -> Tensor:
        shape = 1 / dispersion
        return shape * math.log(shape) - math.lgamma(shape) + (shape - 1) * y.log()

    def check_targets(self, y: Tensor) -> None:
        if (least := float(y.min())) <= 0:
            advice = " For amounts with zeros, set the family to tweedie." * (least == 0)
            raise InputError(f"Gamma targets are above zero, but one is {least:g}.{advice}")

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return -z.abs()


class Tweedie(PowerVariance):
    """A Poisson number of Gamma amounts, such as a year's claims. It may be exactly zero."""

    name = "tweedie"
    has_likelihood = False  # its density has no closed form

    def __init__(self, power: float = 1.5) -> None:
        if not (isinstance(power, Real) and 1 < power < 2):
            raise InputError(
                f"power must lie between 1 and 2, not {power!r}. At those ends, the families are "
                "poisson and gamma."
            )
        self.power = float(power)
        self.title = f"Tweedie regression (power {power:g})"

    def to_json(self) -> dict[str, float]:
        return {"power": self.power}

    def describe(self, errors: object = None) -> dict[str, float]:
        return self.to_json()

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        rising, falling = self._terms(z, y)
        return rising / (2 - self.power) + falling / (self.power - 1)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        rising, falling = self._terms(z, y)
        return rising - falling

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        rising, falling = self._terms(z, y)
        return Curvature((2 - self.power) * rising + (self.power - 1) * falling)

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))

    def check_targets(self, y: Tensor) -> None:
        if (y < 0).any():
            raise InputError(f"Tweedie targets are zero or more, but one is {float(y.min()):g}.")

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 0, -z, -z.abs())

    def rival_probabilities(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 0, self._terms(z, y)[0], 1.0)

    def _terms(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # An offset that rules a zero out must not make its second term zero times infinity.
        return torch.exp((2 - self.power) * z), y * torch.exp((1 - self.power) * z * y.sign())
