"""Penalty factors, bounds and the group lasso, by their optimality conditions. Synthetic data."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from conftest import DEVICES
from hypothesis import given
from hypothesis import strategies as st

import torch_logreg as tl

seeds = st.integers(0, 10**6)


def pulls(family, X, y, result):
    """The mean loss's gradient in the standardised slopes and the intercept; and those slopes."""
    residual = oracle.row_terms(
        family, X @ result.coef.cpu().numpy().T + result.intercept.cpu().numpy(), y
    )[1]
    assert result.converged and abs(residual.mean(0)).max() < 1e-7
    return residual.T @ X / len(X) / X.std(0), result.coef.cpu().numpy() * X.std(0)


def assert_optimal(family, X, y, result, l1, l2, low=-np.inf, high=np.inf):
    """A proximal gradient step stays where it is."""
    gradient, w = pulls(family, X, y, result)
    moved = w - gradient - l2 * w
    moved = np.sign(moved) * np.maximum(abs(moved) - l1, 0)
    np.testing.assert_allclose(moved.clip(low * X.std(0), high * X.std(0)), w, atol=1e-7)


def assert_optimal_in_groups(family, X, y, result, groups):
    gradient, w = pulls(family, X, y, result)
    for group in np.unique(groups):
        own = groups == group
        strength = result.alpha * own.sum() ** 0.5
        if w[:, own].any():
            expected = -strength * w[:, own] / np.linalg.norm(w[:, own])
            np.testing.assert_allclose(gradient[:, own], expected, atol=1e-7)
        else:
            assert np.linalg.norm(gradient[:, own]) <= strength + 1e-8


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
@given(seeds, st.sampled_from([0, 0.5, 1]))
def test_factors(family, seed, l1_ratio):
    X, y = oracle.synthetic(family, 100, seed=seed)
    factors = np.array([0, 0.5, 1, 3])
    result = tl.fit(X * [1, 10, 1, 0.1], y, family, 0.03, l1_ratio, penalty_factor=factors)
    assert_optimal(
        family,
        X * [1, 10, 1, 0.1],
        y,
        result,
        0.03 * l1_ratio * factors,
        0.03 * (1 - l1_ratio) * factors,
    )


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@given(seeds, st.sampled_from([(None, 0), (0.02, 0), (0.02, 1)]))
def test_bounds(family, seed, penalty):
    X, y = oracle.synthetic(family, 100, seed=seed)
    X = X * [1, 7, 1, 1] + X[:, :1]
    low, high = np.array([0, -0.01, 0.3, -np.inf]), np.array([np.inf, 0.01, 2, np.inf])
    result = tl.fit(X, y, family, *penalty, bounds=np.c_[low, high])
    alpha, coef = penalty[0] or 0, result.coef.numpy()[0]
    assert_optimal(family, X, y, result, alpha * penalty[1], alpha * (1 - penalty[1]), low, high)
    assert result.bounded_slopes == np.flatnonzero((coef == low) | (coef == high)).tolist()


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(("n", "d"), [(200, 9), (60, 450)])
def test_a_group_lasso_path(family, n, d):
    X, y = oracle.synthetic(family, n, d)
    groups = np.arange(d) // 3
    path = tl.fit_path(X, y, family=family, group_lasso=groups, n_alphas=6)
    assert not path[0].coef.any() and path[-1].coef.any()
    assert tl.fit(X, y, family, 0.999 * path[0].alpha, group_lasso=groups).coef.any()
    for result in path:
        assert_optimal_in_groups(family, X, y, result, groups)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["binomial", "ordinal", "negative-binomial"])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.05, "group_lasso": [0, 0, 1, 1]},
        {"bounds": (0, None)},
        {"alpha": 0.05, "l1_ratio": 1, "penalty_factor": {0: 0}},
    ],
    ids=str,
)
def test_every_form_of_rows_and_gradient_descent_agree(family, options, device, small_pieces):
    X, y = oracle.synthetic(family)
    X *= X > -0.5
    expected, options = (
        tl.fit(X, y, family, **options),
        options | {"family": family, "device": device},
    )
    batches = tl.Batches([(X[:130], y[:130]), (X[130:], y[130:])])
    for found in (
        tl.fit(scipy.sparse.csr_array(X), y, **options),
        tl.fit(batches, **options),
        tl.fit(X, y, solver="gd", **options),
    ):
        np.testing.assert_allclose(found.coef.cpu(), expected.coef, atol=1e-6)


@pytest.fixture
def table(frame):
    return frame.assign(g=[*"abc"] * 200, noise=np.random.default_rng(3).standard_normal(600))


def test_a_path_starts_where_only_the_free_columns_are_in_use(table):
    options = {"penalty_factor": {"x": 0}, "bounds": {"g": (0, None)}}
    first, second = tl.fit_path(table, "y", n_alphas=30, **options)[:2]
    assert first.coef[0, 0] == pytest.approx(tl.fit(table, "y ~ x").coef[0, 0])
    assert not first.coef[0, 1:].any() and second.coef[0, 1:].any()


