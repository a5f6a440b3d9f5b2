"""Ordinary inputs that other tools get wrong at their defaults. All data here is synthetic."""

import numpy as np
import oracle
import polars as pl
import pytest
import scipy.sparse
import torch
from scipy.special import expit

import torch_logreg as tl


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def store(request):
    return request.param


def base(n=2000, intercept=-0.5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 4))
    return X, (rng.random(n) < expit(X @ [1, -1, 0.5, 0.8] + intercept)).astype(int)


@pytest.mark.parametrize("n", [2000, 600_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-6, 0), (1e6, 1.7e9)])
def test_odd_units(store, scale, shift, dtype, n):
    X, y = base(n)
    changed = (X * [scale, 1, 1, 1] + [shift, 0, 0, 0]).astype(dtype)
    X[:, 0] = (changed[:, 0].astype(float) - shift) / scale  # what rounding has left of it
    expected = expit(
        X @ (beta := oracle.Objective("binomial", X, y).minimise(np.zeros((1, 5)))[0])[:4] + beta[4]
    )
    result = tl.fit(store(changed), y)
    # Large float32 fits stop at a gap of 1e-7, which is its square root in probability.
    allowed = 1e-3 if dtype == np.float32 and n > 2000 else 1e-7
    np.testing.assert_allclose(result.predict_proba(store(changed))[:, 1], expected, atol=allowed)


def test_ten_positives_in_a_hundred_thousand(store):
    X, _ = base(100_000)
    y = np.zeros(100_000, int)
    y[np.argsort(X @ [1, -1, 0.5, 0.8] + np.random.default_rng(1).gumbel(size=100_000))[-10:]] = 1
    found = oracle.parameters(tl.fit(store(X), y))
    np.testing.assert_allclose(
        found, oracle.Objective("binomial", X, y).minimise(0 * found), rtol=1e-7
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("extra", ["constant", "duplicate", "sum"])
def test_redundant_column(store, extra, dtype):
    X, y = base()
    X = X.astype(dtype)
    column = {
        "constant": 0 * X[:, 0] + 0.1,
        "duplicate": X[:, 1],
        "sum": 3 + X[:, 0] - X[:, 1] / 7,
    }[extra]
    plain, result = tl.fit(store(X), y), tl.fit(store(np.insert(X, 2, column, 1)), y)
    assert result.redundant == [2] and result.coef[0, 2] == 0
    torch.testing.assert_close(result.coef[:, [0, 1, 3, 4]], plain.coef)
    torch.testing.assert_close(
        result.inference().std_errors[:, [0, 1, 2, 4, 5]], plain.inference().std_errors
    )
    assert result.inference().goodness.aic == pytest.approx(plain.inference().goodness.aic)
    assert result.to_dict()["coefficients"]["1"]["x2"] is None
    assert "x2" in result.notices[0]


def test_nearly_collinear_columns_are_kept_and_accurate(store):
    X, y = oracle.synthetic("gaussian", 500, 3)
    mixing = np.array([[1, 1, 0], [0, 1e-6, 0], [0, 0, 1]])
    plain, result = (tl.fit(store(A), y, family="gaussian") for A in (X, X @ mixing))
    assert result.redundant == []
    np.testing.assert_allclose(result.coef.numpy() @ mixing.T, plain.coef, rtol=1e-7)
    errors = result.inference().std_errors[0, 2] * 1e-6, plain.inference().std_errors[0, 2]
    assert float(errors[0]) == pytest.approx(float(errors[1]), rel=1e-7)


def test_separated_classes(store):
    X, y = base()
    assert tl.fit(store(X), X[:, 0] > 0).separation == "complete"

    flag = np.isin(np.arange(len(y)), np.flatnonzero(y)[:15])
    result = tl.fit(store(np.column_stack([X, flag])), y)
    assert (result.separation, result.separated) == ("quasi", [4])
    assert 0 < result.coef[0, 4] < 3

    wide = np.random.default_rng(0).standard_normal((50, 200))
    assert tl.fit(store(wide), y[:50]).alpha_from == "wide"
    result = tl.fit(store(wide), y[:50], inference=True)
    assert (result.separation, result.redundant, result.alpha) == ("complete", [], 1 / 50)
    assert (
        oracle.Objective("binomial", wide, y[:50], 1 / 50).violation(oracle.parameters(result))
        < 1e-9
    )


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson", "gaussian"])
def test_weights_are_counts_of_rows(store, family):
    X, y = oracle.synthetic(family, 500)
    weight = np.random.default_rng(0).integers(0, 4, 500)
    repeated = tl.fit(store(X.repeat(weight, 0)), y.repeat(weight), family=family).to_dict()
    X[weight == 0] = 1e12
    weighted = tl.fit(store(X), y, family=family, sample_weight=weight).to_dict()
    for key in "coefficients", "std_errors", "std_errors_hc0", "p_values", "marginal_effects":
        for output, values in repeated[key].items():
            pair = (np.array([*terms.values()], float) for terms in (weighted[key][output], values))
            np.testing.assert_allclose(*pair, rtol=1e-7, err_msg=key)
    for key in "log_likelihood", "aic", "bic", "null_deviance", "dispersion":
        assert weighted[key] == pytest.approx(repeated[key], rel=1e-9), key


def test_a_class_too_rare_for_every_fold(store):
    X, y = base(300)
    y[0] = 2
    result = tl.fit_cv(store(X), y, n_alphas=4)
    assert np.isfinite(result.cv.fold_scores).all()
    assert result.predict_proba(store(X)).shape == (300, 3)
    assert np.array(result.metrics["confusion_matrix"]).sum(1).tolist() == np.bincount(y).tolist()


def test_yes_is_modelled(store):
    X, y = base()
    result = tl.fit(store(X), np.where(y, "yes", "No"))
    assert result.classes == ["No", "yes"] and result.coef[0, 0] > 0
    assert "Positive class  yes" in result.summary()


def test_a_region_named_na_and_an_unseen_one():
    X, y = base(300)
    x, label = X[:, 0].astype(str), y.astype(str).astype(object)
    x[0], label[1] = "N/A", "NA"
    frame = pl.DataFrame({"x": x, "region": ["NA", "EU", "Asia"] * 100, "y": label.tolist()})
    result = tl.fit(frame, "y")
    assert (result.n_used, result.terms) == (298, ["x", "region[EU]", "region[NA]"])

    with pytest.warns(UserWarning, match="1 of 2 rows"):
        table = result.predict_table(pl.DataFrame({"x": [0, 0], "region": ["Mars", "NA"]}))
    assert table["note"].to_list() == ["region has the unseen level 'Mars'", None]
    assert table["p_1"].is_null().to_list() == [False, False]
