"""What must hold for every family."""

import warnings

import numpy as np
import oracle
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import torch_logreg as tl

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]
every_family = pytest.mark.parametrize("family", [*FAMILIES, "ovr"])
seeds = st.integers(0, 10**6)
penalties = st.sampled_from(
    [{}, {"alpha": 0.05}, {"alpha": 0.02, "l1_ratio": 0.5}, {"alpha": 0.02, "l1_ratio": 1}]
)


def predictions(X, y, at, family, **options):
    result = tl.fit(X, y, family=family, **options)
    assert result.converged
    return result.predict_proba(at) if result.classes else result.predict(at)


@every_family
@given(seeds, penalties)
def test_the_order_of_rows_changes_nothing(family, seed, penalty):
    X, y = oracle.synthetic(family, 60, seed=seed)
    order = np.random.default_rng(seed).permutation(60)
    found = predictions(X[order], y[order], X, family, **penalty)
    np.testing.assert_allclose(found, predictions(X, y, X, family, **penalty), atol=1e-8)


@every_family
@given(seeds, penalties)
def test_repeating_rows_equals_weighting_them(family, seed, penalty):
    X, y = oracle.synthetic(family, 60, seed=seed)
    weight = np.random.default_rng(seed).integers(0, 4, 60)
    found = predictions(X, y, X, family, sample_weight=weight, **penalty)
    expected = predictions(X.repeat(weight, 0), y.repeat(weight), X, family, **penalty)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@every_family
@given(seeds, penalties, st.integers(-9, 9), st.sampled_from([0, -3, 1e5]))
def test_units_and_origin_change_nothing(family, seed, penalty, exponent, shift):
    X, y = oracle.synthetic(family, 60, seed=seed)
    moved = (X + [shift, 0, 0, 0]) * [-(10.0**exponent), 1, 1, 1]
    found = predictions(moved, y, moved, family, standardize=bool(penalty), **penalty)
    np.testing.assert_allclose(found, predictions(X, y, X, family, **penalty), atol=1e-7)


def hard(family, shape, seed):
    """Correlated columns of odd scales, a rare flag, a wild value, and rows sorted by target."""
    n, d = shape
    d = d // 3 + 1 if family == "multinomial" else d  # as many parameters as the others
    X, y = oracle.synthetic(family, n, d, seed)
    rng = np.random.default_rng(seed)
    X = (X @ (0.8 ** abs(np.arange(d)[:, None] - np.arange(d)))) * 10.0 ** rng.integers(-2, 3, d)
    if seed % 2:
        X[:, 1] = np.arange(n) < 6
        X[7, 0] = 999_999
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


METHODS = [
    ("auto", (300, 5), np.asarray),  # Newton
    ("auto", (30_000, 26), np.asarray),  # Newton from a sample
    ("auto", (30_000, 26), np.float32),
    ("auto", (900, 260), np.asarray),  # conjugate gradients
    ("auto", (900, 260), np.float32),
    ("auto", (900, 260), scipy.sparse.csr_array),
    ("lbfgs", (300, 5), np.asarray),
    ("gd", (300, 5), np.asarray),
    ("sgd", (300, 5), np.asarray),
]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("solver", "shape", "store"), METHODS)
@pytest.mark.parametrize("family", FAMILIES)
def test_converged_means_within_tolerance(family, solver, shape, store, seed):
    X, y = hard(family, shape, seed)
    X, options = store(X), {"alpha": 1e-3, "standardize": False}
    truth, least, claims = oracle.Objective(family, X, y, **options), None, 0
    for tol in 1e-10, 1e-8, 1e-6, 1e-4:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tl.ConvergenceWarning)
            result = tl.fit(X, y, family=family, solver=solver, tol=tol, **options)
        found = oracle.parameters(result)
        least = least or truth.value(truth.minimise(found, 40))
        if result.converged:
            claims += 1
            assert truth.value(found) / least - 1 <= 10 * tol, tol
            assert result.objective == pytest.approx(truth.value(found), rel=max(tol, 1e-6))
    assert claims == 4 or solver in ("gd", "sgd")
