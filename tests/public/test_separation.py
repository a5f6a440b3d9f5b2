"""Whether the estimate exists, against linear programming; and what happens when it does not."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES

import torch_logreg as tl


def awkward(family, seed):
    """Few rows and coarse columns, so that every kind of separation turns up."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(10, 50), rng.integers(1, 5)
    while True:
        kinds = rng.normal(size=(n, d)), rng.integers(0, 3, (n, d)), rng.random((n, d)) < 0.15
        X = np.choose(rng.integers(0, 3, d) * np.ones((n, 1), int), kinds).astype(float)
        z = X @ rng.normal(0, rng.choice([0.5, 2, 5]), (d, 3))
        if family == "poisson":
            y = rng.poisson(np.exp(np.minimum(z[:, 0] - 1, 3)))
        else:
            y = (z + rng.gumbel(size=z.shape))[:, : 3 if family == "multinomial" else 2].argmax(1)
        full_rank = np.linalg.matrix_rank(np.column_stack([X, np.ones(n)])) > d
        if full_rank and len(set(y)) >= (3 if family == "multinomial" else 2):
            return X, y


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_agrees_with_linear_programming(family):
    kinds = set()
    for seed in range(150):
        X, y = awkward(family, seed)
        expected = oracle.separation(family, X, y)
        scaled = X * 10.0 ** np.random.default_rng(seed).integers(-5, 6, X.shape[1])
        result = tl.fit(scipy.sparse.csr_array(scaled) if seed % 2 else scaled, y, family=family)
        assert (result.separation, result.separated) == expected, seed
        assert result.converged, seed
        kinds.add(expected[0])
    assert kinds == {"none", "quasi"} | ({"complete"} if family != "poisson" else set())


def test_the_fallback_is_the_documented_ridge():
    X, y = oracle.synthetic("binomial", 400, 3)
    weight = np.random.default_rng(0).integers(1, 4, 400).astype(float)
    flag = 7.0 * ((y == 1) & (np.arange(400) < 20))
    result = tl.fit(np.column_stack([X, flag]), y, sample_weight=weight)
    assert (result.separation, result.separated, result.alpha) == ("quasi", [3], 1 / weight.sum())

    truth = oracle.Objective("binomial", np.column_stack([X, flag]), y, weight=weight)
    truth.l2[3] = 7.0**2 / weight.sum()  # a two-valued column is scaled by its range
    assert truth.violation(oracle.parameters(result)) < 1e-10
    errors = result.inference().std_errors[0]
    assert errors[:4].isfinite().all() and errors[4].isnan()
    assert "quasi-complete" in result.summary().splitlines()[1]


def test_complete_separation_keeps_every_column_but_the_constant():
    x = np.linspace(-1, 1, 20)
    X, y = np.column_stack([x, 3 * x, np.ones(20)]), x > 0
    result = tl.fit(X, y, sample_weight=np.full(20, 0.01))
    assert (result.separation, result.separated, result.redundant) == ("complete", [0, 1], [2])
    assert result.alpha == 1 / 20  # N is at least the number of rows
    torch.testing.assert_close(result.coef, tl.fit(X, y, alpha=1 / 20).coef)
    with pytest.raises(tl.InputError, match="separated"):
        result.inference()


def test_a_separated_reference_level_takes_the_intercept_with_it():
    X, y = oracle.synthetic("binomial", 300, 1)
    level = np.where(np.arange(300) < 8, 0, 1 + np.arange(300) % 2)
    y[level == 0] = 0
    result = tl.fit(np.column_stack([X, level == 1, level == 2]), y)
    assert result.separated == [1, 2]
    assert result.inference().std_errors[0].isfinite().tolist() == [False, True, False, False]


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
def test_explicit_zero_alpha_raises(solver):
    with pytest.raises(tl.SeparationError, match="complete separation by dose"):
        tl.fit([[0.0], [1], [2], [3]], [0, 0, 1, 1], alpha=0, solver=solver, feature_names=["dose"])


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_descent_with_zero_alpha_runs_its_budget(solver):
    X, y = [[0.0], [1], [2], [3]], [0, 0, 1, 1]
    short, long = (tl.fit(X, y, alpha=0, solver=solver, max_iter=n, tol=0.9) for n in (30, 300))
    assert (long.converged, long.n_iter, long.alpha) == (False, 300, 0)
    assert long.coef > 1.5 * short.coef > 0


