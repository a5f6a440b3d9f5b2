"""A result as plain data: what summary.json holds. `docs/runs.md` lists the keys."""

import math
from contextlib import suppress
from dataclasses import asdict, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.sources import CLUSTERS
from torch_logreg.families.base import Family
from torch_logreg.inference.covariance import Covariance
from torch_logreg.inference.findings import Findings
from torch_logreg.inference.goodness import Goodness, chi_square_tail
from torch_logreg.results import errors
from torch_logreg.results.coefficients import INTERCEPT, Report
from torch_logreg.selection.metrics import finite_values
from torch_logreg.selection.validation import CrossValidation

if TYPE_CHECKING:
    from torch_logreg.results.result import FitResult

_TOO_LARGE = "the problem is large. Ask for them with --inference, or summary(inference=True)."
_STRONGEST_WORDS = 10
_FEW_CLUSTERS = 30
_HIGH_DISPERSION, _BEYOND_CHANCE = 1.5, 0.01
_BY_TERM = {
    "std_errors": "std_errors",
    "std_errors_classical": "classical_std_errors",
    "std_errors_hc0": "hc0_std_errors",
    "statistics": "statistics",
    "p_values": "p_values",
    "lower": "lower",
    "upper": "upper",
}


def report_of(
    result: "FitResult", robust: Any, wanted: bool | None, level: float, intervals: str | None
) -> Report:
    """All but the effects, which a summary does not show."""
    outcome, options, described = result.outcome, result.options, result.design.describe()
    terms = [INTERCEPT, *result.design.term_names]
    classes = [str(label) for label in outcome.classes or [described["target"]]]
    outputs, family = dict(enumerate(result.output_names)), outcome.family
    compared = {k: name for k, name in outputs.items() if k != result.baseline}

    def by_term(values: Tensor, outputs: dict[int, str] = compared) -> dict[str, Any] | None:
        if not values.isfinite().any():
            return None
        return {
            name: dict(zip(terms, map(_finite, values[k].tolist()))) for k, name in outputs.items()
        }

    estimates = result.estimates
    estimates[:, [j + 1 for j in result.redundant_slopes]] = math.nan
    # The ratio of a symmetric softmax coefficient would compare its class with no other.
    has_ratios = _parameterization(result) != "symmetric"
    ratio_name = outcome.family.ratio_name if has_ratios else None
    penalised = bool(options.alpha)
    penalty = {k: getattr(options, k) for k in ("alpha", "l1_ratio", "standardize")}
    penalty |= {"name": options.chosen_penalty.describe(), "alpha_from": result.alpha_from}

    factors = [] if options.penalty_factor is None else options.penalty_factor.tolist()
    penalty["factors"] = {term: f for term, f in zip(terms[1:], factors) if f != 1} or None
    reason = result.why_no_errors(robust)
    if reason is None and not (result.analysis.errors_are_routine if wanted is None else wanted):
        reason = _TOO_LARGE if wanted is None else "they were not asked for."
    found = None if reason else errors.infer(result, robust, level, intervals)
    findings, covariance = errors.errors_of(result, robust)[:2] if found else (None, None)
    n_clusters = (covariance and covariance.n_clusters) or None
    has_an_auc = outcome.has_two_outcomes and result.analysis.has_a_quick_auc
    has_an_auc &= not result.has_soft_labels
    report = {
        "family": outcome.name,
        "title": "One-vs-rest logistic regression" if outcome.one_vs_rest else outcome.family.title,
        "link": family.link_name,
        "strata": result.roles.get("strata"),
        **_own_parameters(family, classes, covariance),
        "method": "firth" if options.firth else "penalized" if result.alpha else "mle",
        **described,
        "sampling_weights": result.roles.get("weights")
        if result.analysis.by_design == "sampling"
        else None,
        "cluster": [result.roles[role] for role in CLUSTERS if role in result.roles] or None,
        "has_intercept": result.has_intercept,
        "label_smoothing": result.label_smoothing,
        "n_rows": result.n_rows,
        "left_out": result.left_out,
        "n_used": result.n_used,
        "classes": outcome.labels and [str(label) for label in outcome.labels],
        "positive_class": classes[-1]
        if outcome.classes and not (family.reads_indices or outcome.is_multilabel)
        else None,
        "baseline_class": None if result.baseline is None else classes[result.baseline],
        "parameterization": _parameterization(result),
        "separation": result.separation,
        "separated_terms": [terms[j + 1] for j in result.separated_slopes],
        "redundant_terms": [terms[j + 1] for j in result.redundant_slopes],
        "bounded_terms": [terms[j + 1] for j in result.bounded_slopes],
        "fallback": result.fallback,
        "alpha": result.alpha,
        "penalty": penalty if penalised else None,
        "solver": options.solver,
        "algorithm": result.strategy.method,
        "precision": result.strategy.precision,
        "device": str(result.slopes.device),
        "path": result.path,
        "converged": result.converged,
        "status": result.status,
        "gap": result.gap,
        "iterations": result.n_iter,
        "passes": result.passes,
        "notices": result.notices + _notices_on_errors(result, findings, covariance),
        "objective": result.objective,
        "log_likelihood": result.log_likelihood,
        "deviance": result.deviance,
        **dict.fromkeys(field.name for field in fields(Goodness)),
        **(asdict(found.goodness) if found and found.goodness else {}),
        "n_parameters": found and found.goodness and found.goodness.parameters,
        "pearson_dispersion": findings and findings.pearson_dispersion,
        "auc": {k: _finite(v) for k, v in result.auc().items()} if has_an_auc else None,
        "dispersion": found and found.dispersion,
        "residual_df": found and found.residual_df,
        "terms": terms,
        "term_std": dict(zip(terms[1:], result.term_std.tolist())),
        "indicator_terms": [terms[j + 1] for j in result.indicator_slopes],
        "coefficients": by_term(estimates),
        "strongest_words": _strongest_words(result, classes) or None,
        "no_errors_because": reason,
        "robust": found and found.robust,
        "covariance": found and found.covariance,
        "n_clusters": n_clusters,
        "small_sample_factor": [count / max(count - 1, 1) for count in n_clusters or ()] or None,
        "std_errors_hc3": by_term(found.std_errors)
        if found and found.covariance == "hc3"
        else None,
        "asked": {},
        "confidence_level": found and found.level,
        "intervals": found and found.intervals,
        **{key: found and by_term(getattr(found, name)) for key, name in _BY_TERM.items()},
        "threshold": result.threshold
        if (outcome.is_binary and not outcome.has_strata) or outcome.is_multilabel
        else None,
        "metrics": result.metrics,
        "cv": result.cv and _curve(result.cv),
        "ratio_name": ratio_name,
        "ratios": ratio_name and by_term(estimates.exp()),
        "ratio_lower": ratio_name and found and by_term(found.lower.exp()),
        "ratio_upper": ratio_name and found and by_term(found.upper.exp()),
    }
    if report["ratios"] is None:
        report["ratio_name"] = None
    return finite_values(report)


