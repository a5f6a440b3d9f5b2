"""Measures of a whole fit, against the null model."""

import math
from dataclasses import dataclass, replace

import torch

from torch_logreg.fitting.solved import Solved, deviance_at


@dataclass(frozen=True)
class Goodness:
    """Measures of the whole fit. The null model has only an intercept, and any offset."""

    parameters: int
    null_deviance: float
    aic: float
    bic: float
    r_squared: float  # McFadden's; with a dispersion, the share of deviance explained
    lr_statistic: float
    lr_df: int
    lr_p_value: float


def count_parameters(part: Solved) -> tuple[int, int]:
    """The slopes and the intercepts that were estimated."""
    assert part.diagnosis is not None
    outputs = max(part.problem.family.outputs - 1, 1)
    slopes = int((~part.diagnosis.redundant).sum())
    return outputs * slopes, outputs * part.problem.scaling.has_intercept


def chi_square_tail(statistic: float, df: float) -> float:
    halves = torch.tensor([df / 2, statistic / 2], dtype=torch.float64, device="cpu")
    return float(torch.special.gammaincc(*halves))


def goodness_of(parts: list[Solved], design: str | None) -> Goodness:
    """Under a `design`, clustered or sampled, the likelihood-ratio test does not hold."""
    totals, family = parts[0].problem.totals, parts[0].family
    has_dispersion, null_losses = family.has_dispersion, [p.problem.null.fit[1] for p in parts]
    fitted = sum(part.log_likelihood for part in parts)
    null = sum(part.problem.log_likelihood(loss) for part, loss in zip(parts, null_losses))
    slopes, intercepts = map(sum, zip(*map(count_parameters, parts)))
    intercepts += len(family.own_names) * getattr(family, "is_estimated", False)
    counted = slopes + intercepts + has_dispersion
    null_deviance = 2 * totals.weight * sum(null_losses)
    if family.own_names and not family.absorbs_intercept:  # on the scale of the fit's deviance
        same = replace(parts[0].problem.null, family=family.fixed())
        null_deviance = deviance_at(same.objective(), same.fit[0], family)
    by_deviance = has_dispersion or not family.has_likelihood
    left, whole = (parts[0].loss, null_losses[0]) if by_deviance else (fitted, null)
    statistic = max(2 * (fitted - null), 0.0)
    penalty = math.nan if design == "sampling" or not family.has_likelihood else counted
    statistic = math.nan if design or not family.has_likelihood else statistic
    return Goodness(
        parameters=slopes + intercepts,
        null_deviance=null_deviance,
        aic=2 * penalty - 2 * fitted,
        bic=math.log(totals.frequency) * penalty - 2 * fitted,
        r_squared=1 - left / whole if whole else math.nan,
        lr_statistic=statistic,
        lr_df=slopes,
        lr_p_value=chi_square_tail(statistic, slopes) if slopes else math.nan,
    )
