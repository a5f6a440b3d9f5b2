"""Cross-validation, metrics and thresholds, against scikit-learn."""

import weakref

import numpy as np
import oracle
import pytest
from conftest import DEVICES
from sklearn import metrics
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import torch_logreg as tl
from torch_logreg.selection import validation


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ovr"])
def test_metrics_match_scikit_learn(family):
    X, y = oracle.synthetic(family, 600, 2)
    X, w = X.round(), np.linspace(0.1, 3, 300)  # with ties
    result = tl.fit(X[:300], y[:300], family, valid=(X[300:], y[300:], {"sample_weight": w}))
    trained = np.bincount(y[:300]) / 300
    p, y, binary = result.predict_proba(X[300:]).numpy(), y[300:], family == "binomial"
    called, how = p.argmax(1), {"sample_weight": w, "average": "binary" if binary else "macro"}
    truth, score = (y, p[:, 1]) if binary else (np.eye(3)[y], p)
    expected = {
        "log_loss": metrics.log_loss(y, p, sample_weight=w),
        "accuracy": metrics.accuracy_score(y, called, sample_weight=w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called, sample_weight=w),
        "precision": metrics.precision_score(y, called, **how),
        "recall": metrics.recall_score(y, called, **how),
        "f1": metrics.f1_score(y, called, **how),
        "roc_auc": metrics.roc_auc_score(truth, score, sample_weight=w),
        "average_precision": metrics.average_precision_score(truth, score, sample_weight=w),
        "brier": metrics.brier_score_loss(y, score, sample_weight=w),
        "confusion_matrix": metrics.confusion_matrix(y, called, sample_weight=w),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(result.metrics[name], value, err_msg=name)
        np.testing.assert_allclose(result.evaluate(X[300:], y, sample_weight=w)[name], value)
    # Without features, the prediction is the training rows' shares.
    shares, baseline = np.bincount(y, w) / w.sum(), result.metrics["baseline"]
    found = baseline["log_loss"], baseline["accuracy"], baseline["roc_auc"]
    assert found == pytest.approx((-shares @ np.log(trained), shares[trained.argmax()], 0.5))


def test_counts_are_judged_by_deviance():
    (X, y), exposure = oracle.synthetic("poisson"), np.linspace(0.5, 4, 300)
    result = tl.fit(X, y, "poisson", exposure=exposure, folds=0)
    constant_rate = exposure * y.sum() / exposure.sum()
    for found, mean in (
        (result.metrics, result.predict(X, exposure=exposure)),
        (result.metrics["baseline"], constant_rate),
    ):
        assert found["deviance"] == pytest.approx(metrics.mean_poisson_deviance(y, mean))
        assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, mean))
    assert "the model has seen them" in result.summary()


def test_whatever_is_learnt_is_learnt_inside_each_fold():
    import polars as pl

    X, y = oracle.synthetic("binomial", 200, 2)
    fold = np.arange(200) % 4
    X[fold == 0] += 3
    X[::7, 0] = np.nan
    frame, alphas = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}), [1, 0.01]
    result = tl.fit_cv(
        frame,
        "y",
        alphas,
        folds=fold,
        missing="impute",
        degree=2,
        class_weight="balanced",
        standardize=False,
    )
    for alpha, found in zip(alphas, result.cv.fold_scores.T):
        model = LogisticRegression(
            C=1 / (alpha * 150), class_weight="balanced", solver="newton-cg", tol=1e-12
        )
        steps = SimpleImputer(), StandardScaler(), PolynomialFeatures(include_bias=False)
        terms = make_union(make_pipeline(*steps), MissingIndicator())
        scores = cross_val_score(
            make_pipeline(terms, model), X, y, cv=PredefinedSplit(fold), scoring="neg_log_loss"
        )
        np.testing.assert_allclose(found, -scores, rtol=1e-7)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_the_chosen_alpha_is_refitted_on_all_rows(family, l1_ratio, device):
    X, y = oracle.synthetic(family, 150, 12)
    options = {"family": family, "l1_ratio": l1_ratio, "device": device}
    best, simple = (tl.fit_cv(X, y, n_alphas=10, rule=rule, **options) for rule in ("best", "1se"))
    cv, at = best.cv, best.cv.mean.argmin()
    assert 0 < at < 9 and best.alpha == cv.alphas[at]
    assert simple.alpha == max(np.array(cv.alphas)[cv.mean <= cv.mean[at] + cv.std_error[at]])
    assert cv.std_error == pytest.approx(cv.fold_scores.std(0, ddof=1) / 5**0.5)
    np.testing.assert_allclose(
        best.coef.cpu(), tl.fit(X, y, alpha=best.alpha, **options).coef.cpu(), atol=1e-8
    )
    assert "also chose alpha" in " ".join(best.summary().split())


def test_a_separated_fold_takes_the_fallback():
    x = np.arange(20.0)
    y = (x > 9) | (x == 2)
    assert tl.fit(x[:, None], y, alpha=0, folds=5).metrics["fallback_folds"] == 1
    assert tl.fit(x[:, None], x == 5, "poisson", folds=5).metrics["fallback_folds"] == 1
    assert np.isfinite(tl.fit(x[:, None], x == 5, folds=5).metrics["log_loss"])


@pytest.mark.parametrize("aim", ["f1", "youden"])
def test_a_tuned_threshold_is_the_best_on_the_held_out_rows(aim):
    X, y = oracle.synthetic("binomial", 400)
    result = tl.fit(X[:300], y[:300], valid=(X[300:], y[300:]), threshold=aim)
    p, score = (
        result.predict_proba(X[300:])[:, 1].numpy(),
        metrics.f1_score if aim == "f1" else metrics.balanced_accuracy_score,
    )
    assert score(y[300:], result.predict(X[300:])) == pytest.approx(
        max(score(y[300:], p >= t) for t in p)
    )
    assert result.metrics["also_chose"] == ["the threshold"]


def test_large_data_is_judged_on_one_part():
    found = tl.fit(*oracle.synthetic("binomial", 100_000), folds="auto").metrics
    assert (found["source"], found["n_rows"]) == ("one held-out fifth of the rows", 20_000)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_folds_rows_are_freed_before_the_next_is_fitted(l1_ratio, monkeypatch):
    estimator, copies, alive = validation.Estimator, [], []

    def counting(fitted):
        alive.append(sum(copy() is not None for copy in copies))
        copies.append(weakref.ref(fitted.rows.like.values))
        return estimator(fitted)

    monkeypatch.setattr(validation, "Estimator", counting)
    X, y = oracle.synthetic("binomial", 200, 30)
    tl.fit_cv(X, y, n_alphas=4, l1_ratio=l1_ratio, backend="numba")
    assert alive == [0] * 5
