"""A result as plain data: what summary.json holds. `docs/runs.md` lists the keys."""

import math
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_logreg.inference.goodness import Goodness
from torch_logreg.results.summary import INTERCEPT, Report
from torch_logreg.selection.validation import CrossValidation

if TYPE_CHECKING:
    from torch_logreg.results.result import FitResult

_TOO_LARGE = "the problem is large. Ask for them with --inference, or summary(inference=True)."
_STRONGEST_WORDS = 10
_BY_TERM = {
    "std_errors": "std_errors",
    "std_errors_classical": "classical_std_errors",
    "std_errors_hc0": "hc0_std_errors",
    "statistics": "statistics",
    "p_values": "p_values",
    "lower": "lower",
    "upper": "upper",
    "marginal_effects": "marginal_effects",
    "marginal_effect_std_errors": "marginal_effect_std_errors",
}


def report_of(result: "FitResult", robust: bool | None, wanted: bool | None) -> Report:
    outcome, options, described = result.outcome, result.options, result.design.describe()
    terms = [INTERCEPT, *result.design.term_names]
    classes = [str(label) for label in outcome.classes or [described["target"]]]
    outputs = dict(enumerate(classes)) if len(result.slopes) > 1 else {0: classes[-1]}
    compared = {k: name for k, name in outputs.items() if k != result.baseline}

    def by_term(values: Tensor, outputs: dict[int, str] = compared) -> dict[str, Any] | None:
        if not values.isfinite().any():
            return None
        return {
            name: dict(zip(terms, map(_finite, values[k].tolist()))) for k, name in outputs.items()
        }

    estimates = torch.cat([result.intercept[:, None], result.slopes], 1).cpu()
    estimates[:, [j + 1 for j in result.redundant_slopes]] = math.nan
    # The ratio of a symmetric softmax coefficient would compare its class with no other.
    has_ratios = _parameterization(result) != "symmetric"
    ratio_name = outcome.family.ratio_name if has_ratios else None
    penalised = bool(options.alpha)
    penalty = {k: getattr(options, k) for k in ("alpha", "l1_ratio", "standardize")}
    penalty |= {"name": options.chosen_penalty.describe(), "alpha_from": result.alpha_from}

    reason = result.why_no_errors(robust)
    if reason is None and not (result.inference_is_routine if wanted is None else wanted):
        reason = _TOO_LARGE if wanted is None else "they were not asked for."
    found = None if reason else result.inference_on_slopes(robust)
    report = {
        "family": outcome.name,
        "title": "One-vs-rest logistic regression" if outcome.one_vs_rest else outcome.family.title,
        "method": "firth" if options.firth else "penalized" if result.alpha else "mle",
        **described,
        "has_intercept": result.has_intercept,
        "label_smoothing": result.label_smoothing,
        "n_rows": result.n_rows,
        "left_out": result.left_out,
        "n_used": result.n_used,
        "classes": outcome.labels and [str(label) for label in outcome.labels],
        "positive_class": classes[-1] if outcome.classes and len(result.slopes) == 1 else None,
        "baseline_class": None if result.baseline is None else classes[result.baseline],
        "parameterization": _parameterization(result),
        "separation": result.separation,
        "separated_terms": [terms[j + 1] for j in result.separated_slopes],
        "redundant_terms": [terms[j + 1] for j in result.redundant_slopes],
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
        "notices": result.notices,
        "objective": result.objective,
        "log_likelihood": result.log_likelihood,
        "deviance": result.deviance,
        **dict.fromkeys(field.name for field in fields(Goodness)),
        **(asdict(found.goodness) if found and found.goodness else {}),
        "dispersion": found and found.dispersion,
        "residual_df": found and found.residual_df,
        "terms": terms,
        "term_std": dict(zip(terms[1:], result.term_std.tolist())),
        "coefficients": by_term(estimates),
        "strongest_words": _strongest_words(result, classes) or None,
        "no_errors_because": reason,
        "robust": found and found.robust,
        "confidence_level": found and found.level,
        "intervals": found and found.intervals,
        **{key: found and by_term(getattr(found, name)) for key, name in _BY_TERM.items()},
        "threshold": result.threshold if outcome.is_binary or outcome.is_multilabel else None,
        "metrics": result.metrics,
        "cv": result.cv and _curve(result.cv),
        "ratio_name": ratio_name,
        "ratios": ratio_name and by_term(estimates.exp()),
        "ratio_lower": ratio_name and found and by_term(found.lower.exp()),
        "ratio_upper": ratio_name and found and by_term(found.upper.exp()),
    }
    if found and described["polynomial"]:  # a term cannot move while its powers stay put
        report["marginal_effects"] = report["marginal_effect_std_errors"] = None
    elif found:  # every class has effects, the baseline too
        report["marginal_effects"] = by_term(found.marginal_effects, outputs)
    if report["ratios"] is None:
        report["ratio_name"] = None
    return {key: _finite(v) if isinstance(v, float) else v for key, v in report.items()}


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
