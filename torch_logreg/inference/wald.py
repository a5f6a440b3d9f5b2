"""Wald's tests and limits, for estimates that have standard errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from statistics import NormalDist

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.inference.covariance import Kind
from torch_logreg.inference.goodness import Goodness, chi_square_tail

_SINGULAR = 1e-11  # of a correlation matrix's least eigenvalue


@dataclass(frozen=True)
class Inference:
    """Tensors have shape (k, d + 1), with the intercept first, and NaN where there is no value."""

    estimates: Tensor
    std_errors: Tensor  # of the kind that `covariance` names. The tests and limits follow them.
    classical_std_errors: Tensor
    hc0_std_errors: Tensor
    statistics: Tensor  # z, or t where `residual_df` is given
    p_values: Tensor
    lower: Tensor
    upper: Tensor
    covariance: Kind
    level: float
    intervals: str  # "wald" or "profile"
    residual_df: float | None
    dispersion: float
    goodness: Goodness | None  # None under class weights, where the likelihood is not the data's
    find_effects: Callable[[], Tensor] = field(repr=False)

    @property
    def robust(self) -> bool:
        return self.covariance != "observed"

    @property
    def marginal_effects(self) -> Tensor:
        """Those of `FitResult.effects` that have the name of a term."""
        return self._effects[0]

    @property
    def marginal_effect_std_errors(self) -> Tensor:
        return self._effects[1]

    @cached_property
    def _effects(self) -> Tensor:
        return self.find_effects()


@dataclass(frozen=True)
class Reference:
    """The distribution of an estimate over its error: normal, or t on so many degrees."""

    df: float | None = None

    def critical(self, level: float) -> float:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"The confidence level must be between 0 and 1, not {level!r}.")
        if self.df is None:
            return NormalDist().inv_cdf((1 + level) / 2)
        from scipy import special  # here, since it is slow to import

        return float(special.stdtrit(self.df, (1 + level) / 2))

    def p_values(self, statistics: Tensor) -> Tensor:
        if self.df is None:
            return torch.erfc(statistics.abs() / 2**0.5)
        from scipy import special

        return 2 * torch.from_numpy(special.stdtr(self.df, -statistics.abs().numpy()))

    def tail(self, chi_square: float, df: int) -> float:
        """Of a joint test. With an estimated dispersion, that is the F test."""
        if not df or self.df is None:
            return chi_square_tail(chi_square, df) if df else math.nan
        from scipy import special

        return float(special.fdtrc(df, self.df, chi_square / df))


def wald_statistic(estimates: Tensor, covariance: Tensor) -> float:
    """NaN where the covariance is singular, as with fewer clusters than estimates."""
    if not len(estimates):
        return 0.0
    errors = covariance.diagonal().sqrt()
    if not (correlation := covariance / errors / errors[:, None]).isfinite().all():
        return math.nan
    values, vectors = torch.linalg.eigh(correlation)
    if values[0] < _SINGULAR:
        return math.nan
    return float((((estimates / errors) @ vectors) ** 2 / values).sum())
