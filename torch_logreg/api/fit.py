"""`fit`, `fit_cv` and `fit_path`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import torch

from torch_logreg.analysis.path import alpha_grid
from torch_logreg.analysis.predictions import null_logits
from torch_logreg.api.inputs import read_inputs
from torch_logreg.api.plan import Plan
from torch_logreg.api.result import FitResult, result_of
from torch_logreg.api.resuming import checkpointing, require_same_settings
from torch_logreg.api.training import train, warn_unless_converged
from torch_logreg.api.watchers import dashboard_for, with_every_column
from torch_logreg.core.errors import InputError
from torch_logreg.core.families import Family
from torch_logreg.core.ranks import joining
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import require_aligned
from torch_logreg.kernels.backend import auto_for
from torch_logreg.model.estimate import Callback, Estimator
from torch_logreg.model.methods import narrowed_init
from torch_logreg.model.options import Options


def fit(
    X: Any,
    y: Any = None,
    family: str | Family = "auto",
    alpha: float | str | None = None,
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
    log_dir: str | PathLike[str] | Any = None,
    checkpoint: str | PathLike[str] | None = None,
    resume: bool = False,
    distributed: bool = False,
    timeout: float | None = None,
    **more: Any,
) -> FitResult:
    """Minimise the weighted mean negative log-likelihood plus an elastic-net penalty.

    Args:
        X: A tensor, NumPy array, SciPy or torch sparse matrix, or pandas or polars frame;
            or `Batches`, for rows that do not fit in memory.
        y: Class labels of any kind, or numbers for the other families; or a column's name.
        family: "binomial", "multinomial", "ovr", "poisson", "gaussian" or a `Family`. "auto"
            picks one of the first two from the labels.
        alpha: The penalty's strength. None is maximum likelihood where that exists, and
            otherwise a mild ridge on the columns that separate the classes. "cv" is `fit_cv`.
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
        log_dir: A folder for TensorBoard events and figures, or a `SummaryWriter`.
        checkpoint: A file that holds the fit's progress until it has finished.
        resume: Whether to carry on from that file, if it is there.
        distributed: Whether these rows are one rank's shard of the problem.
        timeout: How many seconds a rank waits for a silent one. By default, 120.
        **more: `trials`, `exposure`, `positive`, `degree`, `firth`, `learning_rate`, `folds`,
            `valid`, `threshold` and others; `docs/python.md` lists them all.
    """
    arguments = dict(
        family=family, alpha=alpha, l1_ratio=l1_ratio, standardize=standardize,
        sample_weight=sample_weight, class_weight=class_weight, offset=offset, solver=solver,
        tol=tol, max_iter=max_iter, init=init, device=device, robust=robust, **more,
    )  # fmt: skip
    options, plan = split_arguments(arguments)
    with fitting(), joining(distributed, timeout) as ranks:
        require_aligned({"X": X, "y": y, "folds": plan.folds})
        backend = auto_for(options.l1_ratio, plan.tune)
        inputs = read_inputs(X, y, backend, options.is_unpenalised, ranks=ranks, **arguments)
        require_same_settings(inputs, options, plan)
        with (
            checkpointing(checkpoint, resume, inputs, options, plan) as saved,
            dashboard_for(log_dir, ranks, resume) as dashboard,
        ):
            result = train(inputs, options, plan, callback, dashboard, checkpoint=saved)
    return warn_unless_converged(result)


def fit_cv(
    X: Any,
    y: Any = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 0.0,
    *,
    folds: Any = 5,
    groups: Any = None,
    valid: Any = None,
    scoring: str | None = None,
    rule: str = "best",
    **more: Any,
) -> FitResult:
    """Choose alpha on held-out rows, then refit on all. The curve is the result's `cv`.

    Args:
        alphas: The grid. By default, `n_alphas` (20) values from the data.
        folds: Their number, each row's fold, (train, test) pairs, or a scikit-learn splitter.
        groups: One value for each row; rows that share it share a fold.
        valid: `(X, y)`, or a frame, to hold out in place of folds.
        scoring: Any of the metrics. By default log loss, or deviance where there are no classes.
        rule: "best", or "1se" for the largest alpha within one standard error of the best.
        **more: As for `fit`.
    """
    _refuse_alpha(more)
    return fit(
        X, y, alpha="cv", alphas=alphas, l1_ratio=l1_ratio, folds=folds, groups=groups,
        valid=valid, scoring=scoring, rule=rule, **more,
    )  # fmt: skip


def fit_path(
    X: Any,
    y: Any = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 1.0,
    *,
    n_alphas: int = 50,
    callback: Callback | None = None,
    distributed: bool = False,
    timeout: float | None = None,
    **more: Any,
) -> list[FitResult]:
    """One result for each alpha, largest first, each fit starting from the one before.

    Without `alphas`, the grid runs down from the least alpha that holds every slope at zero.
    The other arguments are those of `fit`, apart from the ones for held-out rows, logging and
    checkpoints.
    """
    _refuse_alpha(more)
    options = _take(Options, more, alpha=1.0, l1_ratio=l1_ratio)
    with fitting(), joining(distributed, timeout) as ranks:
        inputs = read_inputs(X, y, auto_for(options.l1_ratio, is_path=True), ranks=ranks, **more)
        require_same_settings(inputs, options, Plan(True, alphas, n_alphas))
        estimator, results = Estimator(inputs.dataset), []
        options = replace(options, init=narrowed_init(options.init, inputs.design))
        null = null_logits(inputs.dataset, estimator.problems)
        callback = with_every_column(callback, inputs.design)
        for alpha in alpha_grid(estimator, alphas, n_alphas, options.l1_ratio, options.standardize):
            options = replace(options, alpha=alpha)
            result = result_of(estimator.fit(options, callback), inputs, options, null)
            if distributed:
                result.release_rows()
            results.append(warn_unless_converged(result))
        return results


def split_arguments(arguments: dict[str, Any]) -> tuple[Options, Plan]:
    """Take out those that say how to fit and how to judge. What is left describes the data."""
    tune = isinstance(arguments.get("alpha"), str) and arguments["alpha"] == "cv"
    if tune:
        arguments["alpha"] = 1.0  # until one is chosen
    return _take(Options, arguments), _take(Plan, arguments, tune=tune)


def _refuse_alpha(arguments: dict[str, Any]) -> None:
    if "alpha" in arguments:
        raise InputError("This takes a grid, alphas. For a single alpha, use fit.")


def _take(kind: Any, arguments: dict[str, Any], **fixed: Any) -> Any:
    names = [field.name for field in fields(kind) if field.name in arguments]
    return kind(**{name: arguments.pop(name) for name in names}, **fixed)
