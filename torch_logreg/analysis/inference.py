"""Standard errors, tests and measures of fit, for estimates that have them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.analysis.covariance import inverse_information, sandwich, standard_errors
from torch_logreg.analysis.effects import marginal_effects
from torch_logreg.analysis.path import null_fit
from torch_logreg.analysis.profile import profile_limits
from torch_logreg.core.errors import InputError
from torch_logreg.model.estimate import Estimate
from torch_logreg.model.solve import Solved, log_likelihood
from torch_logreg.objective.firth import FirthObjective

# Past these sizes, inference is made only when it is asked for by name.
_MOST_ROUTINE_PARAMETERS = 1000
_MOST_ROUTINE_WORK = 2e10


@dataclass(frozen=True)
class Goodness:
    """Measures of the whole fit. The null model has only an intercept, and any offset."""

    parameters: int
    null_deviance: float
    aic: float
    bic: float
    r_squared: float  # McFadden's; the ordinary one for least squares
    lr_statistic: float
    lr_df: int
    lr_p_value: float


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


def is_routine(estimate: Estimate) -> bool:
    work = sum(part.objective.costs.hessian_work for part in estimate.parts)
    size = max((part.solution.theta.numel() for part in estimate.parts), default=0)
    if any(isinstance(part.objective, FirthObjective) for part in estimate.parts):
        work *= 20 * size  # the profiles
    return size <= _MOST_ROUTINE_PARAMETERS and work <= _MOST_ROUTINE_WORK


@dataclass(frozen=True)
class Findings:
    """All that inference needs from the rows, whatever the level and the kind of error."""

    errors: Tensor  # (2, k, d + 1): classical, then HC0
    effects: Tensor
    effect_errors: Tensor  # from each of those two
    residual_df: float | None
    dispersion: float
    goodness: Goodness | None

    @staticmethod
    def of(estimate: Estimate) -> "Findings":
        first, residual_df, dispersion = estimate.parts[0], None, 1.0
        if first.problem.family.has_dispersion:
            residual_df = first.problem.totals.frequency - _parameters(first)
            squares = 2 * first.problem.totals.weight * first.loss
            dispersion = squares / residual_df if residual_df > 0 else math.nan

        k, d = estimate.coef.shape
        found = torch.full((5, k, d + 1), math.nan, dtype=torch.float64)
        for part, rows in zip(estimate.parts, estimate.outputs):
            found[:, rows] = _errors_and_effects(part, dispersion).roll(1, -1).cpu()
        goodness = None
        if estimate.class_weights is None:
            goodness = _goodness(estimate.parts)
        else:
            found[0] = math.nan
        return Findings(found[:2], found[2], found[3:], residual_df, dispersion, goodness)


def infer(
    estimates: Tensor, findings: Findings, robust: bool, level: float, firth: Solved | None
) -> Inference:
    """`firth` is the fit to profile, if the limits are to come from that."""
    from scipy import special

    if not 0 < level < 1:
        raise InputError(f"The confidence level must be between 0 and 1, not {level}.")
    errors, residual_df = findings.errors[int(robust)], findings.residual_df
    statistics = estimates / errors
    if residual_df is None:
        tails, critical = special.ndtr(-statistics.abs().numpy()), special.ndtri((1 + level) / 2)
    else:
        tails = special.stdtr(residual_df, -statistics.abs().numpy())
        critical = special.stdtrit(residual_df, (1 + level) / 2)
    lower, upper = estimates - critical * errors, estimates + critical * errors
    if firth is not None:
        limits = profile_limits(firth.objective, firth.solution.theta, float(critical))
        lower, upper = limits.roll(1, -1).cpu()[:, None]

    return Inference(
        estimates=estimates,
        std_errors=errors,
        classical_std_errors=findings.errors[0],
        hc0_std_errors=findings.errors[1],
        statistics=statistics,
        p_values=2 * torch.from_numpy(tails),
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


def _errors_and_effects(part: Solved, dispersion: float) -> Tensor:
    """(5, k, d + 1), intercept last: classical and HC0 errors, effects, and both their errors."""
    objective, theta = part.objective.in_float64(), part.solution.theta
    now = objective.evaluate(theta)
    if not abs(now.value - part.solution.value) <= 100 * part.objective.rounding(now) + 1e-4 * abs(
        now.value
    ):
        raise InputError("X has been changed since the fit, so its errors are lost. Fit again.")

    bread = inverse_information(objective, theta)
    covariances = bread * dispersion, sandwich(objective, theta, bread)
    found = theta.new_full((5, *theta.shape), math.nan)
    found[0], found[1] = (standard_errors(objective, covariance) for covariance in covariances)
    if objective.family.has_mean:
        effects, effect_errors = marginal_effects(objective, theta, torch.stack(covariances))
        found[2, :, :-1] = effects
        found[3:, :, :-1] = math.nan if effect_errors is None else effect_errors
    objective.sums.forget()

    assert part.diagnosis is not None
    found[:, :, :-1][:, :, part.diagnosis.redundant] = math.nan
    if part.alpha > 0:
        found[:, :, part.diagnosis.responsible] = math.nan
    if len(theta) > 1:
        found[:2, 0] = math.nan  # the baseline class
    return found


def _parameters(part: Solved) -> int:
    assert part.diagnosis is not None
    return _intercepts(part) * (1 + int((~part.diagnosis.redundant).sum()))


def _intercepts(part: Solved) -> int:
    return max(part.problem.family.outputs - 1, 1)


def _goodness(parts: list[Solved]) -> Goodness:
    from scipy import special

    totals, least_squares = parts[0].problem.totals, parts[0].problem.family.has_dispersion
    null_losses = [null_fit(part.problem).value for part in parts]
    fitted = sum(part.log_likelihood for part in parts)
    null = sum(log_likelihood(part.problem, loss) for part, loss in zip(parts, null_losses))
    parameters = sum(map(_parameters, parts))
    counted = parameters + least_squares  # the variance is estimated too
    explained, whole = (parts[0].loss, null_losses[0]) if least_squares else (fitted, null)
    statistic, df = max(2 * (fitted - null), 0.0), parameters - sum(map(_intercepts, parts))
    return Goodness(
        parameters=parameters,
        null_deviance=2 * totals.weight * sum(null_losses),
        aic=2 * counted - 2 * fitted,
        bic=math.log(totals.frequency) * counted - 2 * fitted,
        r_squared=1 - explained / whole if whole else math.nan,
        lr_statistic=statistic,
        lr_df=df,
        lr_p_value=float(special.chdtrc(df, statistic)) if df else math.nan,
    )
