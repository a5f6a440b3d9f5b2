"""Options, labels, solvers and bad input, from Python."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES, HAS_GPU
from sklearn.preprocessing import PolynomialFeatures

import torch_logreg as tl

X, Y = oracle.synthetic("binomial")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("solver", ["auto", "gd", "sgd", "lbfgs", "newton", "newton-autograd"])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson", "gaussian"])
def test_every_solver_reports_its_true_gap(family, solver, device):
    X, y = oracle.synthetic(family)
    X, weight = X * [1, 1e3, 1e-3, 1], np.linspace(1, 3, 300)
    offset = np.random.default_rng(0).normal(0, 0.2, (300, 3 if family == "multinomial" else 1))
    settings = {"alpha": 0.01, "standardize": False, "offset": offset}
    result = tl.fit(X, y, family, sample_weight=weight, solver=solver, device=device, **settings)
    gap = oracle.Objective(family, X, y, weight=weight, **settings).gap(oracle.parameters(result))
    assert result.coef.device.type == device
    assert result.converged or solver == "sgd"
    assert gap <= 1.5 * result.gap + 1e-14 and result.gap < 1e-3
    if solver in ("gd", "sgd"):
        differences = [record.autograd_difference for record in result.history if record.gap]
        assert len(differences) > 5 and max(differences) < 1e-13


def test_one_step_of_gradient_descent_is_the_textbook_one():
    Z = (X - X.mean(0)) / X.std(0)
    result = tl.fit(Z, Y, solver="gd", learning_rate=0.7, max_iter=1)
    np.testing.assert_allclose(result.coef[0], -0.7 * Z.T @ (0.5 - Y) / len(Y))
    assert not result.converged and result.status == "ran out of iterations"


def test_gradient_descent_gives_exact_zeros():
    found, expected = (tl.fit(X, Y, alpha=0.12, l1_ratio=1, solver=s).coef for s in ("gd", "auto"))
    torch.testing.assert_close(found, expected)
    assert (found == 0).equal(expected == 0) and (found == 0).any()


def test_seeds_and_single_rows():
    def run(seed):
        return tl.fit(X, Y, solver="sgd", batch_size=1, init="random", max_iter=3, seed=seed)

    assert run(1).coef.equal(run(1).coef) and not run(1).coef.equal(run(2).coef)
    assert run(1).gap < 0.05


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_stopping_at_a_target_log_likelihood(family):
    X, y = oracle.synthetic(family)
    target = tl.fit(X, y, family).log_likelihood - 2
    slow = {"family": family, "solver": "gd", "learning_rate": 0.05}
    result = tl.fit(X, y, target_log_likelihood=target, **slow)
    assert (
        result.log_likelihood
        >= target
        > tl.fit(X, y, max_iter=result.n_iter - 1, **slow).log_likelihood
    )


def test_a_spent_budget_warns_and_withholds_errors():
    with pytest.warns(tl.ConvergenceWarning, match="ran out of iterations"):
        result = tl.fit(X, Y, max_iter=1)
    assert "NOT CONVERGED" in result.summary() and result.to_dict()["std_errors"] is None


def test_starting_from_an_earlier_fit():
    first = tl.fit(X, Y, alpha=0.1)
    for init in first, first.model, (first.coef[0].numpy(), float(first.intercept)):
        assert tl.fit(X, Y, alpha=0.1, init=init).n_iter == 0
    torch.testing.assert_close(tl.fit(X, Y, init=(np.full(4, 300.0), 0)).coef, tl.fit(X, Y).coef)


@pytest.mark.parametrize("size", [100, 800])
def test_a_lasso_with_an_offset_that_saturates_every_row(size):
    offset = size * np.random.default_rng(0).choice([-1.0, 1.0], len(Y))
    result = tl.fit(X, Y, alpha=0.01, l1_ratio=1, offset=offset)
    truth = oracle.Objective("binomial", X, Y, 0.01, 1, offset=offset[:, None])
    assert result.converged and truth.violation(oracle.parameters(result)) < 1e-9


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("init", [(np.full(4, 1e5), 0), (np.zeros(4), 2000)])
def test_a_start_at_which_every_row_is_saturated(init, l1_ratio):
    result = tl.fit(X, Y, alpha=1e-3, l1_ratio=l1_ratio, init=init)
    truth = oracle.Objective("binomial", X, Y, 1e-3, l1_ratio)
    assert result.converged and truth.violation(oracle.parameters(result)) < 1e-9


@pytest.mark.parametrize(
    "classes",
    [
        [-1, 1],
        [2, 10],
        ["2", "10"],
        ["-1", "+1"],
        ["no", "Yes"],
        ["a", "B"],
        [False, True],
        [0.5, 1.5],
        [0, 10**12],
    ],
)
def test_the_last_class_in_order_is_positive(classes):
    result = tl.fit(X, [classes[label] for label in Y])
    assert result.classes == classes
    assert result.coef.equal(tl.fit(X, Y).coef)
    assert (result.predict(X) == np.array(classes)[result.model.predict(torch.tensor(X))]).all()


def test_class_weights_are_row_weights_by_class():
    weight = np.where(Y, 1 / Y.mean(), 1 / (1 - Y.mean()))
    expected = tl.fit(X, Y, alpha=0.1, sample_weight=weight).coef
    for given in (
        "balanced",
        {1: weight.max() if Y.mean() < 0.5 else weight.min(), "0": 1 / (1 - Y.mean())},
    ):
        torch.testing.assert_close(tl.fit(X, Y, alpha=0.1, class_weight=given).coef, expected)


def test_grouped_trials_equal_their_rows():
    trials = np.arange(300) % 5
    successes = np.random.default_rng(0).binomial(trials, 0.2 + 0.5 * Y)
    rows = np.vstack([X.repeat(successes, 0), X.repeat(trials - successes, 0)])
    expected = tl.fit(rows, np.arange(len(rows)) < successes.sum(), alpha=0.05, l1_ratio=0.5)
    torch.testing.assert_close(
        tl.fit(X, successes, trials=trials, alpha=0.05, l1_ratio=0.5).coef, expected.coef
    )


def test_the_softmax_lasso_is_centred_on_the_median():
    X, y = oracle.synthetic("multinomial", 500, classes=4)
    result = tl.fit(X, y, alpha=0.003, l1_ratio=1)
    assert abs(np.median(result.coef, 0)).max() < 1e-12
    assert (
        oracle.Objective("multinomial", X, y, 0.003, 1).violation(oracle.parameters(result)) < 1e-8
    )


def test_polynomial_terms_stay_with_the_model():
    result = tl.fit(100 + 3 * X[:, :3], Y, alpha=0.01, degree=3, feature_names="abc")
    terms = PolynomialFeatures(3, include_bias=False)
    expanded = terms.fit_transform((X[:, :3] - X[:, :3].mean(0)) / X[:, :3].std(0))
    expected = tl.fit(expanded, Y, alpha=0.01)
    torch.testing.assert_close(result.coef, expected.coef)
    assert result.terms == [
        name.replace(" ", "*") for name in terms.get_feature_names_out([*"abc"])
    ]
    found = result.model.predict_proba(torch.tensor(100 + 3 * X[:, :3]))
    torch.testing.assert_close(found, expected.predict_proba(expanded))


def _unsorted_with_duplicates(A):
    n, d = A.shape
    return scipy.sparse.csr_array(
        (
            np.hstack([A[:, ::-1], A]).ravel() / 2,
            np.tile([*range(d)[::-1], *range(d)], n),
            2 * d * np.arange(n + 1),
        )
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda A: A[::-1].copy()[::-1],
        lambda A: A.astype(">i4"),
        lambda A: np.broadcast_to(A, A.shape),
        lambda A: torch.tensor(A, dtype=torch.float16, requires_grad=True),
        lambda A: torch.tensor(A).to_sparse(),
        lambda A: torch.tensor(A).to_sparse_csr(),
        lambda A: torch.tensor(A).to_sparse_csc(),
        scipy.sparse.coo_matrix,
        scipy.sparse.csc_array,
        _unsorted_with_duplicates,
    ],
)
def test_every_container_gives_the_same_fit(convert):
    whole = X.round()
    torch.testing.assert_close(tl.fit(convert(whole), Y).coef, tl.fit(whole, Y).coef)


def test_a_table_of_indicators_is_packed_and_gives_the_same_fit():
    rng = np.random.default_rng(0)
    table = np.column_stack(
        [np.eye(60)[rng.integers(60, size=40_000)], rng.normal(2000, 10, 40_000)]
    )
    y = table[:, -1] + 10 * rng.logistic(size=40_000) > 2000
    packed, plain = (tl.fit(table, y, backend=backend) for backend in ("auto", "torch"))
    assert (packed.path, plain.path, packed.redundant) == ("numba", "torch", [59])
    torch.testing.assert_close(packed.coef, plain.coef)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-3}, {"alpha": 1e-3, "l1_ratio": 0.5}])
@pytest.mark.parametrize(
    ("family", "shape"), [("binomial", (200_000, 30)), ("multinomial", (20_000, 150))]
)
def test_the_fast_path_agrees_with_plain_torch(family, shape, options, device):
    is_interpreted = device == "cuda" and not HAS_GPU  # which takes minutes on all the rows
    X, y = oracle.synthetic(family, shape[0] // (4 if is_interpreted else 1), shape[1])
    X, backend = np.float32(X + 1), "numba" if device == "cpu" else "triton"
    fast, plain = (tl.fit(X, y, device=device, backend=b, **options) for b in (backend, "torch"))
    assert fast.converged and plain.converged and plain.path == "torch"
    assert fast.path == backend or "l1_ratio" in options
    assert fast.objective == pytest.approx(plain.objective, rel=3e-7)


def test_sparse_input_is_never_made_dense():
    X = scipy.sparse.random_array((200_000, 300_000), density=2e-6, rng=0)
    result = tl.fit(
        X, np.arange(200_000) % 2, alpha=0.1, backend="torch"
    )  # dense, it would be 480 GB
    assert result.converged and result.coef.shape == (1, 300_000)


def _fit_with_kernels(seed):
    return tl.fit(*oracle.synthetic("binomial", 30_000, 8, seed), backend="numba").coef.tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kernels_are_safe_in_threads_and_forked_workers():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = [_fit_with_kernels(seed) for seed in range(4)]
        with ThreadPoolExecutor(2) as pool:
            np.testing.assert_allclose(list(pool.map(_fit_with_kernels, range(4))), expected)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            np.testing.assert_allclose(
                pool.map_async(_fit_with_kernels, range(4)).get(60), expected
            )
    finally:
        torch.set_num_threads(threads)


def test_small_fits_load_nothing_beyond_torch_and_numpy():
    program = """
