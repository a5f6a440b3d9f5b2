"""Columns so alike that float32, or a GPU's float16, could mislead a fit. The data is synthetic."""

import numpy as np
import oracle
import pytest
from conftest import DEVICES, needs_gpu, on_cuda

import torch_logreg as tl

KERNELS = [
    ("cpu", "torch"),
    ("cpu", "numba"),
    pytest.param("cuda", "triton", marks=needs_gpu),
    pytest.param("cuda", "torch", marks=on_cuda),
]


def true_gap(family, X, y, result, **penalty):
    return oracle.Objective(family, X, y, **penalty).gap(oracle.parameters(result), steps=5)


@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_powers_of_a_column_under_a_weak_ridge(device, backend):
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 90, 50_000)
    X = np.float32(age[:, None] ** np.arange(1, 7))
    y = (np.sin(age / 5) + rng.logistic(size=len(age)) > 0).astype(int)
    penalty = {"alpha": 1 / len(y), "standardize": False}
    result = tl.fit(X, y, device=device, backend=backend, **penalty)
    assert result.converged and true_gap("binomial", X, y, result, **penalty) < 2e-7


@pytest.mark.parametrize(("device", "backend"), KERNELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_near_copy_among_many_classes(device, backend, dtype):
    X, y = oracle.synthetic("multinomial", 4400, 60, classes=8)
    X[:, 1] = X[:, 0] + 2e-5 * X[:, 1]
    X = X.astype(dtype)
    result = tl.fit(X, y, alpha=1e-10, tol=1e-7, device=device, backend=backend)
    assert result.converged and true_gap("multinomial", X, y, result, alpha=1e-10) < 2e-7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("n", [90_000, 700_000])
def test_a_sum_of_off_centre_float32_columns_is_redundant(device, n):
    for seed in range(6):
        X, y = oracle.synthetic("binomial", n, 3, seed)
        X = np.float32(14 + X.round(1))
        X[:, 2] = X[:, 0] - X[:, 1] + 20
        assert tl.fit(X, y, device=device).redundant == [2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("distance", "alpha"), [(3e-4, 1e-5), (1e-4, 1e-7)])
def test_near_copies_that_grow_apart_under_a_weak_lasso(dtype, distance, alpha):
    X, y = oracle.synthetic("binomial", 12_000, 30)
    y = (X[:, :3].sum(1) + np.random.default_rng(1).logistic(size=len(X)) > 0).astype(int)
    X[:, 1] = X[:, 0] + distance * X[:, 1]
    X = X.astype(dtype)
    result = tl.fit(X, y, alpha=alpha, l1_ratio=1)
    truth, found = oracle.Objective("binomial", X, y, alpha, 1), oracle.parameters(result)
    # Any other coefficients bound the minimum from above: here, Newton's with the signs held.
    better = found.copy()
    for _ in range(5):
        slope = truth.gradient(better) + truth.l1 * np.sign(found)
        better -= np.linalg.solve(truth.hessian(better), slope[0])
    assert result.converged and found[0, 0] < -100 and (better * found > 0).all()
    assert truth.value(found) / truth.value(better) - 1 < 2e-7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [30, 250])
def test_nanoseconds_whose_squares_overflow_float32(dtype, d):
    X, y = oracle.synthetic("binomial", 4000, d)
    X[:, 0] = np.where(X[:, 1] + y > 0, 1.7e18 + 1e15 * X[:, 0], 0)  # zero stands for never
    X = X.astype(dtype)
    result = tl.fit(X, y, alpha=1e-3)
    assert result.converged and true_gap("binomial", X, y, result, alpha=1e-3) < 2e-7


def test_a_tall_float32_fit_ends_well_within_its_standard_errors():
    for seed in range(3):
        X, y = oracle.synthetic("binomial", 700_000, 3, seed)
        X = X.astype(np.float32)
        truth, found = oracle.Objective("binomial", X, y), oracle.parameters(tl.fit(X, y))
        covariance = np.linalg.inv(truth.hessian(found))
        error = covariance @ truth.gradient(found)[0]
        assert (abs(error) < 0.01 * np.sqrt(covariance.diagonal() / len(y))).all()