def test_errors_are_claimed_only_inside_the_bounds(table):
    inside, plain = tl.fit(table, "y", bounds={"x": (0, None)}), tl.fit(table, "y")
    pd.testing.assert_frame_equal(inside.table(), plain.table(), rtol=1e-6)
    held = tl.fit(table, "y", bounds={"x": (None, 0.1)})
    assert held.coef[0, 0] == 0.1 and held.table()["std_error"].isna().all()
    assert "at a bound" in held.summary() and held.to_dict()["bounded_terms"] == ["x"]


def test_a_free_column_may_be_separated_unless_a_bound_holds_it(table):
    table["leak"] = (table.y == 1) & (np.arange(600) % 9 == 0)
    free = tl.fit(table, "y", alpha=0.01, penalty_factor={"leak": 0})
    assert free.converged and free.separated == [4] and free.coef[0, 4] < 5 and free.alpha == 0.01
    table["leak"] = table.y + table.noise / 100
    held = tl.fit(table, "y", bounds={"leak": (None, 0)})
    assert not held.fallback and held.coef[0, 4] == 0
    np.testing.assert_allclose(held.coef[:, :4], tl.fit(table, "y", drop="leak").coef, atol=1e-7)
    assert tl.fit(table, "y", bounds={"leak": (0, None)}).fallback


def test_the_terminal_takes_them_by_name(command, table):
    table.to_csv("table.csv", index=False)
    train = "train", "table.csv", "--formula", "y ~ ns(x, df=3) + g + noise", "--json"
    report = command(
        *train,
        "--alpha",
        "cv",
        "--group-lasso",
        "--folds",
        2,
        "--penalty-factor",
        "ns(x, df=3)=0,g=2",
    ).json
    assert report["penalty"]["name"] == "group lasso" and report["penalty"]["factors"]["g[c]"] == 2
    assert report["coefficients"]["1"]["g[b]"] == report["coefficients"]["1"]["g[c]"] == 0
    report = command(*train, "--bounds", "noise=0.5:", "--bounds", "g[b]=:-1").json
    assert [report["coefficients"]["1"][term] for term in ("noise", "g[b]")] == [0.5, -1]
    assert "takes COL=LOW:HIGH" in command(*train, "--bounds", "noise=1").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"x": 0}}, "needs an alpha"),
        ({"alpha": 1, "penalty_factor": {"nose": 0}}, "no term of the model: 'nose'. Did you mean"),
        ({"alpha": 1, "penalty_factor": {"x": -1}}, "zero or more"),
        ({"bounds": {"x": (1, 0)}}, r"Bounds are \(low, high\)"),
        ({"bounds": (0, 1), "family": "multinomial"}, "cannot have bounds"),
        ({"bounds": (0, 1), "solver": "lbfgs"}, "cannot keep to bounds"),
        ({"alpha": 1, "bounds": (0, 1), "group_lasso": True}, "takes no bounds"),
        (
            {"alpha": 1, "group_lasso": True, "penalty_factor": {"g[b]": 2}},
            "share one penalty factor",
        ),
    ],
)
def test_what_is_not_supported_gets_one_message(table, options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(table, "y", **options)


@pytest.fixture(scope="module")
def awkward():
    """One column, its target, and a flag whose ten rows all have an event."""
    rng = np.random.default_rng(0)
    x, flag = rng.normal(size=300), np.arange(300) < 10
    return x, (x * 1.5 > rng.logistic(size=300)) | flag, flag.astype(float)


@pytest.mark.parametrize(
    ("bounds", "redundant"),
    [({1: (1, None)}, []), ((None, 0.6), []), ((-5, 5), [1, 2]), ({0: (0, 0.5), 1: (0, 0.2)}, [])],
)
def test_copies_of_a_column_reach_the_best_fit_that_their_bounds_allow(awkward, bounds, redundant):
    x, y, _ = awkward
    X, alone = np.c_[x, x, x] if bounds != {1: (1, None)} else np.c_[x, x], tl.fit(x[:, None], y)
    result = tl.fit(X, y, bounds=bounds)
    assert result.converged and result.redundant == redundant
    np.testing.assert_allclose(result.logits(X), alone.logits(x[:, None]), atol=1e-6)
    assert (result.why_no_errors() is None) == bool(redundant)


def test_separation_goes_by_the_side_that_a_bound_is_on(awkward):
    x, y, flag = awkward
    capped = tl.fit(np.c_[x, flag], y, bounds={1: (None, 8)}, alpha=0)
    assert capped.coef[0, 1] == 8 and capped.separation == "none"
    floored = tl.fit(np.c_[x, flag], y, bounds={1: (3, None)})
    assert floored.coef[0, 1] == 3 and floored.separated == [1]