def _own_parameters(family: Family, classes: list[str], covariance: Covariance | None) -> Report:
    keys = "power", "theta", "theta_std_error", "cutpoints", "cutpoint_std_errors"
    found = dict.fromkeys(keys) | family.describe(covariance.own_errors() if covariance else None)
    between = [f"{low}|{high}" for low, high in pairwise(classes)]
    return {k: dict(zip(between, v)) if isinstance(v, list) else v for k, v in found.items()}


def extras_of(result: "FitResult", report: Report, robust: Any, wanted: bool | None) -> Report:
    """What `to_dict` has and a summary does not show. Each would take another pass."""
    extras = dict.fromkeys(["std_errors_expected", "log_likelihood_pearson"])
    family, estimate = result.outcome.family, result.analysis.estimate
    if report["covariance"] and family.has_dispersion and estimate is not None:
        part = estimate.parts[0]
        extras["log_likelihood_pearson"] = _finite(
            part.problem.log_likelihood(part.loss, report["dispersion"])
        )
    is_a_glm = family.outputs == 1 and family.has_mean and family.has_plain_hessian
    if report["covariance"] and is_a_glm and not family.is_canonical:
        with suppress(InputError):  # the rows are gone
            values = result.analysis.covariance("expected")[1].std_errors()[0].tolist()
            extras["std_errors_expected"] = {
                result.output_names[0]: dict(zip(report["terms"], map(_finite, values)))
            }
    return extras | _effects(result, report, robust, wanted)


