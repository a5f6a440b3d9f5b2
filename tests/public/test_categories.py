"""Categories with many levels, whose indicators Newton's method eliminates. Data is synthetic."""

import numpy as np
import oracle
import pytest
import scipy.sparse
from conftest import DEVICES

import torch_logreg as tl


def with_levels(family, seed, n=500, levels=60):
    """A number, a large category, a small one and a rare flag."""
    rng = np.random.default_rng(seed)
    large = rng.permutation(np.append(np.arange(levels), rng.integers(levels, size=n - levels)))
    small, x = rng.integers(4, size=n), rng.standard_normal(n)
    flag = np.isin(np.arange(n), rng.choice(n, 3, replace=False))
    X = np.column_stack([np.eye(levels)[large, 1:], x + 3, np.eye(4)[small, 1:], flag])
    z = rng.normal(0, rng.choice([0.1, 1, 2]), (levels, 3))[large] + x[:, None] * [0, 1, -1]
    if family == "poisson":
        return X, rng.poisson(np.exp(np.minimum(z[:, 0] - 1, 3)))
    return X, (z + rng.gumbel(size=z.shape))[:, : 3 if family == "multinomial" else 2].argmax(1)


def one_category(n, levels):
    rng = np.random.default_rng(0)
    level, x = rng.integers(levels, size=n), rng.standard_normal(n)
    indicators = scipy.sparse.eye_array(levels, format="csr")[level][:, 1:]
    return level, x, indicators


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_separation_agrees_with_linear_programming(family, device):
    kinds = set()
    for seed in range(12 if device == "cpu" else 2):
        X, y = with_levels(family, seed, n=[300, 1000][seed % 3 == 0])
        expected = oracle.separation(family, X, y)
        result = tl.fit(scipy.sparse.csr_array(X) if seed % 2 else X, y, family, device=device)
        assert result.converged and (result.separation, result.separated) == expected, seed
        kinds.add(expected[0])
    assert "quasi" in kinds


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_each_step_is_newtons_own(family, backend, store):
    X, y = with_levels(family, 0)
    X[:, :59] *= np.random.default_rng(0).uniform(1, 2, (len(X), 1))  # a slope for each level
    X, weight = np.roll(X, 2, 1), np.random.default_rng(1).uniform(0.5, 2, len(y))
    options = {"alpha": 0.05, "sample_weight": weight, "backend": backend}
    analytic, by_autograd = (
        tl.fit(store(X), y, family, solver=solver, **options)
        for solver in ("newton", "newton-autograd")
    )
    gaps = ([record.gap for record in fit.history[:3]] for fit in (analytic, by_autograd))
    np.testing.assert_allclose(*gaps, rtol=1e-8)
    truth = oracle.Objective(family, X, y, 0.05, weight=weight)
    assert truth.violation(oracle.parameters(analytic)) < 1e-9


def test_without_an_intercept_each_level_gets_its_own_mean():
    level, x, indicators = one_category(3000, 100)
    result = tl.fit(indicators, x + level, "gaussian", fit_intercept=False)
    means = np.bincount(level, x + level) / np.bincount(level)
    np.testing.assert_allclose(result.coef[0], means[1:])


@pytest.mark.usefixtures("small_pieces")
def test_a_stream_gives_the_same():
    X, y = with_levels("binomial", 1)
    whole, streamed = tl.fit(X, y), tl.fit(tl.Batches([(X[:200], y[:200]), (X[200:], y[200:])]))
    assert streamed.separated == whole.separated != []
    np.testing.assert_allclose(streamed.coef, whole.coef, atol=1e-6)


def test_the_tests_stay_exact_at_thousands_of_levels():
    level, x, indicators = one_category(40_000, 5000)
    y = x + np.random.default_rng(1).logistic(size=len(x)) > 0
    y[np.flatnonzero(level == 0)[:2]] = [True, False]
    size = np.random.default_rng(2).standard_normal(5000)[level]  # a property of the level
    X = scipy.sparse.hstack([indicators, np.column_stack([x, size])])
    result = tl.fit(X, y, robust=True)
    counts, events = np.bincount(level)[1:], np.bincount(level, y)[1:]
    is_pure = (counts > 0) & ((events == 0) | (events == counts))
    assert result.redundant == [*np.flatnonzero(counts == 0), 5000]
    assert result.separated == np.flatnonzero(is_pure).tolist()
    assert result.converged and not any("too many" in notice for notice in result.notices)


def test_a_heuristic_says_that_it_is_one():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((30_000, 4200), density=0.004, rng=rng, format="csr")
    result = tl.fit(X, rng.integers(2, size=30_000), alpha=0)
    assert result.separation == "none"
    assert "judged by a heuristic" in " ".join(result.notices)
    assert "exact test of redundancy" in " ".join(result.to_dict()["notices"])


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_one_contrary_row_holds_its_level_among_many_pure_ones(store):
    rng = np.random.default_rng(0)
    level, x = np.arange(1600) % 80, rng.standard_normal(1600)
    y = np.where((level > 30) & (level <= 70), 1, 2 * x > rng.logistic(size=1600))
    x[70], y[70] = -30, 0
    X = np.column_stack([np.eye(80)[level, 1:], x])
    result = tl.fit(store(X), y)
    assert (result.separation, result.separated) == oracle.separation("binomial", X, y)
    assert 69 not in result.separated and not result.notices
