"""Choosing alpha on real wide data: the default ridge, and cross-validation."""

import time
import warnings
from functools import partial

import numpy as np

import torch_logreg as tl
from bench import workloads
from bench.cpu import median_seconds


def default_ridge() -> str:
    """Test log loss against that of the best ridge on a fine grid, raw or standardised."""
    lines = [""]
    for name in "intents", "intents_untuned", "words", "mnist":
        (X, y), (X_test, y_test) = workloads.with_test_rows(name)
        for label, classes in (name, y.max() + 1), (f"{name}, odd against even", 2):
            train, test = (X, y % classes), (X_test, y_test % classes)
            result = tl.fit(*train)
            again = partial(tl.fit, *train, alpha=result.alpha, standardize=result.standardize)
            chosen, given = median_seconds(partial(tl.fit, *train), 1), median_seconds(again, 3)
            loss = result.evaluate(*test)["log_loss"]
            best = min(_best_ridge(train, test, standardize) for standardize in (False, True))
            lines.append(
                f"{label}: log loss {loss:.4f}, {loss / best - 1:+.1%} on the best. "
                f"{chosen:.2f} s, {chosen / given:.1f} times a fit at that alpha."
            )
    return "\n".join(lines)


def cross_validation() -> str:
    from sklearn.linear_model import LogisticRegressionCV

    X, y, _ = workloads.intents()
    tl.fit(X, y, alpha=1e-3)
    settings = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    fits = {"fit_cv": tl.fit_cv}
    for jobs in 1, -1:
        peer = LogisticRegressionCV(Cs=20, n_jobs=jobs, **settings)
        fits[f"LogisticRegressionCV, n_jobs={jobs}"] = peer.fit
    lines, (X_test, y_test, _) = [""], workloads.intents("test")
    for name, fit in fits.items():
        with warnings.catch_warnings(action="ignore"):
            started = time.perf_counter()
            model, seconds = fit(X, y), time.perf_counter() - started
        own = np.asarray(model.predict_proba(X_test))[np.arange(len(y_test)), y_test]
        lines.append(f"{name}: {seconds:.1f} s, test log loss {-np.log(own).mean():.4f}.")
    return "\n".join(lines)


def _best_ridge(train: tuple, test: tuple, standardize: bool) -> float:
    """Down a grid of factors of two, until the test loss has risen twice."""
    losses, result = [], None
    for alpha in (10.0 if standardize else 0.1) / 2.0 ** np.arange(30):
        result = tl.fit(*train, alpha=alpha, standardize=standardize, tol=1e-5, init=result)
        losses.append(result.evaluate(*test)["log_loss"])
        if len(losses) > np.argmin(losses) + 2:
            break
    return min(losses)
