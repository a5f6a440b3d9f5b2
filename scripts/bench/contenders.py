"""Each contender as a function of (X, y, alpha, tol). Each imports its own library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Fit = tuple[list[tuple[Any, Any]], float | None]  # the coefficients, and passes over X if known


def ours(X: Any, y: Any, alpha: Any, tol: float | None) -> Fit:
    import torch_logreg as tl

    if np.ndim(alpha):
        results = tl.fit_path(X, y, alphas=alpha, standardize=False, tol=tol)
    else:
        results = [tl.fit(X, y, alpha=alpha, standardize=False, tol=tol)]
    return [(result.coef, result.intercept) for result in results], results[-1].passes


def scikit_learn(solver: str, X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver=solver, tol=tol, max_iter=100_000, warm_start=True)
    if solver == "liblinear":  # it penalises the intercept, unless that is scaled out of the way
        model.set_params(intercept_scaling=1000 if np.ndim(alpha) else 100)
    fits = []
    for strength in np.atleast_1d(alpha):
        model.set_params(C=1 / (strength * len(y)), l1_ratio=float(np.ndim(alpha))).fit(X, y)
        fits.append((model.coef_ + 0, model.intercept_ + 0))
    return fits, None


def glum(X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    from glum import GeneralizedLinearRegressor

    settings = {"family": "binomial", "alpha": np.asarray(alpha).tolist(), "gradient_tol": tol}
    if np.ndim(alpha):
        model = GeneralizedLinearRegressor(**settings, l1_ratio=1, alpha_search=True).fit(X, y)
        return list(zip(model.coef_path_, model.intercept_path_)), None
    model = GeneralizedLinearRegressor(**settings, l1_ratio=0).fit(X, y)
    return [(model.coef_, model.intercept_)], None


def skglm(X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    from skglm import SparseLogisticRegression

    model, fits = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100), []
    X = X.tocsc() if hasattr(X, "tocsc") else X
    for strength in alpha:
        model.set_params(alpha=strength).fit(X, y)
        fits.append((model.coef_.copy(), np.copy(model.intercept_)))
    return fits, None


def adelie(X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    import os

    import adelie as ad

    if hasattr(X, "tocsc"):
        X = ad.matrix.sparse(X.tocsc(), n_threads=os.cpu_count())
    X, classes = X if hasattr(X, "cols") else np.asfortranarray(X, float), y.max() + 1
    settings = {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False}
    if classes == 2:
        loss = ad.glm.binomial(y.astype(float))
        state = ad.grpnet(X, loss, lmda_path=alpha, n_threads=os.cpu_count(), **settings)
        return list(zip(state.betas.toarray(), state.intercepts)), None
    # Its loss is divided by the number of classes. It multiplies the groups' starts by that too,
    # so these fractions give each coefficient a group of its own, which is the plain lasso.
    groups = (np.arange(X.shape[1] * classes) + 0.5) / classes
    state = ad.grpnet(
        X, ad.glm.multinomial(np.eye(classes)[y]), lmda_path=alpha / classes, groups=groups,
        n_threads=os.cpu_count(), **settings,
    )  # fmt: skip
    slopes = state.betas.toarray().reshape(-1, X.shape[1], classes).swapaxes(1, 2)
    return list(zip(slopes, state.intercepts)), None


def torch_lbfgs(X: Any, y: Any, alpha: Any, tol: float, max_passes: int = 100_000) -> Fit:
    """The usual recipe: `nn.Linear`, a built-in loss and `torch.optim.LBFGS`."""
    import torch
    import torch.nn.functional as F

    X, y = torch.as_tensor(X), torch.as_tensor(y)
    classes, passes = int(y.max()) + 1, 0
    linear = torch.nn.Linear(X.shape[1], 1 if classes == 2 else classes).to(X)
    for parameter in linear.parameters():
        torch.nn.init.zeros_(parameter)
    criterion = F.binary_cross_entropy_with_logits if classes == 2 else F.cross_entropy
    target = y[:, None].to(X.dtype) if classes == 2 else y
    optimiser = torch.optim.LBFGS(
        linear.parameters(), max_iter=max_passes, max_eval=max_passes, tolerance_grad=tol,
        tolerance_change=1e-12, line_search_fn="strong_wolfe",
    )  # fmt: skip

    def closure() -> torch.Tensor:
        nonlocal passes
        passes += 1
        optimiser.zero_grad()
        loss = criterion(linear(X), target) + alpha / 2 * linear.weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return [(linear.weight.detach(), linear.bias.detach())], passes


OURS = "torch_logreg"
OURS_LOOSE = "torch_logreg, tol=1e-6"
CONTENDERS: dict[str, Callable[..., Fit]] = {
    OURS: ours,
    OURS_LOOSE: ours,
    **{
        f"scikit-learn {solver}": partial(scikit_learn, solver)
        for solver in ("newton-cholesky", "newton-cg", "lbfgs", "liblinear", "saga")
    },
    "glum": glum,
    "skglm": skglm,
    "adelie": adelie,
    "torch.optim.LBFGS": torch_lbfgs,
}

# The likely winner comes first, since its time sets how long the others are waited for.
_DENSE = ["scikit-learn newton-cg", "scikit-learn lbfgs", "torch.optim.LBFGS"]
_DENSE_BINARY = ["scikit-learn newton-cholesky", "glum", *_DENSE]
PEERS = {
    "intents": _DENSE,
    "intents_untuned": _DENSE,
    "words": [f"scikit-learn {solver}" for solver in ("newton-cg", "lbfgs", "saga")],
    "mnist": [*_DENSE, "scikit-learn saga"],
    "spambase": _DENSE_BINARY,
    "flights": _DENSE_BINARY,
    "lasso_mnist": ["adelie", "scikit-learn saga"],
    "tall": _DENSE_BINARY,
    "medium": _DENSE_BINARY,
    "three_classes": ["scikit-learn newton-cholesky", *_DENSE],
    "seven_classes": ["scikit-learn newton-cholesky", *_DENSE],
    "wide": _DENSE,
    "wide_alike": _DENSE,
    "probe": _DENSE,
    "text": [f"scikit-learn {solver}" for solver in ("newton-cg", "lbfgs", "liblinear", "saga")],
    "lasso": ["skglm", "adelie", "glum", "scikit-learn liblinear"],
    "lasso_small": ["skglm", "adelie"],
    "lasso_tall": ["adelie", "glum", "skglm"],
    "lasso_text": ["adelie", "skglm", "scikit-learn liblinear"],
    "small": [*_DENSE_BINARY, "scikit-learn liblinear"],
}
