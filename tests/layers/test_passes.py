"""One test holds every family, storage and kernel to the plain torch passes, and those to NumPy."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import on_cuda

from torch_logreg.data.convert import as_matrix
from torch_logreg.data.dataset import prepare
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.fitting.problem import build_problems
from torch_logreg.objective.passes.few_classes import FewClassPasses
from torch_logreg.objective.passes.fused import FusedPasses
from torch_logreg.objective.passes.partial_hessian import partial_softmax_hessian
from torch_logreg.objective.passes.sparse_softmax import SparseSoftmaxPasses

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
KERNELS = [
    ("cpu", "torch"),
    ("cpu", "numba"),
    pytest.param("cuda", "torch", marks=on_cuda),
    pytest.param("cuda", "triton", marks=[on_cuda, needs_triton]),
]


def make_problem(family, storage, dtype, device, backend, n, d, extras):
    X, y = oracle.synthetic(family, n, d)
    rng = np.random.default_rng(1)
    X *= rng.random(X.shape) < 0.6
    given = {}
    if extras:
        X[:, 0] = 40 + rng.standard_normal(n)  # far enough from zero to be shifted
        given["sample_weight"] = rng.uniform(0.5, 2, n)
        if family != "multinomial" or extras == "offset":
            given["offset"] = rng.normal(0, 0.3, (n, 3 if family == "multinomial" else 1))
    values = torch.tensor(X).to(device, dtype)
    X = values.double().cpu().numpy()
    if storage == "sparse":
        csr = scipy.sparse.csr_array(values.cpu().numpy())
        matrix = as_matrix(csr, device, "numba" if backend == "numba" else "torch")
    else:
        layouts = {
            "rows": values,
            "columns": values.T.contiguous().T,
            "strided": values.repeat_interleave(2, 1)[:, ::2],
        }
        matrix = DenseMatrix(layouts[storage], backend)
    dataset = prepare(X, y, TargetSettings(family), device=device, **given)
    dataset = replace(dataset, rows=dataset.rows.map_matrix(lambda _: matrix))
    weight, offset = given.get("sample_weight"), given.get("offset", 0)
    return build_problems(dataset).each[0], oracle.Objective(
        family, X, y, weight=weight, offset=offset
    )


def assert_close(found, expected, tolerance):
    found, expected = (
        torch.asarray(value, copy=True).double().cpu() for value in (found, expected)
    )
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


def check(family, storage, dtype, device, backend, n=203, d=7, extras=False):
    problem, truth = make_problem(family, storage, dtype, device, backend, n, d, extras)
    tolerance = 1e-11 if dtype == torch.float64 or storage == "sparse" else 2e-5
    X, columns = truth.design[:, :-1], problem.columns
    assert_close(columns.mean, truth.share @ X, tolerance)
    assert_close(columns.std, np.sqrt(truth.share @ (X - truth.share @ X) ** 2), tolerance)
    assert_close(torch.stack([columns.low, columns.high]), np.stack([X.min(0), X.max(0)]), 0)

    # The oracle is given the standardised columns, so both take the same coefficients.
    X -= problem.scaling.centre.cpu().numpy()
    X *= problem.scaling.multiplier.cpu().numpy()
    beta, vector = np.random.default_rng(2).normal(0, d**-0.5, (2, problem.family.outputs, d + 1))
    theta, weight = torch.tensor(beta, device=device), problem.totals.weight
    sums = problem.objective().sums
    steering = 3e-3 if sums.has_low_precision_pass else tolerance  # float16 operands

    for low_precision, allowed in (False, tolerance), (True, steering):
        loss, gradient = sums.loss_and_gradient(theta, low_precision)
        assert_close(loss / weight - problem.totals.log_base_measure, truth.value(beta), allowed)
        assert_close(gradient / weight, truth.gradient(beta), allowed)
    if d < 100:
        hessian = truth.hessian(beta)
        assert_close(sums.hessian(theta) / weight, hessian, tolerance)
        assert_close(sums.hessian_diagonal(theta).ravel() / weight, hessian.diagonal(), tolerance)
        if family == "multinomial":
            among = vector > 0
            mask, is_sparse = (
                torch.tensor(among, device=device),
                isinstance(sums, SparseSoftmaxPasses),
            )
            part = (
                sums.partial_hessian(theta, mask)
                if is_sparse
                else partial_softmax_hessian(sums, theta, mask, False)
            )
            assert_close(part / weight, hessian[among.ravel()][:, among.ravel()], tolerance)
        product = sums.hessian_product(theta)(torch.tensor(vector, device=device))
        assert_close(product.ravel() / weight, hessian @ vector.ravel(), steering)
    return sums


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("storage", ["rows", "columns", "strided", "sparse"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_sums(device, backend, family, storage, dtype, extras):
    sums = check(family, storage, dtype, device, backend, extras=extras)
    if (family != "multinomial" or backend == "numba") and storage in ("rows", "columns"):
        assert sums.path == backend
    if family != "multinomial" and storage == "sparse":
        assert isinstance(sums, FusedPasses) == (backend == "numba")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_half_precision_features(device, backend, family, dtype):
    check(family, "rows", dtype, device, backend, extras="offset")


@pytest.mark.parametrize(("n", "d"), [(5, 1), (4099, 3), (67, 300), (21, 5000)])
@pytest.mark.parametrize("storage", ["rows", "columns"])
@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_shapes_that_do_not_fill_a_tile(device, backend, storage, n, d):
    check("gaussian", storage, torch.float32, device, backend, n, d, extras=True)


@pytest.mark.parametrize(("n", "d"), [(9, 1), (4099, 3), (1201, 4), (67, 300)])
@pytest.mark.parametrize("storage", ["rows", "columns"])
def test_softmax_shapes_that_do_not_fill_a_tile(storage, n, d):
    check("multinomial", storage, torch.float64, "cpu", "numba", n, d, extras="offset")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_the_softmax_product_that_skips_classes(dtype, monkeypatch):
    monkeypatch.setattr(FewClassPasses, "_is_fused", False)
    monkeypatch.setattr("torch_logreg.objective.passes.few_classes._MAX_SHARE_IN_PLAY", 1)
    assert check("multinomial", "rows", dtype, "cpu", "numba", extras="offset").path == "numba"


@pytest.mark.parametrize("extras", [False, "offset"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("block_rows", [50, 500])
def test_the_softmax_hessian_of_very_sparse_rows(block_rows, dtype, extras, monkeypatch):
    monkeypatch.setattr("torch_logreg.data.matrix._MAX_DENSITY", 1)
    monkeypatch.setattr("torch_logreg.data.sparse.SparseMatrix.block_rows", lambda *_: block_rows)
    sums = check("multinomial", "sparse", dtype, "cpu", "numba", extras=extras)
    assert isinstance(sums, SparseSoftmaxPasses)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("storage", ["rows", "sparse"])
@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_many_blocks(device, backend, storage, family, monkeypatch):
    for kind in "dense.DenseMatrix", "sparse.SparseMatrix":
        monkeypatch.setattr(f"torch_logreg.data.{kind}.block_rows", lambda self, outputs: 50)
    monkeypatch.setattr("torch_logreg.objective.passes.plain._KEPT_LOGITS", 0)
    check(family, storage, torch.float32, device, backend, extras=True)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(("device", "backend"), KERNELS)
def test_extreme_logits_keep_their_digits(device, backend, family):
    problem, truth = make_problem(family, "rows", torch.float64, device, backend, 99, 2, False)
    slopes = [[900.0, -400.0, 1.0], [-900.0, 0.0, -1.0], [0.0, 400.0, 0.0]]
    theta = torch.tensor(slopes[: problem.family.outputs], dtype=torch.float64, device=device)
    beta = torch.column_stack(problem.scaling.to_coefficients(theta)).cpu().numpy()
    point = problem.objective().evaluate(theta)
    assert point.value == pytest.approx(truth.value(beta), rel=1e-12)
    assert_close(point.gradient[0, -1], truth.gradient(beta)[0, -1], 1e-12)


@pytest.mark.parametrize("rows", [1, 2, 7, 5001])
def test_the_product_for_predictions_is_float64(rows):
    X, slopes = torch.randn(rows, 130), torch.randn(1, 130, dtype=torch.float64)
    assert_close(DenseMatrix(X, "numba").precise_product(slopes), X.double() @ slopes.T, 1e-13)
