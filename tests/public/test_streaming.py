"""A streamed fit is held to the fit in memory, which the other tests hold to the oracles."""

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from conftest import DEVICES, on_cuda
from torch.utils.data import DataLoader, TensorDataset

import torch_logreg as tl

pytestmark = pytest.mark.usefixtures("small_pieces")


def batches(X, y, size=170, **columns):
    cuts = [slice(at, at + size) for at in range(0, len(y), size)]
    return tl.Batches([(X[c], y[c], {name: v[c] for name, v in columns.items()}) for c in cuts])


def assert_same(found, expected, tolerance=1e-6):
    """Every figure of the two summaries, apart from those about the solver's own work."""
    found, expected = (r if isinstance(r, dict) else r.to_dict() for r in (found, expected))
    for key in expected.keys() - {
        "gap",
        "iterations",
        "passes",
        "path",
        "device",
        "algorithm",
        "precision",
    }:
        if key in ("separation", "auc") and found[key] is None and found["penalty"]:
            # A penalised stream does not keep its rows.
            continue
        assert_close(found[key], expected[key], tolerance, key)


def assert_close(found, expected, tolerance, key):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), key
        for name in expected:
            assert_close(found[name], expected[name], tolerance, f"{key}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), key
        for pair in zip(found, expected):
            assert_close(*pair, tolerance, key)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), key
    else:
        assert found == expected, key


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ovr", "poisson", "gaussian"])
def test_every_figure_is_that_of_the_fit_in_memory(family, sparse, device):
    X, y = oracle.synthetic(family, 900)
    order = np.argsort(y, kind="stable")  # so that no early batch shows every class
    X, y, rng = X[order] + [0, 0, 0, 500], y[order], np.random.default_rng(0)
    X = scipy.sparse.csr_array(X * (abs(X) > 0.3)) if sparse else X
    columns = {"sample_weight": rng.integers(0, 4, 900) * (np.arange(900) > 400)}
    if family == "poisson":
        columns["exposure"] = rng.uniform(0.5, 2, 900)
    options = {"family": family, "folds": 3}
    streamed = tl.fit(batches(X, y, **columns), device=device, **options)
    assert_same(streamed, tl.fit(X, y, **options, **columns))


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.02, "l1_ratio": 0.7},
        {"alpha": "cv", "n_alphas": 4, "folds": 3, "threshold": "f1"},
        {"class_weight": "balanced", "robust": True, "folds": 2},
        {"degree": 2, "alpha": 0.1, "folds": 2},
        {"firth": True, "inference": False, "robust": True},
        {"solver": "lbfgs"},
        {"solver": "newton-autograd"},
        {"solver": "gd", "max_iter": 15},
    ],
    ids=str,
)
def test_options(options):
    X, y = oracle.synthetic("binomial", 500, 3)
    labels = np.array(["no", "yes"])[y]
    assert_same(tl.fit(batches(X, labels), **options), tl.fit(X, labels, **options))


def test_groups_and_a_streamed_validation_set():
    X, y = oracle.synthetic("multinomial", 900)
    groups = np.array([f"g{at % 23}" for at in range(900)])
    assert_same(tl.fit(batches(X, y, groups=groups), folds=4), tl.fit(X, y, groups=groups, folds=4))
    streamed = tl.fit(batches(X[:600], y[:600]), valid=batches(X[600:], y[600:]))
    assert_same(streamed, tl.fit(X[:600], y[:600], valid=(X[600:], y[600:])))
    assert_same(streamed.evaluate(batches(X, y)), streamed.evaluate(X, y))
    torch.testing.assert_close(streamed.predict_proba(batches(X, y)), streamed.predict_proba(X))


def test_ranking_metrics_stay_close_when_scores_are_rounded(monkeypatch):
    monkeypatch.setattr("torch_logreg.selection.predictions._MAX_EXACT_SCORES", 4000)
    X, y = oracle.synthetic("binomial", 9000)
    model = tl.fit(X, y)
    rounded, exact = model.evaluate(batches(X, y)), model.evaluate(X, y)
    assert 0 < abs(rounded["roc_auc"] - exact["roc_auc"]) < 2e-4
    assert rounded["confusion_matrix"] == exact["confusion_matrix"]


@pytest.mark.parametrize("kind", ["complete", "quasi"])
def test_separation_and_redundancy(kind):
    X, y = oracle.synthetic("binomial", 3000)
    X[:, 2], X[:, 3] = 2 * X[:, 1], np.arange(3000) == 2999  # a level in the very last row
    y = X[:, 0] > 0 if kind == "complete" else y
    streamed = tl.fit(batches(X, y))
    assert streamed.separation == kind
    assert_same(streamed, tl.fit(X, y), 1e-5)
    with pytest.raises(tl.SeparationError):
        tl.fit(batches(X, y), alpha=0)


