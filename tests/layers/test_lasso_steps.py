"""Each way to a step of the lasso, on synthetic data."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import on_cuda
from test_lasso import FAMILIES, violation

import torch_logreg as tl
from torch_logreg.data.dataset import prepare
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.fitting.problem import build_problems
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.kernels.numba_descent import Model, descend
from torch_logreg.objective.hessian import Hessian
from torch_logreg.penalties.elastic_net import ElasticNet
from torch_logreg.solvers.lasso import pivoting, steps
from torch_logreg.solvers.lasso.inner import InnerTolerance
from torch_logreg.solvers.lasso.screening import Screen
from torch_logreg.solvers.lasso.working_set import CompiledWorkingSet, working_set


def insisting_on(way):
    """Options for a fit."""
    strategy = Strategy(lasso_step="hessian" if way == "hessian" else "iterative")
    return {"strategy": strategy, "backend": "numba" if way == "columns" else "torch"}


def penalised(problem, alpha, l1_ratio):
    return problem.objective(ElasticNet(l1_ratio).scaled(alpha, problem.scaling.in_use))


@pytest.mark.parametrize(
    ("device", "way"),
    [("cpu", "columns"), ("cpu", "hessian"), ("cpu", "products")]
    + [pytest.param("cuda", way, marks=on_cuda) for way in ("hessian", "products")],
)
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_way_to_a_step_copes_with_awkward_columns(family, store, way, device):
    X, y = oracle.synthetic(family, 600, 30, classes=4)
    rng = np.random.default_rng(1)
    X = (X + rng.standard_normal((600, 1))) * (rng.random(X.shape) < 0.5)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 7, X[:, 3] + 100
    X[:, 4] = np.isin(np.arange(600), np.flatnonzero(y == y.max())[:3])  # a flag that separates
    weight = rng.uniform(0.2, 2, 600)
    options = {"family": family, "sample_weight": weight, "device": device, **insisting_on(way)}
    for result in tl.fit_path(store(X), y, np.geomspace(0.03, 3e-4, 4), **options):
        assert result.converged and violation(result, family, X, y, weight=weight) < 1e-3


@pytest.mark.parametrize("way", ["columns", "hessian", "products"])
@pytest.mark.parametrize(
    ("difference", "tol"), [(1e-7, 1e-9), (5e-6, 1e-6), (1e-5, 1e-6), (3e-5, 1e-6), (1e-4, 1e-6)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_slightly_better_copy_of_a_column_is_seen(seed, difference, tol, way):
    X, y = oracle.synthetic("binomial", 1000, 200, seed)
    X[:, 0] += y
    options = {"alpha": 0.005, "l1_ratio": 1}
    without = tl.fit(X, y, tol=1e-6, **options)
    X = np.column_stack([X, X[:, 0] + difference * y])
    best, start = tl.fit(X, y, **options), (np.append(without.coef, 0), without.intercept)
    assert violation(best, "binomial", X, y) < 1e-6

    found = tl.fit(X, y, tol=tol, init=start, **insisting_on(way), **options)
    truth = oracle.Objective("binomial", X, y, 0.005, 1)
    reached, least = (truth.value(oracle.parameters(fit)) for fit in (found, best))
    assert found.converged and reached <= least * (1 + tol)


@pytest.mark.parametrize("difference", [1e-3, 1e-4])
@pytest.mark.parametrize("seed", range(3))
def test_the_gap_adds_up_over_many_near_copies(seed, difference):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((4000, 30))
    y = X @ rng.normal(0, 0.3, 30) + rng.standard_normal(4000)
    X = np.column_stack([X, X * (1 + difference * rng.standard_normal(X.shape))])
    alphas, tol = np.geomspace(0.05, 0.01, 6), 1e-6
    best = tl.fit_path(X, y, alphas, family="gaussian")
    options = {"family": "gaussian", "tol": tol, **insisting_on("hessian")}
    for found, least in zip(tl.fit_path(X, y, alphas, **options), best):
        truth = oracle.Objective("gaussian", X, y, found.alpha, 1)
        reached, minimum = (truth.value(oracle.parameters(fit)) for fit in (found, least))
        assert found.converged and reached <= minimum * (1 + tol)


@pytest.mark.parametrize("columns", [1, 2, 3, 6, 20])
def test_coordinate_descent_gains_what_it_claims(columns):
    """With few columns in use, a sweep may begin at the very minimum."""
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((300, columns)) + rng.choice([0, 1, 3]) * rng.normal(size=(300, 1))
        X = (np.sign(X) if seed % 2 else X).astype(np.float32)
        design, curvature = np.column_stack([X, np.ones(300)]), rng.uniform(0.01, 0.25, 300) / 300
        hessian = design.T @ (design * curvature[:, None])
        l1 = np.append(np.full(columns, rng.choice([1e-3, 0.1])), 0)
        start = rng.standard_normal(columns + 1) * (rng.random(columns + 1) < 0.4)
        off = 10 ** rng.uniform(-5, 0) * rng.standard_normal(columns + 1)
        gradient = hessian @ off - l1 * np.where(start, np.sign(start), rng.uniform(-1, 1))

        spans = 300 * (np.arange(columns)[:, None] + np.arange(2))
        data = X.T.ravel(), None, spans, np.zeros(columns), curvature
        theta, depth = descend(*data, Model(start, gradient, l1, 0 * l1), 1e-15, 1e-11, 250)
        move = theta - start
        change = move @ (gradient + hessian @ move / 2) + l1 @ (abs(theta) - abs(start))
        assert depth == pytest.approx(-change, rel=1e-3, abs=1e-15)


@pytest.mark.parametrize("size", [1, 2, 5, 30, 120])
def test_pivoting_finds_a_planted_minimum(size):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((3 * size, size)) + rng.choice([0, 2]) * rng.normal(
            size=(3 * size, 1)
        )
        hessian, l1 = X.T @ X / len(X), rng.uniform(0.1, 1, size) * (rng.random(size) < 0.9)
        best = rng.standard_normal(size) * (rng.random(size) < 0.4)
        start = best + rng.choice([1e-4, 1]) * rng.standard_normal(size) * (rng.random(size) < 0.5)
        pull = l1 * np.where(best, np.sign(best), rng.uniform(-1, 1, size))
        gradient = hessian @ (start - best) - pull
        move, depth = pivoting.by_pivoting(torch.from_numpy(hessian), l1, start, gradient)
        np.testing.assert_allclose(start + move, best, atol=1e-9)
        assert not (start + move)[(best == 0) & (l1 > 0)].any()
        change = move @ (gradient + hessian @ move / 2) + l1 @ (abs(best) - abs(start))
        assert depth == pytest.approx(-change, rel=1e-6, abs=1e-14)


def test_pivoting_declines_copies_of_a_column():
    hessian, ones = torch.ones(2, 2, dtype=torch.float64), np.ones(2)
    assert pivoting.by_pivoting(hessian, 0.1 * ones, 0 * ones, ones) is None


@pytest.mark.parametrize("guesses", [1, 12])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_a_small_path_sweeps_only_when_pivoting_gives_up(family, guesses, monkeypatch):
    X, y = oracle.synthetic(family, 200, 15)
    X[:, 1:] += 0.7 * X[:, :-1]
    calls, sweeps = [], steps._sweeps
    monkeypatch.setattr(pivoting, "_MAX_GUESSES", guesses)
    monkeypatch.setattr(steps, "_sweeps", lambda *given: calls.append(1) or sweeps(*given))
    for result in tl.fit_path(X, y, family=family, l1_ratio=0.9, n_alphas=12):
        assert result.converged and violation(result, family, X, y) < 1e-5
    assert bool(calls) == (guesses == 1)


@pytest.mark.parametrize(
    ("device", "way"),
    [("cpu", "columns"), ("cpu", "products"), pytest.param("cuda", "products", marks=on_cuda)],
)
@pytest.mark.parametrize("seed", range(3))
def test_softmax_on_rare_levels_does_not_overshoot_and_stall(seed, way, device):
    rng = np.random.default_rng(seed)
    levels = np.minimum(rng.zipf(1.3, (3, 2500)), 100) - 1
    X = np.hstack(np.eye(100)[levels])
    z = X @ (rng.standard_normal((300, 4)) * (rng.random((300, 4)) < 0.2))
    y = (2 * (z - z.mean(0)) / z.std() + rng.gumbel(size=z.shape)).argmax(1)
    X = X[:, X.any(0)]
    options = {"device": device, **insisting_on(way)}
    result = tl.fit(scipy.sparse.csr_array(X), y, alpha=1e-3, l1_ratio=1, **options)
    assert result.converged and violation(result, "multinomial", X, y) < 1e-3


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_descent_over_classes_finds_the_step_that_the_hessian_gives(seed, l1_ratio, monkeypatch):
    monkeypatch.setattr("torch_logreg.solvers.lasso.class_descent._FORCING", 1e-12)
    X, y = oracle.synthetic("multinomial", 500, 12, seed, classes=4)
    X, weight = scipy.sparse.csr_array(abs(X) * (X > 0.3)), np.linspace(0.5, 2, 500)
    problem = build_problems(prepare(X, y, sample_weight=weight, backend="numba")).each[0]
    objective = penalised(problem, 0.01, l1_ratio)
    near = tl.fit(X, y, alpha=0.02, l1_ratio=l1_ratio, sample_weight=weight)
    start = problem.scaling.to_theta(near.coef, near.intercept)
    start[:, -1] -= start[:, -1].mean()
    point = objective.evaluate(start)
    among = torch.ones(4, 13, dtype=torch.bool)
    among[:, :-1] = (near.coef != 0) | (torch.arange(48).view(4, 12) % 5 > 0)
    hessian = Hessian(objective, point.theta).part(among)
    exact = steps.step_from_hessian(point, hessian, among, objective.penalty, 0, True, False)

    within = working_set(objective, torch.arange(13), problem.copies)
    theta, depth = within.descend(point, among, InnerTolerance(0.0, 0.0, 250))
    assert depth == pytest.approx(exact.decrease, rel=1e-6)
    error = theta - point.theta - exact.direction
    assert (error - error.mean(0)).abs().max() < 1e-4 * exact.direction.abs().max()


def test_the_screen_never_understates_a_gradient():
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (700, 200)) * rng.uniform(0.1, 10, 200) + rng.normal(0, 3, 200)
    problem = build_problems(prepare(X, np.arange(700) % 2, backend="numba")).each[0]
    screen = Screen(problem.rows.like, problem.scaling, problem.reach)
    standardised = (X - problem.scaling.centre.numpy()) * problem.scaling.multiplier.numpy()
    residual, shares = rng.standard_normal(700), []
    for limit in np.geomspace(300, 30, 30):
        # Moving along a column is the worst case for that column's bound.
        residual = 0.99 * residual + 0.03 * standardised[:, rng.integers(200)]
        found, share = screen.bound_gradient(residual, np.full(200, limit))
        exact, shares = residual @ standardised, [*shares, share]
        assert (abs(found) >= abs(exact) - 1e-9).all()
        over = abs(found) > limit
        np.testing.assert_allclose(found[over], exact[over])
    assert over.any() and min(shares) == 0


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("family", "unit"), [("binomial", 1), ("poisson", 1), ("gaussian", 1e-25)])
def test_a_guess_is_refined_to_the_limit_of_float32(family, unit, store):
    X, y = oracle.synthetic(family, 400, 60)
    rng = np.random.default_rng(2)
    X = (X + 1) * (rng.random(X.shape) < 0.6) * rng.uniform(0.1, 10, 60)
    X[:, -1], weight, offset = 0, rng.uniform(0.2, 2, 400), unit * rng.normal(0, 0.3, (400, 1))
    y, alpha, ratio = y * unit, 0.02 * unit, 0.8 if unit == 1 else 1
    data = {"sample_weight": weight, "offset": offset}
    best = tl.fit(X, y, family, alpha=alpha, l1_ratio=ratio, backend="torch", **data)
    problem = build_problems(
        prepare(store(X), y, TargetSettings(family), backend="numba", **data)
    ).each[0]
    objective = penalised(problem, alpha, ratio)
    within = working_set(objective, torch.tensor([*range(59), 60]), problem.copies)
    guess = 0.8 * problem.scaling.to_theta(best.coef, best.intercept)[:, within.columns]
    found = within.scatter(within.refine(guess, 1e-14 * unit**2, 50))
    coef, intercept = problem.scaling.to_coefficients(found)
    truth = oracle.Objective(family, X, y, alpha, ratio, weight=weight, offset=offset)
    assert truth.violation(np.column_stack([coef, intercept])) < 1e-4 * alpha


def test_a_refined_guess_is_not_taken_on_trust(monkeypatch):
    X, y = oracle.synthetic("binomial", 300, 200)
    spoil = iter([0.5, 1 + 1e-4, np.nan, -1e30, 1 - 1e-5, 0.0])
    refine = CompiledWorkingSet.refine
    monkeypatch.setattr(CompiledWorkingSet, "refine", lambda *all: refine(*all) * next(spoil))
    path = tl.fit_path(X, y, np.geomspace(0.1, 0.07, 8), backend="numba")
    assert next(spoil, None) is None
    assert all(r.converged and violation(r, "binomial", X, y) < 1e-6 for r in path)
