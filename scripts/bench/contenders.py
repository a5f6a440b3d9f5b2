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

    model = LogisticRegression(C=1 / (alpha * len(y)), solver=solver, tol=tol, max_iter=100_000)
    return [(model.fit(X, y).coef_, model.intercept_)], None


def glum(X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=alpha, gradient_tol=tol).fit(X, y)
    return [(model.coef_, model.intercept_)], None


def skglm(X: Any, y: Any, alpha: Any, tol: float) -> Fit:
    from skglm import SparseLogisticRegression

    model, fits = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100), []
    X = X.tocsc() if hasattr(X, "tocsc") else X
    for strength in alpha:
        model.set_params(alpha=strength).fit(X, y)
        fits.append((model.coef_.copy(), np.copy(model.intercept_)))
    return fits, None


class _Ungrouped(np.ndarray):
    """adelie multiplies the groups' starts by the number of classes. These stay as they are, so
    each coefficient is a group of its own, which is the plain lasso."""

    def __mul__(self, classes: Any) -> np.ndarray:
        return np.asarray(self)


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
    # Its loss is divided by the number of classes.
    groups = np.arange(X.shape[1] * classes).view(_Ungrouped)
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
        for solver in ("newton-cholesky", "newton-cg", "lbfgs")
    },
    "glum": glum,
    "skglm": skglm,
    "adelie": adelie,
    "torch.optim.LBFGS": torch_lbfgs,
}

# The likely winner comes first, since its time sets how long the others are waited for. Solvers
# that take several times as long as the winner on a kind of data are not entered for it.
_CHOLESKY, _CG, _LBFGS = (f"scikit-learn {s}" for s in ("newton-cholesky", "newton-cg", "lbfgs"))
_DENSE = [_CG, "torch.optim.LBFGS"]
PEERS = {
    "intents": _DENSE,
    "intents_untuned": _DENSE,
    "words": [_CG, _LBFGS],
    "mnist": _DENSE,
    "spambase": [_CHOLESKY, "glum"],
    "flights": [_CHOLESKY, "glum"],
    "lasso_mnist": ["adelie"],
    "lasso_words": ["adelie"],
    "tall": [_CHOLESKY, "glum"],
    "medium": [_CHOLESKY, *_DENSE],
    "small": [_CHOLESKY, "glum", _CG],
    "three_classes": [_CHOLESKY, *_DENSE],
    "seven_classes": _DENSE,
    "wide": _DENSE,
    "wide_alike": [_CG],
    "probe": [_CG],
    "text": [_CG],
    "lasso": ["adelie"],
    "lasso_small": ["adelie", "skglm"],
    "lasso_tall": ["adelie"],
    "lasso_text": ["adelie"],
}
