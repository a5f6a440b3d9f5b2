"""`fit`, `fit_cv` and `fit_path`."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal, Unpack

import torch

from torch_logreg.core.errors import ConvergenceWarning, InputError, warn
from torch_logreg.families.base import Family
from torch_logreg.options import CvKeywords, FitKeywords, PathKeywords, spelled_out
from torch_logreg.results.result import FitResult
from torch_logreg.runs.run import Interface, WithProgress, run
from torch_logreg.runs.specification import Specification


@spelled_out(FitKeywords)
def fit(
    X: Any,
    y: Any = None,
    family: str | Family = "auto",
    alpha: float | str | None = None,
    l1_ratio: float = 0.0,
    standardize: bool | Literal["range"] | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    init: Any = None,
    device: str | torch.device | None = None,
    **keywords: Unpack[FitKeywords],
) -> FitResult:
    """Minimise the weighted mean negative log-likelihood plus an elastic-net penalty.

    Args:
        X: A tensor, NumPy array, SciPy or torch sparse matrix, or pandas or polars frame;
            or `Batches`, for rows that do not fit in memory.
        y: Class labels of any kind, or numbers for the other families; or a column's name;
            or a formula, such as "death ~ sex * site + ns(age, df=4)".
            Under "multinomial" or "binomial" it may hold probabilities, and under "multilabel" it
            has a column for each label.
        family: "binomial", "multinomial", "ovr", "multilabel", "ordinal", "conditional",
            "poisson", "negative-binomial", "gamma", "tweedie", "gaussian" or a `Family`.
            "auto" picks one of the first two from the labels.
        alpha: The penalty's strength. "auto" quickly chooses a ridge, and "cv" is `fit_cv`.
            None is "auto" on wide data. Elsewhere it is maximum likelihood, with a mild ridge
            on any columns that separate the classes.
        l1_ratio: 0 for ridge, 1 for lasso.
        standardize: Whether the penalty acts on standardised columns, on raw ones, or on those
            scaled by their "range". None is "range" where a ridge is chosen on 100 or more
            columns, and otherwise True.
        sample_weight: Frequency weights: weight k equals k copies of the row. Weights that are
            not whole numbers are `sampling_weights`.
        class_weight: "balanced", a weight for each class, or a mapping from label to weight.
        offset: Added to the logits.
        solver: "auto", "gd", "sgd", "lbfgs", "newton" or "newton-autograd".
        tol: A bound on the objective's relative distance from its minimum.
        max_iter: The budget in iterations; for "sgd", in epochs.
        init: "zeros", "random", `(coef, intercept)`, an earlier result or a module.
        device: Where to fit. By default, where X is.
        fit_intercept: False fits none.
        penalty: A `Penalty` of your own, which `alpha` multiplies.
        callback: Is called with a `Progress` at each iteration.
        **keywords: `trials`, `positive`, `degree`, `firth`, `folds`, `log_dir` and
            the rest; `docs/python.md` lists them all.
    """
    options = dict(
        family=family, alpha=alpha, l1_ratio=l1_ratio, standardize=standardize,
        sample_weight=sample_weight, class_weight=class_weight, offset=offset, solver=solver,
        tol=tol, max_iter=max_iter, init=init, device=device, **keywords,
    )  # fmt: skip
    return _run(X, y, options)[0]


@spelled_out(CvKeywords, folds=5)
def fit_cv(
    X: Any,
    y: Any = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 0.0,
    **keywords: Unpack[CvKeywords],
) -> FitResult:
    """Choose alpha on held-out rows, then refit on all. The curve is the result's `cv`.

    Args:
        alphas: The grid. By default, `n_alphas` (20) values from the data.
        folds: Their number, each row's fold, (train, test) pairs, or a scikit-learn splitter.
        groups: One value for each row; rows that share it share a fold.
        valid: `(X, y)`, or a frame, to hold out in place of folds.
        scoring: Any of the metrics. By default log loss, or deviance where there are no classes.
        rule: "best", or "1se" for the largest alpha within one standard error of the best.

    The other arguments are those of `fit`.
    """
    _refuse_alpha(keywords)
    options = {"alpha": "cv", "alphas": alphas, "l1_ratio": l1_ratio, "folds": 5, **keywords}
    return _run(X, y, options)[0]


@spelled_out(PathKeywords, n_alphas=50)
def fit_path(
    X: Any,
    y: Any = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 1.0,
    **keywords: Unpack[PathKeywords],
) -> list[FitResult]:
    """One result for each alpha, largest first, each fit starting from the one before.

    Without `alphas`, the grid runs down from the least alpha that holds every slope at zero.
    The other arguments are those of `fit`, apart from the ones for held-out rows, logging and
    checkpoints.
    """
    _refuse_alpha(keywords)
    if unknown := [name for name in keywords if name not in PathKeywords.__annotations__]:
        raise TypeError(f"fit_path() got an unexpected keyword argument {unknown[0]!r}")
    if keywords.get("penalty") is not None and l1_ratio == 1:
        l1_ratio = 0.0  # the default here, which a penalty of the user's own replaces
    options = {"alphas": alphas, "l1_ratio": l1_ratio, "n_alphas": 50, **keywords}
    return _run(X, y, options, is_path=True)


def _run(X: Any, y: Any, options: dict[str, Any], is_path: bool = False) -> list[FitResult]:
    names = getattr(X, "column_names", None) or getattr(X, "columns", ())
    if isinstance(y, str) and "~" in y and y not in names and options.get("formula") is None:
        y, options = None, options | {"formula": y}
    specification = Specification.of(options, is_path)
    with ExitStack() as showing:
        interface = WithProgress(X, y, showing) if specification.run.progress else Interface(X, y)
        results = run(specification, interface)
    for result in results:
        if result.shortfall:
            warn(f"The fit {result.shortfall}.", ConvergenceWarning)
    return results


def _refuse_alpha(keywords: Mapping[str, Any]) -> None:
    if "alpha" in keywords:
        raise InputError("This takes a grid, alphas. For a single alpha, use fit.")