def test_one_wild_value_is_not_separation():
    X, y = oracle.synthetic("binomial", 500, 2)
    slope = tl.fit(X, y).coef[0, 0]
    row = int(np.flatnonzero(y == int(slope > 0))[0])
    expected = tl.fit(np.delete(X, row, 0), np.delete(y, row)).coef
    for wild in 1e4, 1e6, 1e9:
        X[row, 0] = wild
        result = tl.fit(X, y)
        assert result.separation == "none", wild
        torch.testing.assert_close(result.coef, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outcomes", [[1], [0, 0, 0], [0, 1]])
def test_a_rare_level_among_many_rows(outcomes, dtype, device):
    X, y = oracle.synthetic("binomial", 120_000, 24)
    X[:, 5] = 0
    rows = 1000 + 7 * np.arange(len(outcomes))
    X[rows, 5], y[rows] = 1, outcomes
    result = tl.fit(X.astype(dtype), y, device=device)
    assert result.converged
    assert result.separated == ([5] if len(set(outcomes)) == 1 else [])


def test_too_wide_for_a_hessian():
    rng = np.random.default_rng(0)
    n, levels = 60_000, 3000
    level = rng.integers(levels, size=n)
    x = rng.normal(size=n)
    y = (x + rng.normal(size=levels)[level] + rng.logistic(size=n) > 0).astype(int)
    X = scipy.sparse.hstack([scipy.sparse.eye_array(levels).tocsr()[level][:, 1:], x[:, None]])
    share = np.bincount(level, y) / np.bincount(level)
    result = tl.fit(X, y, robust=True)
    assert 0 < share[0] < 1 and result.converged
    assert result.separated == np.flatnonzero((share[1:] == 0) | (share[1:] == 1)).tolist() != []


@pytest.mark.parametrize("classes_shown", [4, 5])
def test_a_sample_proves_existence_only_if_it_holds_every_column(classes_shown):
    X, y = oracle.synthetic("multinomial", 20_000, 40, classes=5)
    assert tl.fit(X, y).separation == "none"
    X[:, 7] = 0
    for label in range(classes_shown):
        X[np.flatnonzero(y == label)[:20], 7] = 1
    result = tl.fit(X, y)
    assert result.converged and result.separated == ([] if classes_shown == 5 else [7])


def test_a_class_that_stands_apart_among_many():
    X, y = oracle.synthetic("multinomial", 6000, 150, classes=20)
    mixed = np.tile(X, (3, 1)), np.concatenate([y, y[::-1], np.roll(y, 1)])
    assert tl.fit(*mixed, alpha=0).separation == "none"
    X[y == 4] += 3
    result = tl.fit(X, y, robust=True)
    assert result.converged and result.separation == "quasi" and len(result.separated) == 150


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
@pytest.mark.parametrize("contrary_rows", [0, 1])
def test_one_contrary_row_decides_where_hessians_are_reused(family, contrary_rows):
    X, y = oracle.synthetic(family, 8000, 25)
    X[:, 3] = 0
    X[np.flatnonzero(y == 0)[:30], 3] = 1
    for label in 1, 2:
        X[np.flatnonzero(y == label)[:contrary_rows], 3] = 1
    result = tl.fit(X, y, family)
    expected = ("none", []) if contrary_rows else ("quasi", [3])
    assert result.converged and (result.separation, result.separated) == expected
