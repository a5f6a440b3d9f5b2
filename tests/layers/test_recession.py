"""The separation test that forms no Hessian, on synthetic data."""

from functools import partial

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch

import torch_logreg as tl
from torch_logreg.fitting.strategy import Strategy

fit = partial(tl.fit, strategy=Strategy(separation_test="recession"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_separated_level_that_is_left_out_as_redundant(family, seed):
    """The way to infinity runs through every other level, and no column shows it alone."""
    X, y = oracle.synthetic(family, 4000, 3, seed)
    level = np.random.default_rng(seed).integers(60, size=4000)
    level[:2], y[:2] = 60, 0
    result = fit(scipy.sparse.csr_array(np.column_stack([X, np.eye(61)[level]])), y, family)
    assert result.converged and result.separated == list(range(3, 63))
    assert result.coef.abs().max() < 3


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("wild", [1e5, 1e7, 1e9])
def test_a_wild_value_is_not_separation(wild, store):
    X, y = oracle.synthetic("binomial", 1500, 8)
    X[:, 0] += y
    X[5, 0], y[5] = wild, 1
    exact = tl.fit(X, y, alpha=0)
    torch.testing.assert_close(fit(store(X), y, alpha=0).coef, exact.coef, atol=1e-5, rtol=0)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("seed", range(3))
def test_two_columns_that_separate_by_their_difference(seed, store):
    X, y = oracle.synthetic("binomial", 1500, 8, seed)
    X[:, 6] = X[:, 7] = X[:, 7] > 0
    X[:3, 6], X[:3, 7], y[:3] = 0, 1, 0
    assert fit(store(X), y).separated == [6, 7]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("by", ["offset", "trials"])
def test_a_separation_whose_rows_hardly_count(by, seed):
    """Offsets make one step overshoot, so that no later one sees them. Trials outweigh them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 8))
    X[:, 6] = X[:, 7] = X[:, 7] > 0
    offset = rng.normal(size=1500) * (6 if by == "offset" else 0)
    trials = np.full(1500, 2000 if by == "trials" else 1)
    y = rng.binomial(trials, 1 / (1 + np.exp(-X[:, :3].sum(1) / 2 - offset)))
    X[:3, 6], X[:3, 7], y[:3], trials[:3], offset[:3] = 0, 1, 0, 1, 6 * (by == "offset")
    judge = partial(fit, scipy.sparse.csr_array(X), offset=offset, trials=trials)
    assert judge(y).separated == [6, 7]
    y[0] = 1
    assert judge(y).separation == "none"


def test_a_long_approach_is_not_a_drift():
    """Newton's steps bring counts that start too high down by a factor of e at a time."""
    X, y = oracle.synthetic("poisson", 1500, 8)
    offset = np.where(np.arange(1500) < 100, 36.0, 0.0)
    y[100:] = 0
    exact = tl.fit(X, y, "poisson", offset=offset, alpha=0)
    torch.testing.assert_close(fit(X, y, "poisson", offset=offset).coef, exact.coef)


def test_large_weights_do_not_spread_the_blame():
    X, y = oracle.synthetic("binomial", 1500, 8)
    X[:, 3] = np.isin(np.arange(1500), np.flatnonzero(y == 0)[:5])
    assert fit(X, y, sample_weight=np.full(1500, 1e8)).separated == [3]
