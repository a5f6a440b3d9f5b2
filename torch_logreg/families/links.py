"""Links for probabilities. Each is a distribution function F, and gives `p = F(z)`.

All are log-concave, which keeps the losses convex.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from numpy.polynomial import chebyshev
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, exp, where


class Link(ABC):
    name: str
    title: str
    ratio_name: str | None = None
    is_symmetric = True

    @abstractmethod
    def log_cdf(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def of_a_success(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The first and second derivatives of `-log_cdf`."""

    @abstractmethod
    def quantile(self, p: Tensor) -> Tensor: ...

    @abstractmethod
    def symbolic(self, z: Node) -> tuple[Node, Node]:
        """For export: `1 - F(z)` and `F(z)`, each to full precision where it is small."""

    def log_survival(self, z: Tensor) -> Tensor:
        """`log(1 - F(z))`. This and `of_a_failure` hold for a symmetric distribution."""
        return self.log_cdf(-z)

    def of_a_failure(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Those of `-log_survival`."""
        first, second = self.of_a_success(-z)
        return -first, second


class Logit(Link):
    name, title, ratio_name = "logit", "Logistic", "odds ratio"

    def log_cdf(self, z: Tensor) -> Tensor:
        return F.logsigmoid(z)

    def of_a_success(self, z: Tensor) -> tuple[Tensor, Tensor]:
        rest = torch.sigmoid(-z)
        return -rest, rest * torch.sigmoid(z)

    def quantile(self, p: Tensor) -> Tensor:
        return torch.logit(p)

    def symbolic(self, z: Node) -> tuple[Node, Node]:
        return 1 / (1 + exp(z)), 1 / (1 + exp(-z))


class Probit(Link):
    name, title = "probit", "Probit"

    def log_cdf(self, z: Tensor) -> Tensor:
        if not self._is_moderate(z):
            return torch.special.log_ndtr(z)
        tail = torch.erfc(z.abs() / math.sqrt(2)) / 2
        return torch.where(z > 0, torch.log1p(-tail), tail.log())

    def of_a_success(self, z: Tensor) -> tuple[Tensor, Tensor]:
        x = z / -math.sqrt(2)
        scaled = (
            torch.erfc(x) * x.square().exp() if self._is_moderate(z) else torch.special.erfcx(x)
        )
        ratio = math.sqrt(2 / math.pi) / scaled
        return -ratio, ratio * (ratio + z)

    def _is_moderate(self, z: Tensor) -> bool:
        """If so `erfc` cannot underflow, and is several times faster. A module does not branch."""
        is_plain = z.is_cpu and z.dtype == torch.float64 and not torch.is_grad_enabled()
        return is_plain and z.numel() > 0 and float(z.abs().max()) < 25

    def quantile(self, p: Tensor) -> Tensor:
        return torch.special.ndtri(p)

    def symbolic(self, z: Node) -> tuple[Node, Node]:
        """Databases have no `erfc`. The tail is `exp(-z**2 / 2) * t * g(t)` at `t = 4 / (4 + |z|)`,
        where g is so smooth that its Chebyshev interpolant is exact to 14 digits.
        """

        def g(s: Any) -> Any:
            t = (s + 1) / 2
            return torch.special.erfcx(torch.from_numpy((4 / t - 4) / math.sqrt(2))).numpy() / 2 / t

        t = 4 / (4 + abs(z))
        *lower, highest = chebyshev.cheb2poly(chebyshev.chebinterpolate(g, 22)).tolist()
        s = 2 * t - 1
        polynomial = highest
        for coefficient in reversed(lower):  # Horner's rule
            polynomial = polynomial * s + coefficient
        tail = exp(z * z * -0.5) * t * polynomial
        return where(z > 0, tail, 1 - tail), where(z > 0, 1 - tail, tail)


class ComplementaryLogLog(Link):
    """`F(z) = 1 - exp(-exp(z))`: the chance of an event within a period, at a rate of `exp(z)`."""

    name, title, ratio_name = "cloglog", "Complementary log-log", "hazard ratio"
    is_symmetric = False

    def log_cdf(self, z: Tensor) -> Tensor:
        rate = _rate(z.clamp_min(_SMALL_RATE))
        return torch.where(z > _SMALL_RATE, log1mexp(-rate), z - _rate(z.clamp_max(0)) / 2)

    def log_survival(self, z: Tensor) -> Tensor:
        return -_rate(z)

    def quantile(self, p: Tensor) -> Tensor:
        return torch.log(-torch.log1p(-p))

    def of_a_success(self, z: Tensor) -> tuple[Tensor, Tensor]:
        rate = _rate(z.clamp_min(_SMALL_RATE))
        ratio = torch.where(z > _SMALL_RATE, rate / torch.expm1(rate), 1 - _rate(z) / 2)
        return -ratio, torch.where(z > _SMALL_RATE, ratio * (ratio - 1 + rate), _rate(z) / 2)

    def of_a_failure(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return _rate(z), _rate(z)

    def symbolic(self, z: Node) -> tuple[Node, Node]:
        rate = exp(z)
        series = rate * (1 - rate * (1 / 2 - rate * (1 / 6 - rate / 24)))  # in place of `expm1`
        return exp(-rate), where(rate < 1e-3, series, 1 - exp(-rate))


LINKS: dict[str, Link] = {link.name: link for link in (Logit(), Probit(), ComplementaryLogLog())}
_SMALL_RATE = -17.0  # as a logarithm. Its square is lost in rounding.


def link_named(name: Any) -> Link:
    if not (isinstance(name, str) and name in LINKS):
        raise InputError(f"Unknown link {name!r}. Choose from {', '.join(LINKS)}.")
    return LINKS[name]


def log1mexp(x: Tensor) -> Tensor:
    """`log(1 - exp(x))` for x below zero, to full precision at both ends."""
    half = -math.log(2)
    is_near = x > half
    near, far = torch.where(is_near, x, half), torch.where(is_near, half, x)
    return torch.where(is_near, torch.log(-torch.expm1(near)), torch.log1p(-far.exp()))


def _rate(z: Tensor) -> Tensor:
    """It stays finite, so that a term with no weight is zero and not NaN."""
    held = z.clamp_max(0.9 * math.log(torch.finfo(z.dtype).max) / 2)
    # A network that is so far wrong still needs a gradient to come back by.
    return (held.detach() + (z - z.detach()) if z.requires_grad else held).exp()
