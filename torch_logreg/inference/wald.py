"""Wald's tests and limits, for estimates that have standard errors."""

from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.solved import Solved
from torch_logreg.inference.findings import Findings
from torch_logreg.inference.goodness import Goodness
from torch_logreg.inference.profile import profile_limits


@dataclass(frozen=True)
class Inference:
    """Tensors have shape (k, d + 1), with the intercept first, and NaN where there is no value."""

    estimates: Tensor
    std_errors: Tensor  # HC0 if `robust`, and the tests and limits follow them
    classical_std_errors: Tensor
    hc0_std_errors: Tensor
    statistics: Tensor  # z, or t where `residual_df` is given
    p_values: Tensor
    lower: Tensor
    upper: Tensor
    marginal_effects: Tensor
    marginal_effect_std_errors: Tensor
    robust: bool
    level: float
    intervals: str  # "wald" or "profile"
    residual_df: float | None
    dispersion: float
    goodness: Goodness | None  # None under class weights, where the likelihood is not the data's


def infer(
    estimates: Tensor, findings: Findings, robust: bool, level: float, firth: Solved | None
) -> Inference:
    """`firth` is the fit to profile, if the limits are to come from that."""
    if not 0 < level < 1:
        raise InputError(f"The confidence level must be between 0 and 1, not {level}.")
    classical, hc0 = findings.std_errors(robust=False), findings.std_errors(robust=True)
    errors, residual_df = hc0 if robust else classical, findings.residual_df
    statistics = estimates / errors
    if residual_df is None:
        p_values = torch.erfc(statistics.abs() / 2**0.5)
        critical = NormalDist().inv_cdf((1 + level) / 2)
    else:
        from scipy import special  # here, since it is slow to import

        p_values = 2 * torch.from_numpy(special.stdtr(residual_df, -statistics.abs().numpy()))
        critical = special.stdtrit(residual_df, (1 + level) / 2)
    lower, upper = estimates - critical * errors, estimates + critical * errors
    if firth is not None:
        limits = profile_limits(firth.objective, firth.solution.theta, float(critical))
        lower, upper = limits.roll(1, -1).cpu()[:, None]

    return Inference(
        estimates=estimates,
        std_errors=errors,
        classical_std_errors=classical,
        hc0_std_errors=hc0,
        statistics=statistics,
        p_values=p_values,
        lower=lower,
        upper=upper,
        marginal_effects=findings.effects,
        marginal_effect_std_errors=findings.effect_errors[int(robust)],
        robust=robust,
        level=level,
        intervals="wald" if firth is None else "profile",
        residual_df=residual_df,
        dispersion=findings.dispersion,
        goodness=findings.goodness,
    )
