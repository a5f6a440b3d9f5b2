"""Counts whose variance is `mean + mean**2 / theta`.

With `u = z - log(theta)` and `p = sigmoid(u)`, a row's loss is

    (y + theta) softplus(u) - y z - log(rising(y, theta) / y!),

where `rising` is `Gamma(y + theta) / (Gamma(theta) theta**y)`. The family's own parameter is
`log(theta)`. It is orthogonal to the coefficients, so their Hessian can do without it.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, exp
from torch_logreg.families.base import derivative
from torch_logreg.families.curvature import Curvature
from torch_logreg.families.poisson import Poisson
from torch_logreg.families.profiled import OwnDerivatives, ProfiledFamily

# Where counts vary no more than a Poisson's, theta grows for ever. It stops at so many times their
# mean, where no data could tell the two apart.
_MAX_THETA = 1e7
_STIRLING_FROM = 100.0  # from here, a difference of log-gammas loses more than the series does
_POISSON = Poisson()
_MAX_TABLED_COUNT = 2**14


class NegativeBinomial(ProfiledFamily):
    """theta is estimated, unless it is given."""

    name = "negative-binomial"
    title = "Negative binomial regression"
    ratio_name = "rate ratio"
    link_name = "log"
    roles = ("exposure",)
    no_variation = "count is zero"
    scores = "log_loss", "deviance", "rmse"
    own_names = ("theta",)
    _limit = math.inf

    def __init__(self, theta: float | None = None) -> None:
        if theta is not None and not (isinstance(theta, Real) and 0 < theta < math.inf):
            raise InputError(f"theta must be a number above zero, not {theta!r}.")
        self.is_estimated = theta is None
        self.own = torch.tensor([math.log(theta or 1)], dtype=torch.float64, device="cpu")

    @property
    def theta(self) -> float:
        return math.exp(float(self.own))  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        return {"theta": self.theta}

    def describe(self, errors: Sequence[float] | None = None) -> dict[str, Any]:
        if self.is_at_a_limit:
            return {}
        return {"theta": self.theta, "theta_std_error": errors and self.theta * errors[0]}

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        if z.dtype != torch.float64 and not z.is_mps:  # its terms cancel, by the size of the count
            return self.loss(z.double(), y.double()).to(z.dtype)
        z, log_theta = self.parted(z)
        if log_theta.ndim > 1 or log_theta.requires_grad:
            constant = _log_rising(y, log_theta) - (y + 1).lgamma()
        else:
            constant = _of_the_counts(y, float(log_theta))[0].to(z.dtype)
        return -(y + log_theta.exp()) * F.logsigmoid(log_theta - z) - y * z - constant

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        z, log_theta = self.parted(z)
        return log_theta.exp() * torch.sigmoid(z - log_theta) - y * torch.sigmoid(log_theta - z)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        z, log_theta = self.parted(z)
        u = z - log_theta
        return Curvature((y + log_theta.exp()) * torch.sigmoid(u) * torch.sigmoid(-u))

    def own_derivatives(self, z: Tensor, y: Tensor) -> OwnDerivatives:
        z, log_theta = self.parted(z)
        (z, y), theta = (z[:, 0], y[:, 0]), log_theta.exp()
        p, log_q = torch.sigmoid(z - log_theta), F.logsigmoid(log_theta - z)
        constant, slope, bend = _of_the_counts(y, float(log_theta))
        loss = -(y + theta) * log_q - y * z - constant
        pull, spread = -theta * (log_q + p), (y + theta) * p * (1 - p)
        first = pull - y * p - slope
        second = pull - theta * p + spread - bend
        parts = torch.zeros_like(y, dtype=torch.int64), first, theta * p - spread, second[None]
        return OwnDerivatives(loss, *(part[None] for part in parts))

    def deviance(self, z: Tensor, y: Tensor) -> Tensor:
        """With theta as it is."""
        z, log_theta = self.parted(z)
        theta = log_theta.exp()
        beyond = torch.log1p(y / theta) + F.logsigmoid(log_theta - z)
        return 2 * (torch.xlogy(y, y) - y * z - (y + theta) * beyond)

    def row_scores(self, z: Tensor, y: Tensor) -> dict[str, tuple[Tensor, Tensor | float]]:
        """Its own deviance is about one whatever the model, since theta adapts."""
        return {"deviance": (_POISSON.deviance(z[:, :1], y), 1.0)}

    def mean(self, z: Tensor) -> Tensor:
        return torch.exp(z[..., :1])

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        return [exp(z[0])]

    def variance(self, z: Tensor) -> Tensor:
        z, log_theta = self.parted(z)
        return z.exp() * (1 + (z - log_theta).exp())

    def link(self, mean: Tensor) -> Tensor:
        return torch.log(mean)

    def check_targets(self, y: Tensor) -> None:
        if (y < 0).any():
            raise InputError(
                f"Negative binomial targets are counts, but one is {float(y.min()):g}."
            )

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return _POISSON.margins(z, y)

    def first_guess(self, mean: Tensor, offset: Tensor) -> Tensor:
        return torch.zeros_like(mean)

    def started(self, mean: Tensor, offset: Tensor) -> Self:
        family = super().started(mean, offset)
        if self.is_estimated:
            family._limit = math.log(_MAX_THETA * max(float(mean), 1.0))
        return family

    @property
    def second_start(self) -> Self | None:  # type: ignore[override]
        """The Poisson limit. One row of high leverage can give the likelihood a mode near it."""
        at_the_limit = self.with_own(torch.full_like(self.own, self._limit))  # type: ignore[arg-type]
        return at_the_limit if self.is_estimated and not self.is_at_a_limit else None

    def within_limits(self, own: Tensor) -> Tensor:
        return own.clamp_max(self._limit)

    @property
    def is_at_a_limit(self) -> bool:
        return float(self.own) > self._limit - 3  # type: ignore[arg-type]

    @property
    def notices(self) -> list[str]:  # type: ignore[override]
        said = "The counts vary no more than a Poisson's, so theta has no finite estimate."
        return [f"{said} This is the Poisson fit."] * self.is_at_a_limit


def _log_rising(y: Tensor, log_theta: Tensor) -> Tensor:
    limit = math.log(_STIRLING_FROM)
    is_small = log_theta < limit
    small, large = (
        torch.where(is_small, log_theta, limit),
        torch.where(is_small, limit, log_theta).exp(),
    )
    exact = (y + small.exp()).lgamma() - small.exp().lgamma() - y * small

    def correction(x: Tensor) -> Tensor:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x

    series = (
        (y + large - 0.5) * torch.log1p(y / large) - y + correction(y + large) - correction(large)
    )
    return torch.where(is_small, exact, series)


def _of_the_counts(y: Tensor, log_theta: float) -> tuple[Tensor, ...]:
    """`log(rising / y!)` and its two derivatives in log(theta). Whole counts are looked up."""
    row = y.long()
    if (most := int(row.max())) >= _MAX_TABLED_COUNT or not (row == y).all():
        return _with_derivatives(y, log_theta)
    return tuple(
        values.to(y.device)[row] for values in _table(max(most.bit_length(), 8), log_theta)
    )


@lru_cache(16)
def _table(bits: int, log_theta: float) -> tuple[Tensor, ...]:
    return _with_derivatives(torch.arange(2**bits, dtype=torch.float64, device="cpu"), log_theta)


def _with_derivatives(y: Tensor, log_theta: float) -> tuple[Tensor, ...]:
    def slope(at: Tensor) -> Tensor:
        return derivative(lambda at: _log_rising(y, at), at)

    at = torch.full_like(y, log_theta)
    return _log_rising(y, at) - (y + 1).lgamma(), slope(at), derivative(slope, at)
