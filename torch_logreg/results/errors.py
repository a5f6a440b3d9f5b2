"""A result's standard errors: whether it has any, and the tests and limits that follow."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.inference.covariance import Covariance, Kind
from torch_logreg.inference.effects import Averages
from torch_logreg.inference.estimable import loads_on
from torch_logreg.inference.findings import Findings
from torch_logreg.inference.profile import profile_limits
from torch_logreg.inference.variables import Variable
from torch_logreg.inference.wald import Inference, Reference
from torch_logreg.results.analysis import ROWS_ARE_GONE
from torch_logreg.terms.design import Design

if TYPE_CHECKING:
    from torch_logreg.results.result import FitResult


def kind_of(result: "FitResult", robust: Any) -> Kind:
    # A share has less variance than a draw of a class has, so the likelihood would overstate it.
    is_a_share = result.has_soft_labels and len(result.slopes) == 1 and not result.label_smoothing
    return result.analysis.kind((result.robust if robust is None else robust) or is_a_share)


def why_none(result: "FitResult", robust: Any) -> str | None:
    is_classical = kind_of(result, robust) == "observed"
    if result.alpha_from == "wide":
        return (
            "wide data gets a ridge, which shrinks the estimates. Maximum likelihood has them, "
            "unless the classes are separated: fit with --inference or inference=True."
        )
    if result.options.alpha:
        return "a penalty shrinks the estimates, so the usual errors do not apply."
    if result.bounded_slopes:
        return "an estimate is at a bound, so the usual errors do not apply."
    if result.fallback and result.separation == "complete":
        advice = " Firth's method (--firth) has them." * result.outcome.family.allows_firth
        return f"the classes are separated, so every slope is penalised.{advice}"
    if not result.converged:
        return "the fit has not converged."
    if result.class_weights is not None and is_classical:
        return "class weights are not counts of rows. Robust errors (--robust) are valid."
    if result.has_soft_labels and is_classical:
        return "soft labels are not draws of a class. Robust errors (--robust) are valid."
    if not result.history:
        return "only one class has rows."
    if result.analysis.estimate is None and result.analysis.findings is None:
        return ROWS_ARE_GONE
    return None


def errors_of(result: "FitResult", robust: Any = None) -> tuple[Findings, Covariance, Reference]:
    if reason := why_none(result, robust):
        raise InputError(f"No standard errors: {reason}")
    findings, covariance = result.analysis.covariance(kind_of(result, robust))
    df = min([findings.residual_df, *(count - 1 for count in covariance.n_clusters)])
    return findings, covariance, Reference(df if result.outcome.family.has_dispersion else None)


def infer(result: "FitResult", robust: Any, level: float, intervals: str | None) -> Inference:
    findings, covariance, reference = errors_of(result, robust)
    estimates, errors, critical = (
        result.estimates,
        covariance.std_errors(),
        reference.critical(level),
    )
    if intervals is None:
        intervals = "profile" if result.options.firth and covariance.kind == "observed" else "wald"
    if intervals == "wald":
        lower, upper = estimates - critical * errors, estimates + critical * errors
    elif intervals == "profile":
        require_a_likelihood(covariance, "Profile limits")
        if level not in result.analysis.limits:
            scaled = critical * findings.dispersion**0.5
            result.analysis.limits[level] = _profiled(result, covariance, scaled)
        lower, upper = result.analysis.limits[level]
    else:
        raise InputError(f"intervals must be wald or profile, not {intervals!r}.")
    return Inference(
        estimates=estimates,
        std_errors=errors,
        classical_std_errors=findings.covariances["observed"].std_errors(),
        hc0_std_errors=findings.covariances["hc0"].std_errors(),
        statistics=estimates / errors,
        p_values=reference.p_values(estimates / errors),
        lower=lower,
        upper=upper,
        covariance=covariance.kind,
        level=level,
        intervals=intervals,
        residual_df=reference.df,
        dispersion=findings.dispersion,
        goodness=findings.goodness,
        find_effects=partial(_effects_by_term, result, robust),
    )


def with_every_column(found: Inference, design: Design) -> Inference:
    """With NaN for any empty columns that the fit did without."""
    if design.occupied is None:
        return found

    def wide(values: Tensor) -> Tensor:
        return torch.cat([values[..., :1], design.widened(values[..., 1:], math.nan)], -1)

    own = {name: wide(values) for name, values in vars(found).items() if isinstance(values, Tensor)}
    return replace(found, **own, find_effects=lambda: wide(found.find_effects()))  # type: ignore[arg-type]


def with_errors(
    result: "FitResult", settings: list[tuple[Variable, Any]], found: Averages, robust: Any = None
) -> tuple[Tensor, Reference]:
    """The averages stacked on their errors, (2, m, means). Each sets or moves one variable.

    The rows say nothing of a redundant term or an empty cell, and of a separated one only that it
    is infinite.
    """
    both, reference = torch.stack([found.values, math.nan * found.values]), Reference()
    if not why_none(result, robust):
        _, covariance, reference = errors_of(result, robust)
        both[1] = covariance.delta_method(found.jacobian)
    redundant, separated = set(result.redundant_slopes), set(result.separated_slopes)
    is_blind = loads_on(found.jacobian, result.analysis.null_directions()).flatten(1).any(1)
    for at, (variable, setting) in enumerate(settings):
        own = variable.columns_at(setting)
        if redundant & own if variable.is_plain else is_blind[at]:
            both[:, at] = math.nan
        elif separated & own:
            both[1, at] = math.nan
    return both, reference


def effects_of(
    result: "FitResult", variables: Any, robust: Any
) -> tuple[list[str], list[str], Tensor, Reference]:
    """Names and kinds; and the effects stacked on their errors, of shape (2, means, names)."""
    settings, found = result.analysis.effects(variables)
    both, reference = with_errors(result, settings, found, robust)
    names = [variable.name_at(setting) for variable, setting in settings]
    kinds = ["derivative" if variable.has_a_slope else "change" for variable, _ in settings]
    return names, kinds, both.mT, reference


@fitting()
def _effects_by_term(result: "FitResult", robust: Any) -> Tensor:
    place = {name: at for at, name in enumerate(result.design.term_names, 1)}
    if not result.outcome.family.has_mean or result.mean_names != result.output_names:
        return torch.full((2, *result.estimates.shape), math.nan, dtype=torch.float64)
    names, _, both, _ = effects_of(result, None, robust)
    own = [at for at, name in enumerate(names) if name in place]
    by_term = both.new_full((*both.shape[:2], len(place) + 1), math.nan)
    by_term[..., [place[names[at]] for at in own]] = both[..., own]
    return by_term


def require_a_likelihood(covariance: Covariance, what: str) -> None:
    if covariance.kind != "observed":
        raise InputError(
            f"{what} trust the likelihood, and these {covariance.kind} errors do not. Ask for "
            "Wald's."
        )


def _profiled(result: "FitResult", covariance: Covariance, critical: float) -> Tensor:
    estimate = result.analysis.checked_rows("profile limits")[0]
    limits = torch.full((2, *covariance.unknown.shape), math.nan, dtype=torch.float64)
    for part, outputs in zip(estimate.parts, estimate.outputs):
        objective, wanted = part.objective.in_float64(), ~covariance.unknown[outputs]
        limits[:, outputs] = profile_limits(objective, part.solution.theta, critical, wanted)
    return limits
