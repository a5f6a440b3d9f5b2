"""L1 fits, held to the conditions for a minimum, whichever way their steps are found."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES, on_cuda

import torch_logreg as tl
from torch_logreg.core.objective import Effort
from torch_logreg.kernels.numba_descent import Model, descend
from torch_logreg.model.dataset import TargetSettings, prepare
from torch_logreg.model.problem import pose
from torch_logreg.objective.screening import Screen
from torch_logreg.objective.working_set import CompiledWorkingSet
from torch_logreg.solvers import lasso_model, lasso_steps, pivoting

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]


def insist_on(way, monkeypatch):
    """Returns the backend to ask for."""
    if way == "hessian":
        monkeypatch.setattr(lasso_model, "_CHEAP_HESSIAN", 0)  # so rough, partial and kept
        monkeypatch.setattr(lasso_model, "_COMPILE_FROM", 0)
        monkeypatch.setattr(lasso_model, "favours_hessians", lambda costs: True)
    else:
        monkeypatch.setattr(lasso_model, "_LARGEST_HESSIAN", 0)
    return "numba" if way == "columns" else "torch"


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


@pytest.mark.parametrize(
    ("device", "way"),
    [("cpu", "columns"), ("cpu", "hessian"), ("cpu", "products")]
    + [pytest.param("cuda", way, marks=on_cuda) for way in ("hessian", "products")],
)
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_way_to_a_step_copes_with_awkward_columns(family, store, way, device, monkeypatch):
    X, y = oracle.synthetic(family, 600, 30, classes=4)
    rng = np.random.default_rng(1)
    X = (X + rng.standard_normal((600, 1))) * (rng.random(X.shape) < 0.5)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 7, X[:, 3] + 100
    X[:, 4] = np.isin(np.arange(600), np.flatnonzero(y == y.max())[:3])  # a flag that separates
    weight, backend = rng.uniform(0.2, 2, 600), insist_on(way, monkeypatch)
    options = {"family": family, "sample_weight": weight, "backend": backend, "device": device}
    for result in tl.fit_path(store(X), y, np.geomspace(0.03, 3e-4, 4), **options):
        assert result.converged and violation(result, family, X, y, weight=weight) < 1e-3


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_units_of_the_target_do_not_matter(unit, backend):
    X, y = oracle.synthetic("gaussian", 100, 300)
    plain, scaled = (
        tl.fit(X, y * u, "gaussian", alpha=0.01 * u, l1_ratio=1, backend=backend) for u in (1, unit)
    )
    assert scaled.converged
    torch.testing.assert_close(scaled.coef / unit, plain.coef, atol=1e-6, rtol=0)


@pytest.mark.parametrize("way", ["columns", "hessian", "products"])
@pytest.mark.parametrize(
    ("difference", "tol"), [(1e-7, 1e-9), (5e-6, 1e-6), (1e-5, 1e-6), (3e-5, 1e-6), (1e-4, 1e-6)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_slightly_better_copy_of_a_column_is_seen(seed, difference, tol, way, monkeypatch):
    X, y = oracle.synthetic("binomial", 1000, 200, seed)
    X[:, 0] += y
    options = {"alpha": 0.005, "l1_ratio": 1}
    without = tl.fit(X, y, tol=1e-6, **options)
    X = np.column_stack([X, X[:, 0] + difference * y])
    best, start = tl.fit(X, y, **options), (np.append(without.coef, 0), without.intercept)
    assert violation(best, "binomial", X, y) < 1e-6

    found = tl.fit(X, y, tol=tol, init=start, backend=insist_on(way, monkeypatch), **options)
    truth = oracle.Objective("binomial", X, y, 0.005, 1)
    reached, least = (truth.value(oracle.parameters(fit)) for fit in (found, best))
    assert found.converged and reached <= least * (1 + tol)


@pytest.mark.parametrize("difference", [1e-3, 1e-4])
@pytest.mark.parametrize("seed", range(3))
def test_the_gap_adds_up_over_many_near_copies(seed, difference, monkeypatch):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((4000, 30))
    y = X @ rng.normal(0, 0.3, 30) + rng.standard_normal(4000)
    X = np.column_stack([X, X * (1 + difference * rng.standard_normal(X.shape))])
    alphas, tol = np.geomspace(0.05, 0.01, 6), 1e-6
    best = tl.fit_path(X, y, alphas, family="gaussian")
    insist_on("hessian", monkeypatch)
    for found, least in zip(tl.fit_path(X, y, alphas, family="gaussian", tol=tol), best):
        truth = oracle.Objective("gaussian", X, y, found.alpha, 1)
        reached, minimum = (truth.value(oracle.parameters(fit)) for fit in (found, least))
        assert found.converged and reached <= minimum * (1 + tol)


@pytest.mark.parametrize("device", DEVICES)
def test_a_tall_path_steers_by_samples_of_rows(device):
    X, y = oracle.synthetic("binomial", 150_000, 40)
    X[:, 1:] += 0.9 * X[:, :-1]
    path = tl.fit_path(X, y, np.geomspace(1e-2, 5e-3, 8), l1_ratio=0.5, tol=1e-9, device=device)
    assert all(r.converged and violation(r, "binomial", X, y) < 0.01 for r in path[::7])
    assert path[-1].passes < 5 * len(path)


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
    calls, sweeps = [], lasso_steps._sweeps
    monkeypatch.setattr(pivoting, "_MOST_GUESSES", guesses)
    monkeypatch.setattr(lasso_steps, "_sweeps", lambda *given: calls.append(1) or sweeps(*given))
    for result in tl.fit_path(X, y, family=family, l1_ratio=0.9, n_alphas=12):
        assert result.converged and violation(result, family, X, y) < 1e-5
    assert bool(calls) == (guesses == 1)


def test_sparse_l1_loads_the_kernels_sooner():
    X, y = oracle.synthetic("binomial", 1000, 100)
    X = scipy.sparse.csr_array(X * (abs(X) > 0.7))
    assert tl.fit_path(X, y, [0.01])[0].path == "numba"
    assert tl.fit_path(X, y, [0.01], l1_ratio=0)[0].path == "torch"
    assert tl.fit(X, y, alpha=0.01, l1_ratio=1).path == "torch"
    X, y = scipy.sparse.vstack([X] * 6), np.tile(y, 6)
    assert tl.fit(X, y, alpha=0.01, l1_ratio=1).path == "numba"


@pytest.mark.parametrize(
    ("device", "way"),
    [("cpu", "columns"), ("cpu", "products"), pytest.param("cuda", "products", marks=on_cuda)],
)
@pytest.mark.parametrize("seed", range(3))
def test_softmax_on_rare_levels_does_not_overshoot_and_stall(seed, way, device, monkeypatch):
    rng = np.random.default_rng(seed)
    levels = np.minimum(rng.zipf(1.3, (3, 2500)), 100) - 1
    X = np.hstack(np.eye(100)[levels])
    z = X @ (rng.standard_normal((300, 4)) * (rng.random((300, 4)) < 0.2))
    y = (2 * (z - z.mean(0)) / z.std() + rng.gumbel(size=z.shape)).argmax(1)
    X = X[:, X.any(0)]
    options = {"backend": insist_on(way, monkeypatch), "device": device}
    result = tl.fit(scipy.sparse.csr_array(X), y, alpha=1e-3, l1_ratio=1, **options)
    assert result.converged and violation(result, "multinomial", X, y) < 1e-3


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_descent_over_classes_finds_the_step_that_the_hessian_gives(seed, l1_ratio, monkeypatch):
    monkeypatch.setattr("torch_logreg.objective.class_descent._SHARE_LEFT", 1e-12)
    X, y = oracle.synthetic("multinomial", 500, 12, seed, classes=4)
    X, weight = scipy.sparse.csr_array(abs(X) * (X > 0.3)), np.linspace(0.5, 2, 500)
    problem = pose(prepare(X, y, sample_weight=weight, backend="numba")).each[0]
    objective = problem.objective(problem.penalty(0.01, l1_ratio))
    near = tl.fit(X, y, alpha=0.02, l1_ratio=l1_ratio, sample_weight=weight)
    start = problem.scaling.to_theta(near.coef, near.intercept)
    start[:, -1] -= start[:, -1].mean()
    point = objective.evaluate(start)
    among = torch.ones(4, 13, dtype=torch.bool)
    among[:, :-1] = (near.coef != 0) | (torch.arange(48).view(4, 12) % 5 > 0)
    hessian = objective.partial_hessian(point.theta, among)
    exact = lasso_steps.step_from_hessian(point, hessian, among, objective.penalty, 0, True, False)

    within = objective.working_set(torch.arange(13))
    theta, depth = within.descend(point, among, Effort(0.0, 0.0, 250))
    assert depth == pytest.approx(exact.decrease, rel=1e-6)
    error = theta - point.theta - exact.direction
    assert (error - error.mean(0)).abs().max() < 1e-4 * exact.direction.abs().max()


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


def test_the_screen_never_understates_a_gradient():
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (700, 200)) * rng.uniform(0.1, 10, 200) + rng.normal(0, 3, 200)
    problem = pose(prepare(X, np.arange(700) % 2, backend="numba")).each[0]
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
def test_a_guess_is_sharpened_to_the_limit_of_float32(family, unit, store):
    X, y = oracle.synthetic(family, 400, 60)
    rng = np.random.default_rng(2)
    X = (X + 1) * (rng.random(X.shape) < 0.6) * rng.uniform(0.1, 10, 60)
    X[:, -1], weight, offset = 0, rng.uniform(0.2, 2, 400), unit * rng.normal(0, 0.3, (400, 1))
    y, alpha, ratio = y * unit, 0.02 * unit, 0.8 if unit == 1 else 1
    data = {"sample_weight": weight, "offset": offset}
    best = tl.fit(X, y, family, alpha=alpha, l1_ratio=ratio, backend="torch", **data)
    problem = pose(prepare(store(X), y, TargetSettings(family), backend="numba", **data)).each[0]
    within = problem.objective(problem.penalty(alpha, ratio)).working_set(
        torch.tensor([*range(59), 60])
    )
    guess = 0.8 * problem.scaling.to_theta(best.coef, best.intercept)[:, within.columns]
    found = within.scatter(within.sharpen(guess, 1e-14 * unit**2, 50))
    coef, intercept = problem.scaling.to_coefficients(found)
    truth = oracle.Objective(family, X, y, alpha, ratio, weight=weight, offset=offset)
    assert truth.violation(np.column_stack([coef, intercept])) < 1e-4 * alpha


def test_a_sharpened_guess_is_not_taken_on_trust(monkeypatch):
    X, y = oracle.synthetic("binomial", 300, 200)
    spoil = iter([0.5, 1 + 1e-4, np.nan, -1e30, 1 - 1e-5, 0.0])
    sharpen = CompiledWorkingSet.sharpen
    monkeypatch.setattr(CompiledWorkingSet, "sharpen", lambda *all: sharpen(*all) * next(spoil))
    path = tl.fit_path(X, y, np.geomspace(0.1, 0.07, 8), backend="numba")
    assert next(spoil, None) is None
    assert all(r.converged and violation(r, "binomial", X, y) < 1e-6 for r in path)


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
