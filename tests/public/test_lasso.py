"""L1 fits, held to the conditions for a minimum."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES

import torch_logreg as tl

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]


def violation(result, family, X, y, **settings):
    """As a share of alpha, on centred columns: a mean would multiply the intercept's slope."""
    mean, beta = X.mean(0), oracle.parameters(result)
    beta[:, -1] += beta[:, :-1] @ mean
    truth = oracle.Objective(family, X - mean, y, result.alpha, result.options.l1_ratio, **settings)
    return truth.violation(beta) / result.alpha


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("shape", [(200, 12), (400, 6000)])
@pytest.mark.parametrize("family", FAMILIES)
def test_l1_paths_meet_the_conditions_for_a_minimum(family, shape, backend, store):
    X, y = oracle.synthetic(family, *shape)
    X[:, 1:] += 0.7 * X[:, :-1]
    X *= abs(X) > 0.5
    options = {"family": family, "l1_ratio": 0.9, "backend": backend}
    (first,) = tl.fit_path(store(X), y, n_alphas=1, **options)
    path = tl.fit_path(store(X), y, first.alpha * np.array([0.3, 1, 0.6, 0.99]), **options)
    assert [int(result.coef.any()) for result in path] == [0, 1, 1, 1]
    for result in path:
        truth = oracle.Objective(family, X, y, result.alpha, 0.9)
        assert result.converged and truth.violation(oracle.parameters(result)) < 1e-6


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(("family", "dtype"), [("binomial", np.float64), ("poisson", np.float32)])
def test_a_wide_path_is_screened_and_still_exact(family, dtype, layout):
    rng = np.random.default_rng(0)
    X, y = oracle.synthetic(family, 1500, 4)
    X = np.column_stack([X, rng.standard_normal((1500, 1400))]) * rng.uniform(0.1, 10, 1404)
    X[:, 1] += 1000
    X[7, 9], X[:, 10] = 300, 1  # a wild value, which leaves its column few of the 16 bits
    X, weight = np.asarray(X, dtype, order=layout), rng.uniform(0.5, 2, 1500)
    options = {"l1_ratio": 0.9, "family": family, "sample_weight": weight}
    path = tl.fit_path(X, y, np.geomspace(0.1, 0.015, 9), **options)
    assert path[-1].coef.count_nonzero() > 100 and path[-1].path == "numba"
    for result in path[2::3]:
        plain = tl.fit(X.astype(float), y, alpha=result.alpha, backend="torch", **options)
        truth = oracle.Objective(family, X, y, result.alpha, 0.9, weight=weight)
        found, least = (truth.value(oracle.parameters(fit)) for fit in (result, plain))
        assert result.converged and found == pytest.approx(least, rel=1e-7)
        if dtype == np.float64:
            assert truth.violation(oracle.parameters(result)) < 1e-5
            assert ((result.coef == 0) == (plain.coef == 0)).all()


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_units_of_the_target_do_not_matter(unit, backend):
    X, y = oracle.synthetic("gaussian", 100, 300)
    plain, scaled = (
        tl.fit(X, y * u, "gaussian", alpha=0.01 * u, l1_ratio=1, backend=backend) for u in (1, unit)
    )
    assert scaled.converged
    torch.testing.assert_close(scaled.coef / unit, plain.coef, atol=1e-6, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_a_tall_path_takes_few_passes(device):
    X, y = oracle.synthetic("binomial", 150_000, 40)
    X[:, 1:] += 0.9 * X[:, :-1]
    path = tl.fit_path(X, y, np.geomspace(1e-2, 5e-3, 8), l1_ratio=0.5, tol=1e-9, device=device)
    assert all(r.converged and violation(r, "binomial", X, y) < 0.01 for r in path[::7])
    assert path[-1].passes < 5 * len(path)


def test_sparse_l1_loads_the_kernels_sooner():
    X, y = oracle.synthetic("binomial", 1000, 100)
    X = scipy.sparse.csr_array(X * (abs(X) > 0.7))
    assert tl.fit_path(X, y, [0.01])[0].path == "numba"
    assert tl.fit_path(X, y, [0.01], l1_ratio=0)[0].path == "torch"
    assert tl.fit(X, y, alpha=0.01, l1_ratio=1).path == "torch"
    X, y = scipy.sparse.vstack([X] * 6), np.tile(y, 6)
    assert tl.fit(X, y, alpha=0.01, l1_ratio=1).path == "numba"


def test_a_wild_value_among_many_classes_does_not_use_up_the_iterations():
    X, y = oracle.synthetic("multinomial", 1500, 30, 2, classes=25)
    X *= X > 1
    X[3, 2] = 1e8
    options = {"alpha": 0.001, "l1_ratio": 1, "standardize": False, "max_iter": 50}
    best = tl.fit(X, y, backend="torch", **options)
    found = tl.fit(scipy.sparse.csr_array(X), y, backend="numba", tol=1e-4, **options)
    assert found.converged and found.objective == pytest.approx(best.objective, rel=1e-4)


def test_a_copy_of_a_column_in_use_is_not_let_in_by_rounding():
    X, y = oracle.synthetic("binomial", 300, 8)
    start = tl.fit(X, y, alpha=0.01, l1_ratio=1)
    init = np.append(start.coef, np.zeros(8)), start.intercept
    result = tl.fit(np.hstack([X, 3 * X]), y, alpha=0.009, l1_ratio=1, init=init)
    assert result.converged and (result.coef[result.coef != 0].abs() > 1e-9).all()


def test_gradient_descent_reports_a_gap_while_most_coefficients_are_still_to_enter():
    X, y = oracle.synthetic("multinomial", 1000, 200, classes=6)
    options = {"alpha": 1e-3, "l1_ratio": 1}
    found, best = tl.fit(X, y, solver="gd", max_iter=0, **options), tl.fit(X, y, **options)
    assert not found.converged and 0.1 < found.gap / (1 - best.objective / found.objective) < 2


def test_a_sparse_indicator_that_is_nearly_always_one():
    X, y = oracle.synthetic("binomial", 50_000, 200)
    X *= np.random.default_rng(0).random(X.shape) < 0.02
    X[:, 0] = ~np.isin(np.arange(50_000), np.flatnonzero(y)[:5])
    X = scipy.sparse.hstack([X, scipy.sparse.random_array((50_000, 800), density=0.002, rng=0)])
    fast, plain = (tl.fit(X, y, alpha=1e-3, l1_ratio=1, backend=b) for b in ("numba", "torch"))
    assert fast.converged and fast.coef[0, 0] < 0
    torch.testing.assert_close(fast.coef, plain.coef, atol=1e-5, rtol=0)


def test_a_long_jump_along_a_screened_path_with_one_fit_for_each_class():
    X, y = oracle.synthetic("ovr", 300, 1500, classes=6)
    options = {"family": "ovr", "l1_ratio": 1, "init": "zeros"}
    last = tl.fit_path(X, y, [1, 0.9, 0.05], backend="numba", **options)[-1]
    assert last.converged
    torch.testing.assert_close(last.coef, tl.fit(X, y, alpha=0.05, **options).coef)
