"""Each method by name, and the choice among them. The data is synthetic."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES
from test_conditioning import true_gap
from test_wide import FAMILIES, alike_columns
from test_wide import true_gap as wide_gap

import torch_logreg as tl
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.passes.plain import Passes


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
    ("newton", (300, 5), np.asarray),
    ("lagged-newton", (3000, 26), np.asarray),
    ("subsampled-newton", (30_000, 26), np.asarray),
    ("subsampled-newton", (30_000, 26), np.float32),
    ("newton-cg", (900, 260), np.asarray),
    ("newton-cg", (900, 260), np.float32),
    ("newton-cg", (900, 260), scipy.sparse.csr_array),
    ("lbfgs", (300, 5), np.asarray),
    ("gd", (300, 5), np.asarray),
    ("sgd", (300, 5), np.asarray),
]


@pytest.mark.filterwarnings("ignore::torch_logreg.ConvergenceWarning")
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("method", "shape", "store"), METHODS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_reported_gap_is_the_true_one(family, method, shape, store, seed):
    # A sample would miss the outlier of an odd seed; the next test has that case.
    X, y = hard(family, shape, 2 * seed if method == "subsampled-newton" else seed)
    X, penalty = store(X), {"alpha": 1e-3, "standardize": False}
    is_descent = method in ("gd", "sgd")
    asked = {"solver": method} if is_descent else {"strategy": Strategy(method)}
    truth, least = oracle.Objective(family, X, y, **penalty), None
    for tol in 1e-10, 1e-8, 1e-6, 1e-4:
        result = tl.fit(X, y, family=family, tol=tol, **asked, **penalty)
        assert result.strategy.method == method
        found = oracle.parameters(result)
        least = least or truth.value(truth.minimise(found, 40))
        excess = truth.value(found) / least - 1
        assert result.objective == pytest.approx(truth.value(found), rel=max(tol, 1e-6))
        if result.converged:
            assert excess <= 10 * tol, tol
        else:  # it spent its budget, made headway, and says about how much is left
            assert is_descent and result.status == "ran out of iterations"
            assert truth.value(found) < truth.value(0 * found)
            assert seed % 2 or excess <= 2 * result.gap + 1e-12


@pytest.mark.parametrize("store", [np.asarray, np.float32])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_a_sample_that_misses_an_outlier_gives_way_to_all_the_rows(family, store):
    X, y = hard(family, (30_000, 26), seed=1)
    X, strategy = store(X), Strategy("subsampled-newton")
    result = tl.fit(X, y, family, alpha=1e-3, tol=1e-8, strategy=strategy)
    assert result.converged and result.strategy.method in ("newton", "lagged-newton")
    assert true_gap(family, X, y, result, alpha=1e-3) < 1e-7


@pytest.mark.parametrize(
    ("shape", "options", "method"),
    [
        ((300, 5), {}, "newton"),
        ((6000, 30), {}, "lagged-newton"),
        ((60_000, 26), {}, "subsampled-newton"),
        ((900, 260), {"alpha": 1e-3}, "newton-cg"),
        ((40, 2000), {"alpha": 0.1}, "row-space-newton"),
        ((300, 5), {"alpha": 0.01, "l1_ratio": 0.5}, "lasso-newton"),
        ((300, 5), {"firth": True}, "restarted-lbfgs"),
    ],
)
def test_the_result_names_the_method_that_was_chosen(shape, options, method):
    result = tl.fit(*oracle.synthetic("binomial", *shape), **options)
    assert result.converged and result.to_dict()["algorithm"] == method
    assert f"{method} on cpu" in result.summary(inference=False)


def test_a_fit_that_float32_leaves_unfinished_goes_on_in_float64():
    X, y = oracle.synthetic("binomial", 10_000, 30)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    X, in_float64 = X.astype(np.float32), []
    result = tl.fit(
        X, y, alpha=1e-14, tol=1e-12, strategy=Strategy(precision="float32"),
        callback=lambda step: in_float64.append(step.objective.is_float64),
    )  # fmt: skip
    assert not in_float64[0] and in_float64[-1] and result.strategy.precision == "float64"
    assert [record.iteration for record in result.history] == list(range(len(in_float64)))
    assert result.converged and true_gap("binomial", X, y, result, alpha=1e-14) < 1e-9


def test_low_precision_passes_that_are_all_noise_are_given_up(monkeypatch):
    X, y = oracle.synthetic("multinomial", 2000, 60, classes=8)
    exact, generator, low_precision_passes = (
        Passes.loss_and_gradient,
        torch.Generator().manual_seed(0),
        [],
    )

    def noisy(self, theta, low_precision=False):
        if low_precision:
            low_precision_passes.append(theta)
            theta = theta + 0.03 * torch.randn(theta.shape, generator=generator)
        return exact(self, theta)

    monkeypatch.setattr("torch_logreg.objective.passes.few_classes.FewClassPasses._is_fused", False)
    monkeypatch.setattr(Passes, "has_low_precision_pass", True)
    monkeypatch.setattr(Passes, "loss_and_gradient", noisy)
    result = tl.fit(X, y, alpha=1e-3, backend="numba", max_iter=30)
    assert low_precision_passes and result.converged
    assert true_gap("multinomial", X, y, result, alpha=1e-3) < 2e-7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tol", [None, 1e-3, 1e-6])
@pytest.mark.parametrize("alpha", [None, 1e-5])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson", "gaussian"])
def test_a_hessian_serves_several_steps(family, alpha, tol, device, monkeypatch):
    X, y = oracle.synthetic(family, 6000, 30)
    X[:, 0], X[:, 1] = np.exp(X[:, 0]), X[:, 1] > 2.3
    formed, hessian = [], Hessian.dense
    monkeypatch.setattr(Hessian, "dense", lambda *a, **k: formed.append(1) or hessian(*a, **k))
    result = tl.fit(
        X, y, family, alpha=alpha, tol=tol, device=device, strategy=Strategy("lagged-newton")
    )
    assert result.converged and (len(formed) <= result.n_iter or family == "gaussian")

    truth, found = oracle.Objective(family, X, y, alpha or 0), oracle.parameters(result)
    assert truth.gap(found, steps=4) <= (tol or 1e-14)
    assert tol or truth.violation(found) < 1e-9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_bound", [True, False])
def test_conjugate_gradients_allow_for_flat_directions(seed, has_bound, monkeypatch):
    """As where the square would be too large. The last, short solve sees only steep directions."""
    if not has_bound:
        monkeypatch.setattr("torch_logreg.solvers.newton_cg._inverse_ridge", lambda _: None)
    X, y = alike_columns("gaussian", 100, 1000, seed=seed)
    X = (X - 3).clip(0)
    result = tl.fit(
        X,
        y,
        family="gaussian",
        alpha=1e-4,
        tol=1e-6,
        standardize=False,
        strategy=Strategy("newton-cg"),
    )
    assert result.converged and wide_gap("gaussian", X, y, result, 1e-4, standardize=False) < 1e-6