class Counted:
    """Gives `batches(n)` on its nth pass."""

    def __init__(self, batches):
        self.batches, self.passes = batches, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.batches(self.passes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("alpha", [None, 1e-5])
def test_tall_data_takes_at_most_eight_passes(alpha, dtype, monkeypatch):
    monkeypatch.setattr("torch_logreg.data.sources.CHUNK_VALUES", 2**17)
    monkeypatch.setattr("torch_logreg.data.rows._KEPT_VALUES", 2**19)
    X, y = oracle.synthetic("binomial", 100_000, 10)
    X = X.cumsum(1).astype(dtype)
    source = Counted(lambda _: batches(X, y, 5000).source)
    result = tl.fit(tl.Batches(source), alpha=alpha)
    assert source.passes == result.passes <= 8
    truth = oracle.Objective("binomial", X, y, alpha or 0.0)
    assert result.converged and truth.gap(oracle.parameters(result)) < 1e-7


def test_a_shuffled_loader_and_a_head():
    X, y = map(torch.tensor, oracle.synthetic("multinomial", 400))
    loader = DataLoader(TensorDataset(X.bfloat16(), y), 33, shuffle=True)
    head = tl.LogisticRegression(4, 3)
    head.fit(tl.Batches(loader), alpha=0.01)
    expected = tl.fit(X.bfloat16(), y, alpha=0.01).coef
    torch.testing.assert_close(head.linear.weight, expected.float())
    first, second = (tl.fit_cv(tl.Batches(loader), n_alphas=3) for _ in range(2))
    assert first.metrics["n_rows"] == 400
    np.testing.assert_allclose(first.cv.fold_scores, second.cv.fold_scores, rtol=1e-3)


def test_a_loader_that_reuses_its_buffer():
    X, y = oracle.synthetic("binomial", 400)

    def refill(_):
        features, labels = np.empty((10, 4)), np.empty(10)
        for at in range(0, 400, 10):
            features[:], labels[:] = X[at : at + 10], y[at : at + 10]
            yield features, labels

    assert_same(tl.fit(tl.Batches(Counted(refill))), tl.fit(X, y))


X0, Y0 = oracle.synthetic("binomial", 200)
NUDGED = X0.copy()
NUDGED[77, 2] = np.nextafter(NUDGED[77, 2], 9)


@pytest.mark.parametrize(
    "later",
    [[], [(X0[1:], Y0[1:])], [(X0, Y0)] * 2, [(NUDGED, Y0)], [(-X0, Y0)], [(X0[:, ::-1], Y0)]]
    + [[(X0, np.roll(Y0, 1))], [(X0[:, :3], Y0)]],
)
def test_a_source_that_changes_is_refused(later):
    with pytest.raises(tl.InputError, match="changed between passes"):
        tl.fit(tl.Batches(Counted(lambda n: later if n > 2 else [(X0, Y0)])))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: iter([(X0, Y0)]), "only once"),
        (list, "no rows"),
        (lambda: [(X0, Y0), (X0[:, :3], Y0)], "4 dense columns, y; others have 3"),
        (lambda: [(X0, Y0), (X0, Y0, Y0)], "sample_weight"),
        (lambda: [(X0, Y0[1:])], "200 rows but y"),
        (lambda: [(X0, Y0), (X0 * [1, np.inf, 1, 1], Y0)], "row 200: X holds .* row 0, column 1"),
        (lambda: [(X0, Y0 * 0)], "one class"),
        (lambda: [X0], "y is missing"),
    ],
)
def test_bad_batches(source, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(tl.Batches(source()))


def test_memory_maps(command, monkeypatch):
    monkeypatch.setattr("torch_logreg.data.sources._STREAM_MAPS_FROM", 0)
    X, y = oracle.synthetic("binomial", 700)
    np.save("X.npy", np.asfortranarray(X))
    np.save("y.npy", y)
    assert_same(tl.fit(np.load("X.npy", mmap_mode="r")[5:], y[5:]), tl.fit(X[5:], y[5:]))
    private = np.load("X.npy", mmap_mode="c")
    private[:, 0] *= 2  # which must survive the giving back of pages
    assert_same(tl.fit(private, y), tl.fit(X * [2, 1, 1, 1], y))

    report = command("train", "X.npy", "--target", "y.npy", "--json", "--out", "run").json
    assert_close(report["std_errors"], tl.fit(X, y).to_dict()["std_errors"], 1e-6, "")
    found = [float(row["p_1"]) for row in command("predict", "run", "X.npy").table]
    np.testing.assert_allclose(found, tl.fit(X, y).predict_proba(X)[:, 1], atol=1e-7)


@on_cuda
def test_rows_too_large_for_the_gpu_are_fed_from_the_host(monkeypatch):
    monkeypatch.setattr("torch_logreg.data.sources._SHARE_OF_FREE_GPU_MEMORY", 0)
    X, y = oracle.synthetic("binomial", 900)
    result = tl.fit(X, y, device="cuda", backend="triton")
    assert result.coef.is_cuda and result.path == "triton"
    assert_same(result, tl.fit(X, y))
