"""Far more columns than rows, under a ridge. The data is synthetic."""

import numpy as np
import oracle
import pytest
import scipy.sparse
from conftest import DEVICES

import torch_logreg as tl

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]


def alike_columns(family, n=40, d=2000, noise=0.2, seed=0):
    """A few hidden factors drive every column, as they do genes or embeddings."""
    factors, y = oracle.synthetic(family, n, 5, seed)
    rng = np.random.default_rng(seed + 1)
    return factors @ rng.standard_normal((5, d)) + noise * rng.standard_normal((n, d)) + 3, y


def true_gap(family, X, y, result, alpha, standardize=True, weight=None, offset=0):
    """The minimum is found among the principal components, which the ridge treats alike."""
    X, found = np.asarray(X, float), oracle.parameters(result)
    given = oracle.Objective(family, X, y, alpha, 0, standardize, weight, offset)
    used, units = np.ptp(X, axis=0) > 0, np.sqrt(given.l2[:-1] / alpha)
    left, sizes, right = np.linalg.svd((X - X.mean(0))[:, used] / units[used], full_matrices=False)
    rotated = oracle.Objective(family, left * sizes, y, alpha, 0, False, weight, offset)
    slopes = found[:, :-1]
    start = np.column_stack(
        [(slopes * units)[:, used] @ right.T, found[:, -1] + slopes @ X.mean(0)]
    )
    least = rotated.value(rotated.minimise(start, steps=10))
    perfect = np.log(y.clip(1e-300))[:, None]
    floor = given.share @ oracle.row_terms(family, perfect, y)[0] if family == "poisson" else 0
    return (given.value(found) - least) / (least - floor)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("family", FAMILIES)
def test_alike_columns_take_few_passes(family, dtype, device):
    X, y = alike_columns(family, d=8000)
    X = X.astype(dtype)
    result = tl.fit(X, y, family=family, alpha=1e-2, device=device)
    assert result.converged and result.passes < 30
    assert true_gap(family, X, y, result, 1e-2) < 2e-7


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", [np.asfortranarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_weights_offsets_repeated_rows_and_a_constant_column(family, form, backend):
    X, y = alike_columns(family)
    X[30:], X[:, 5], rng = X[:10], 7, np.random.default_rng(2)
    X[:, 6] += 1e6
    weight = rng.integers(1, 5, len(y)).astype(float)
    offset = rng.standard_normal((len(y), 3 if family == "multinomial" else 1))
    result = tl.fit(
        form(X), y, family=family, alpha=1e-3, sample_weight=weight, offset=offset.squeeze(),
        backend=backend,
    )  # fmt: skip
    assert result.converged and result.passes < 30 and not result.coef[:, 5].any()
    assert true_gap(family, X, y, result, 1e-3, weight=weight, offset=offset) < 1e-9


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize("wild", [False, True])
def test_a_column_that_dwarfs_the_others_without_standardising(family, wild):
    X, y = alike_columns(family, d=600)
    X[0 if wild else slice(None), 0] *= 1e8
    result = tl.fit(X, y, alpha=1e-2, standardize=False)
    assert result.converged and result.n_iter <= 2
    assert true_gap(family, X, y, result, 1e-2, standardize=False) < 1e-7


def test_a_path_matches_fits_made_alone_by_plain_newton():
    X, y = alike_columns("binomial", 30, 500)
    for result in tl.fit_path(X, y, l1_ratio=0, alphas=[1, 0.1, 0.01]):
        alone = tl.fit(X, y, alpha=result.alpha, solver="newton")
        np.testing.assert_allclose(oracle.parameters(result), oracle.parameters(alone), atol=1e-8)


def test_each_class_against_the_rest():
    X, y = alike_columns("ovr")
    result = tl.fit(X, y, family="ovr", alpha=0.1)
    for k, row in enumerate(oracle.parameters(result)):
        assert oracle.Objective("binomial", X, y == k, 0.1).violation(row[None]) < 1e-9


def test_maximum_likelihood_takes_the_fallback():
    X, y = alike_columns("binomial")
    result = tl.fit(X, y, inference=True)
    assert result.separation == "complete" and result.passes < 30
    assert true_gap("binomial", X, y, result, 1 / len(y)) < 1e-9


def test_a_slow_start_decides_for_the_square_problem():
    X, y = alike_columns("multinomial", 300, 1500)
    result = tl.fit(X, y, alpha=1e-3)
    assert result.converged and result.passes < 250
    first, *_, before_the_square, after = (record.objective for record in result.history)
    assert first > before_the_square > 1.01 * after
    assert true_gap("multinomial", X, y, result, 1e-3) < 1e-9


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, None), (np.float64, 1e-4)])
def test_signal_in_directions_that_barely_vary(dtype, tol):
    """The first few products find all the steep directions, and no hint of the rest."""
    X, y = alike_columns("binomial", 400, 1500, noise=1e-4)
    X = X.astype(dtype)
    result = tl.fit(X, y, alpha=1e-7, tol=tol)
    assert result.converged and true_gap("binomial", X, y, result, 1e-7) < (tol or 2e-7)


def test_a_fit_can_be_stopped_early():
    X, y = alike_columns("binomial")
    init = np.full(X.shape[1], 1e-5), 0.0
    unmoved = tl.fit(X, y, alpha=0.01, init=init, max_iter=0)
    assert not unmoved.converged and np.allclose(unmoved.coef, 1e-5, atol=0)
    partway = tl.fit(X, y, alpha=0.01, target_log_likelihood=-20.0)
    assert -20 <= partway.log_likelihood < 1.5 * tl.fit(X, y, alpha=0.01).log_likelihood


def test_a_vanishing_ridge():
    X, y = alike_columns("gaussian")
    result = tl.fit(X, y, family="gaussian", alpha=1e-305)
    np.testing.assert_allclose(result.logits(X)[:, 0], y, atol=1e-6)


def test_redundant_sparse_columns_under_a_ridge_that_is_lost_in_rounding():
    rng, n = np.random.default_rng(0), 20_000
    level, y = rng.integers(1000, size=n), rng.integers(2, size=n)
    nested = [scipy.sparse.csr_array((np.ones(n), (np.arange(n), level // by))) for by in (1, 10)]
    result = tl.fit(scipy.sparse.hstack(nested), y, alpha=1e-28, tol=1e-10, max_iter=20)
    shares = np.bincount(level, y) / np.bincount(level)
    fitted = result.predict_proba(scipy.sparse.hstack(nested))[:, 1]
    assert result.converged and result.passes < 200 and result.coef.abs().max() < 10
    np.testing.assert_allclose(fitted, shares[level], atol=1e-4)


def test_columns_that_are_all_constant():
    result = tl.fit(np.ones((10, 2000)), np.arange(10) < 3, alpha=1.0)
    assert not result.coef.any() and float(result.intercept) == pytest.approx(np.log(3 / 7))