import sys, torch, torch_logreg as tl
X, y = torch.randn(500, 8), torch.arange(500) % 3
tl.fit(X, y).model, tl.fit(X, y > 0, alpha=0.01, l1_ratio=1)
heavy = "numba polars pandas scipy sklearn matplotlib tensorboard typer rich torch._dynamo"
print(*set(heavy.split()) & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_pickled_result_holds_no_rows():
    result = tl.fit(*oracle.synthetic("binomial", 20_000))
    summary = result.summary()
    assert len(pickle.dumps(result)) < 30_000
    assert pickle.loads(pickle.dumps(result)).summary() == summary


def spoilt(array, value):
    array = array.astype(float)
    array[(7, 2)[: array.ndim]] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoilt(X, np.nan)}, "NaN in row 7, column 2"),
        ({"X": spoilt(X, -np.inf), "backend": "numba"}, "-inf in row 7, column 2"),
        ({"X": scipy.sparse.csr_array(spoilt(X, np.nan))}, "NaN in row 7, column 2"),
        ({"X": spoilt(X, np.nan), "sample_weight": np.arange(300)}, "NaN in row 7"),
        ({"X": spoilt(X, 1e200)}, "too large"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": [["a"]] * 300}, "numbers"),
        ({"y": spoilt(Y, np.nan)}, "y is nan in row 7"),
        ({"y": ["a", None, "b"] * 100}, "no label in row 1"),
        ({"y": Y * 0}, "one class"),
        ({"y": Y[1:]}, "300 rows but y has 299"),
        ({"y": X[:, 0]}, "--family"),
        ({"y": np.arange(300) % 3, "family": "binomial"}, "two classes"),
        ({"y": -Y, "family": "poisson"}, "counts"),
        ({"y": 0 * Y, "family": "poisson"}, "Every count is zero"),
        ({"y": Y + 2, "trials": 2 + 0 * Y}, "3 successes in 2 trials"),
        ({"sample_weight": spoilt(Y, -1)}, "-1 in row 7; it cannot be negative"),
        ({"sample_weight": 0 * Y}, "weight of zero"),
        ({"offset": np.ones(3)}, "offset has 3"),
        ({"class_weight": {2: 1}}, "names 2"),
        ({"device": "cuda:63"}, "not available"),
        ({"alpha": -1}, "alpha must be zero or more"),
        ({"l1_ratio": 1}, "needs an alpha"),
        ({"alpha": 1, "l1_ratio": 1, "solver": "newton"}, "Use auto or gd"),
        ({"solver": "adam"}, "Choose from auto"),
        ({"init": (np.ones(3), 0)}, "needs \\(1, 4\\)"),
        ({"family": "gaussian", "solver": "gd", "learning_rate": 50}, "diverged"),
        ({"X": np.ones((300, 500)), "degree": 5}, "terms.* GB.*Lower the degree"),
        (
            {
                "X": scipy.sparse.hstack([scipy.sparse.eye_array(300)] * 3000),
                "alpha": 1,
                "solver": "newton",
            },
            "Hessian needs about .* GB.*auto",
        ),
    ],
)
def test_bad_input_gets_one_message(change, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(**{"X": X, "y": Y, **change})


def test_a_rate_model_is_not_scored_without_exposure():
    X, y = oracle.synthetic("poisson")
    exposure = np.full(len(y), 12)
    result = tl.fit(X, y, "poisson", exposure=exposure)
    with pytest.raises(tl.InputError, match="need exposure"):
        result.evaluate(X, y)
    deviance = result.evaluate(X, y, exposure=exposure)["deviance"]
    assert deviance == pytest.approx(result.deviance / len(y))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_an_offset_that_leaves_no_curvature(l1_ratio):
    X, y = oracle.synthetic("binomial", 500, 5)
    offset = np.random.default_rng(0).choice([-300.0, 300.0], (500, 1))
    result = tl.fit(X, y, offset=offset, alpha=0.01, l1_ratio=l1_ratio)
    truth = oracle.Objective("binomial", X, y, 0.01, l1_ratio, offset=offset)
    assert result.converged and truth.violation(oracle.parameters(result)) < 1e-6


@pytest.mark.parametrize("penalty", [{}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 1}])
@pytest.mark.parametrize(("share", "size"), [(0.01, 1e9), (0.8, 1e9), (0.3, 3e38)])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_an_offset_that_rules_outcomes_out(family, share, size, penalty):
    X, y = oracle.synthetic(family, 1000, 4)
    could_be = y[:, None] != np.arange(3) if family == "multinomial" else y[:, None] == 0
    ruled_out = could_be & (np.random.default_rng(0).random(could_be.shape) < share)
    mild, found = (tl.fit(X, y, family, offset=-s * ruled_out, **penalty) for s in (40.0, size))
    assert found.converged and found.objective == pytest.approx(mild.objective, rel=1e-10)
    torch.testing.assert_close(found.coef, mild.coef, atol=1e-6, rtol=0)
    loss = "deviance" if family == "poisson" else "log_loss"
    mild, found = (found.evaluate(X, y, offset=-s * ruled_out)["baseline"] for s in (40.0, size))
    assert found[loss] == pytest.approx(mild[loss], rel=1e-10)


def test_rare_words_do_not_hold_up_a_softmax_under_a_weak_ridge():
    """Newton's step overshoots on them, and a line search alone shortens it for every column."""
    rng = np.random.default_rng(0)
    words = np.minimum(rng.zipf(1.25, (6000, 25)), 2000).ravel()
    X = scipy.sparse.csr_array((np.ones(words.size), (np.arange(words.size) // 25, words)))[:, 2:-1]
    z = X @ rng.normal(size=(X.shape[1], 8))
    y = (3 * (z - z.mean(0)) / z.std() + rng.gumbel(size=z.shape)).argmax(1)
    result = tl.fit(X, y, alpha=1e-4)
    assert result.converged and result.n_iter <= 35
    residual = result.predict_proba(X).numpy() - np.eye(8)[y]
    variance = X.power(2).mean(0) - X.mean(0) ** 2
    assert abs(residual.T @ X / 6000 + 1e-4 * variance * result.coef.numpy()).max() < 1e-8
