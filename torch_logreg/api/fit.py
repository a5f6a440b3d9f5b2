"""`fit` and `fit_path`."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import torch

from torch_logreg.analysis.path import alpha_grid
from torch_logreg.api.inputs import read_inputs
from torch_logreg.api.result import FitResult, result_of
from torch_logreg.core.errors import ConvergenceWarning
from torch_logreg.core.families import Family
from torch_logreg.core.runtime import fitting
from torch_logreg.model.estimate import Callback, Estimator
from torch_logreg.model.options import Options
from torch_logreg.solvers.driver import Status


def fit(
    X: Any,
    y: Any = None,
    family: str | Family = "auto",
    alpha: float | None = None,
    l1_ratio: float = 0.0,
    standardize: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    init: Any = None,
    device: str | torch.device | None = None,
    *,
    robust: bool = False,
    callback: Callback | None = None,
    **more: Any,
) -> FitResult:
    """Minimise the weighted mean negative log-likelihood plus an elastic-net penalty.

    Args:
        X: A tensor, NumPy array, SciPy or torch sparse matrix, or pandas or polars frame.
        y: Class labels of any kind, or numbers for the other families.
        family: "binomial", "multinomial", "ovr", "poisson", "gaussian" or a `Family`. "auto"
            picks one of the first two from the labels.
        alpha: The penalty's strength. None is maximum likelihood where that exists, and
            otherwise a mild ridge on the columns that separate the classes.
        l1_ratio: 0 for ridge, 1 for lasso.
        standardize: Whether the penalty acts on standardised columns.
        sample_weight: Frequency weights: weight k equals k copies of the row.
        class_weight: "balanced", a weight for each class, or a mapping from label to weight.
        offset: Added to the logits.
        solver: "auto", "gd", "sgd", "lbfgs", "newton" or "newton-autograd".
        tol: A bound on the objective's relative distance from its minimum.
        max_iter: The budget in iterations; for "sgd", in epochs.
        init: "zeros", "random", `(coef, intercept)`, an earlier result or a module.
        device: Where to fit. By default, where X is.
        robust: Whether the summary uses HC0 standard errors.
        callback: Called with a `Progress` after each iteration.
        **more: `trials`, `exposure`, `positive`, `classes`, `degree`, `feature_names`, `firth`,
            `learning_rate`, `batch_size`, `target_log_likelihood`, `seed` and `backend`; see
            `docs/python.md`.
    """
    options, data = split_arguments(
        family=family, alpha=alpha, l1_ratio=l1_ratio, standardize=standardize,
        sample_weight=sample_weight, class_weight=class_weight, offset=offset, solver=solver,
        tol=tol, max_iter=max_iter, init=init, device=device, **more,
    )  # fmt: skip
    with fitting():
        dataset, features = read_inputs(X, y, **data)
        estimate = Estimator(dataset).fit(options, callback)
        return warn_unless_converged(result_of(estimate, dataset, features, options, robust))


def fit_path(
    X: Any,
    y: Any = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 1.0,
    *,
    n_alphas: int = 50,
    callback: Callback | None = None,
    **more: Any,
) -> list[FitResult]:
    """One result for each alpha, largest first, each fit starting from the one before.

    Without `alphas`, the grid runs down from the least alpha that holds every slope at zero.
    The other arguments are those of `fit`.
    """
    options, data = split_arguments(alpha=1.0, l1_ratio=l1_ratio, **more)
    with fitting():
        dataset, features = read_inputs(X, y, **data)
        estimator, results = Estimator(dataset), []
        for alpha in alpha_grid(estimator, alphas, n_alphas, l1_ratio, options.standardize):
            options = replace(options, alpha=alpha)
            result = result_of(estimator.fit(options, callback), dataset, features, options, False)
            results.append(warn_unless_converged(result))
        return results


def split_arguments(**arguments: Any) -> tuple[Options, dict[str, Any]]:
    """Those that say how to fit, and those that describe the data."""
    names = [field.name for field in fields(Options) if field.name in arguments]
    return Options(**{name: arguments.pop(name) for name in names}), arguments


def warn_unless_converged(result: FitResult) -> FitResult:
    expected = result.options.runs_for_a_budget or result.status == Status.TARGET_REACHED
    if not (result.converged or expected):
        message = f"The fit {result.status} with a gap of {result.gap:.1e} left."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result
