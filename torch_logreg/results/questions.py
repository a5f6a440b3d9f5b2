"""The answers to a result's questions, each as the columns of a frame."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.inference import residuals as residual
from torch_logreg.inference.findings import pearson_statistic
from torch_logreg.inference.hypotheses import read_hypotheses
from torch_logreg.inference.influence import influence_of
from torch_logreg.inference.term_tests import (
    LikelihoodRatios,
    inflation_factors,
    wald_test,
    whole_terms,
)
from torch_logreg.inference.wald import wald_statistic
from torch_logreg.results.coefficients import INTERCEPT, Columns
from torch_logreg.results.errors import (
    effects_of,
    errors_of,
    require_a_likelihood,
    with_errors,
)
from torch_logreg.selection.ranking import auc_interval

if TYPE_CHECKING:
    from torch_logreg.results.result import FitResult

_CURVE_POINTS, _CURVE_ROWS = 41, 5000


class Curve(NamedTuple):
    """The average prediction at each value of one variable. The arrays are (values, outputs)."""

    values: np.ndarray  # numbers, or the names of levels
    outputs: list[str]
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def tabled(result: "FitResult") -> Tensor:
    """A mask of the coefficients that have a row in the table."""
    mask = torch.ones_like(result.estimates, dtype=torch.bool)
    mask[:, 0] = result.has_intercept
    if result.baseline is not None:
        mask[result.baseline] = False
    return mask


def default_test(result: "FitResult") -> str:
    is_classical = errors_of(result)[1].kind == "observed"
    return "lr" if is_classical and not result.options.firth else "wald"


def anova(result: "FitResult", test: str | None) -> Columns:
    findings, covariance, reference = errors_of(result)
    terms, test = list(whole_terms(result.design)), test or default_test(result)
    if test == "wald":
        found = [wald_test(term, result.estimates, covariance) for term in terms]
    elif test != "lr":
        raise InputError(f"test must be lr or wald, not {test!r}.")
    elif result.options.firth:
        raise InputError("Firth's estimates do not maximise the likelihood. Ask for Wald's tests.")
    else:
        require_a_likelihood(covariance, "Likelihood-ratio tests")
        ratios = LikelihoodRatios(result.analysis.checked_rows("likelihood-ratio tests")[0].parts)
        found = [(df, change / findings.dispersion) for df, change in map(ratios.test, terms)]
    rows = ((t.label, df, x, reference.tail(x, df)) for t, (df, x) in zip(terms, found))
    return _columns(rows, term=object, df=int, statistic=float, p_value=float)


def hypothesis_test(result: "FitResult", hypothesis: str | Sequence[str]) -> Columns:
    _, covariance, reference = errors_of(result)
    mask, outputs = tabled(result), result.output_names
    names = [INTERCEPT, *result.design.term_names]
    rows = [(outputs[k], names[j]) for k, j in mask.nonzero().tolist()]
    places: dict[str, list[int]] = {}
    for at, (_, name) in enumerate(rows):
        places.setdefault(name, []).append(at)
    if len(outputs) > 1:
        places = {f"{output}:{name}": [at] for at, (output, name) in enumerate(rows)} | places
    forms, constants = read_hypotheses(hypothesis, places, len(rows))
    is_used = forms.any(0)
    used = torch.zeros_like(mask).masked_scatter_(mask, is_used)
    if lacking := [names[j] for j in (used & covariance.unknown).any(0).nonzero()[:, 0].tolist()]:
        raise InputError(f"No test, since these are redundant or separated: {listed(lacking)}.")
    forms = forms[:, is_used]
    if torch.linalg.matrix_rank(forms / forms.norm(dim=1, keepdim=True)) < len(forms):
        raise InputError("One of these hypotheses follows from the others, or contradicts them.")
    estimates, matrix = forms @ result.estimates[used] - constants, covariance.among(used)
    if matrix.isnan().any():
        raise InputError("These classes were fitted apart, so name one, as in 'class:term = 0'.")
    matrix = forms @ matrix @ forms.T
    statistic, df = wald_statistic(estimates, matrix), len(forms)
    one = (float(estimates), float(matrix.sqrt())) if df == 1 else (math.nan, math.nan)
    row = *one, statistic, df, reference.tail(statistic, df)
    return _columns([row], estimate=float, std_error=float, statistic=float, df=int, p_value=float)


def effects(result: "FitResult", variables: Any, level: float) -> Columns:
    """With the `kind` of each. Where the fit has no errors, only the estimates are given."""
    names, kinds, both, reference = effects_of(result, variables, None)
    (values, errors), outputs = both.flatten(1), result.mean_names
    reach = reference.critical(level) * errors
    numbers = {
        "estimate": values,
        "std_error": errors,
        "p_value": reference.p_values(values / errors),
    }
    numbers |= {"lower": values - reach, "upper": values + reach}
    return {
        "output": np.array(outputs, object).repeat(len(names)),
        "term": np.array(names * len(outputs), object),
        **{name: column.numpy() for name, column in numbers.items()},
        "kind": np.array(kinds * len(outputs), object),
    }


def curves(result: "FitResult", names: Any, level: float) -> dict[str, Curve]:
    variables = result.analysis.variables(names)
    grids = [
        np.linspace(v.low, v.high, _CURVE_POINTS) if v.has_a_slope else v.settings
        for v in variables
    ]
    found, margins = {}, result.analysis.margins().at([*zip(variables, grids)], _CURVE_ROWS)
    for variable, grid, averages in zip(variables, grids, margins):
        (mean, errors), reference = with_errors(result, [(variable, x) for x in grid], averages)
        reach = torch.tensor([-1.0, 1.0])[:, None, None] * reference.critical(level) * errors
        limits = mean + reach
        if result.outcome.family.has_probabilities:  # on the logit scale, to stay within 0 and 1
            limits = (mean.logit() + reach / (mean * (1 - mean))).sigmoid()
        values = grid if variable.levels is None else np.array(variable.levels, object)
        found[variable.name] = Curve(values, result.mean_names, mean.numpy(), *limits.numpy())
    return found


def influence(result: "FitResult") -> Columns:
    part = _only_part(result, "influence")
    dispersion = result.analysis.rows("influence")[1].dataset.weight_unit
    if part.problem.family.has_dispersion:
        free = int((result.slopes != 0).sum()) + result.has_intercept
        dispersion = pearson_statistic(part) / max(part.problem.totals.frequency - free, 1)
    found = {"row": result.analysis.row_numbers()} | influence_of(
        part, dispersion, result.options.firth
    )
    return {name: values.numpy() for name, values in found.items()}


def residuals(result: "FitResult", kind: str) -> Tensor:
    if kind not in residual.KINDS:
        raise InputError(f"kind must be one of {', '.join(residual.KINDS)}, not {kind!r}.")
    part = _only_part(result, "residuals")
    logits = part.objective.in_float64().sums.logits(part.solution.theta)
    found = [residual.residuals(part.problem.family, b, z, kind).cpu() for b, z in logits]
    whole = found[0].new_full((result.n_rows,), math.nan)
    return whole.index_copy_(0, result.analysis.row_numbers(), torch.cat(found))


def vif(result: "FitResult") -> Columns:
    # It is about the columns, and a few clusters would leave the fit's own matrix singular.
    covariances = errors_of(result)[0].covariances
    rows = inflation_factors(
        result.design, covariances["observed" if result.class_weights is None else "hc0"]
    )
    return _columns(rows, term=object, gvif=float, df=int)


def auc(result: "FitResult", level: float) -> dict[str, float]:
    if not result.outcome.has_two_outcomes:
        raise InputError("An interval for the AUC is for a target with two classes.")
    return auc_interval(*result.analysis.auc(), level)


def as_records(columns: Columns) -> list[dict[str, Any]]:
    """For JSON, which has no NaN."""
    rows = zip(*(column.tolist() for column in columns.values()))
    return [
        {k: None if v != v or v in (math.inf, -math.inf) else v for k, v in zip(columns, row)}
        for row in rows
    ]


def _only_part(result: "FitResult", what: str) -> Any:
    parts = result.analysis.checked_rows(what)[0].parts
    if result.outcome.is_fitted_by_output:
        raise InputError(
            f"For {what}, fit one label at a time; {result.family} makes a fit for each."
        )
    return parts[0]


def _columns(rows: Iterable[tuple[Any, ...]], **types: type) -> Columns:
    cells = [*zip(*rows)] or [()] * len(types)
    return {name: np.array(own, kind) for (name, kind), own in zip(types.items(), cells)}