def _effects(result: "FitResult", report: Report, robust: Any, wanted: bool | None) -> Report:
    """By variable. Every class has them, the baseline too."""
    keys = "marginal_effects", "marginal_effect_std_errors"
    is_due = result.analysis.has_effects or (wanted and result.analysis.estimate is not None)
    if report["no_errors_because"] or not (is_due and result.outcome.family.has_mean):
        return dict.fromkeys(keys)
    names, _, both, _ = errors.effects_of(result, None, robust)
    by_output = ([dict(zip(names, map(_finite, own))) for own in each] for each in both.tolist())
    return {
        key: {output: {INTERCEPT: None} | own for output, own in zip(result.mean_names, each)}
        for key, each in zip(keys, by_output)
    }


def _notices_on_errors(
    result: "FitResult", findings: Findings | None, covariance: Covariance | None
) -> list[str]:
    if findings is None or covariance is None:
        return []
    if "cluster" in result.analysis.given and (count := min(covariance.n_clusters)) < _FEW_CLUSTERS:
        return [
            f"With only {count} clusters, errors tend to be too small, and those of terms that "
            f"name a cluster mean nothing. No test can cover more than {count - 1} coefficients."
        ]
    dispersion, df = findings.pearson_dispersion or 0.0, findings.residual_df
    if covariance.kind != "observed" or not dispersion > _HIGH_DISPERSION:
        return []
    if chi_square_tail(dispersion * df, df) > _BEYOND_CHANCE:
        return []
    return [
        f"The rows vary {dispersion:.3g} times as much as this family allows (Pearson's "
        f"dispersion), so these errors are about {dispersion**0.5:.2g} times too small. Use "
        f"{result.outcome.family.if_overdispersed}."
    ]


def _strongest_words(result: "FitResult", classes: list[str]) -> dict[str, dict[str, list[str]]]:
    """For each text column and class, the words whose coefficients favour it most."""
    design, pulls = result.design, result.slopes.cpu()
    if len(pulls) == 1:
        pulls = torch.cat([-pulls, pulls])
        classes = (
            classes if len(classes) == 2 else [f"{way} {classes[0]}" for way in ("lower", "higher")]
        )
    elif not result.outcome.is_fitted_by_output:
        pulls = pulls - pulls.mean(0)
    found = {}
    for term, span in design.texts:
        words = term.text(design.columns).vocabulary
        sizes, places = pulls[:, span].topk(min(_STRONGEST_WORDS, len(words)))
        found[term.column] = {
            label: [words[at] for at in own[size > 0].tolist()]
            for label, size, own in zip(classes, sizes, places)
        }
    return found


def _curve(cv: CrossValidation) -> dict[str, Any]:
    scores = {
        name: list(map(_finite, getattr(cv, name).tolist())) for name in ("mean", "std_error")
    }
    chosen = {name: getattr(cv, name) for name in ("scoring", "rule", "best_alpha", "one_se_alpha")}
    return {**chosen, "alphas": cv.alphas, **scores}


def _parameterization(result: "FitResult") -> str | None:
    if result.outcome.is_fitted_by_output:
        return result.outcome.name
    if len(result.slopes) > 1:
        return "symmetric" if result.baseline is None else "baseline"
    return None


def _finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None
