"""A streamed fit is held to the fit in memory, which the other tests hold to the oracles."""

import os
import tempfile
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from conftest import DEVICES, needs_cuda
from torch.utils.data import DataLoader, TensorDataset

import torch_logreg as tl
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.digest import Digest
from torch_logreg.data.rows import Block

pytestmark = pytest.mark.usefixtures("small_pieces")


def batches(X, y, size=170, **columns):
    cuts = [slice(at, at + size) for at in range(0, len(y), size)]
    return tl.Batches([(X[c], y[c], {name: v[c] for name, v in columns.items()}) for c in cuts])


def assert_same(found, expected, tolerance=1e-6):
    """Every figure of the two summaries, apart from those about the solver's own work."""
    found, expected = (r if isinstance(r, dict) else r.to_dict() for r in (found, expected))
    for key in expected.keys() - {"gap", "iterations", "passes", "path", "device"}:
        if key == "separation" and found[key] is None:  # a penalised stream is not tested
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
    monkeypatch.setattr("torch_logreg.analysis.predictions._MOST_EXACT_SCORES", 4000)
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
    monkeypatch.setattr("torch_logreg.model.sources.CHUNK_VALUES", 2**17)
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
    with pytest.raises(tl.InputError, match="shuffled"):
        tl.fit_cv(tl.Batches(loader))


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
    monkeypatch.setattr("torch_logreg.model.sources._STREAM_MAPS_FROM", 0)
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


@needs_cuda
def test_rows_too_large_for_the_gpu_are_fed_from_the_host(monkeypatch):
    monkeypatch.setattr("torch_logreg.model.sources._SHARE_OF_FREE_GPU_MEMORY", 0)
    X, y = oracle.synthetic("binomial", 900)
    result = tl.fit(X, y, device="cuda", backend="triton")
    assert result.coef.is_cuda and result.path == "triton"
    assert_same(result, tl.fit(X, y))


def customers(n=400):
    """Synthetic, and sorted, so that the first rows say little about the rest."""
    rng = np.random.default_rng(0)
    at = np.arange(n)
    frame = pd.DataFrame(
        {
            "id": at,
            "spent": [f"{v:,.2f}" for v in np.sort(rng.uniform(0, 1500, n))],
            "late": np.where(at < 60, np.nan, rng.normal(size=n).round(3)),
            "code": np.where(at < 90, rng.choice(["007", "7"], n), rng.choice(["A", "b"], n)),
            "note": np.where(at % 7, "plain", 'two\nlines, "quoted"'),
            "region": np.sort(rng.choice(["east", "North", "north ", "west"], n)),
            "count": rng.integers(0, 3, n),
            "bought": np.where(at > n - 30, "maybe", rng.choice(["no", "yes"], n)),
        }
    )
    return frame.assign(bought=frame["bought"].mask(at == 5))


def write_shards(frame, folder="shards"):
    Path(folder).mkdir()
    frame[:100].to_csv(f"{folder}/a.csv", index=False)
    frame[:0].to_csv(f"{folder}/b.csv", index=False)
    frame[100:250].iloc[:, ::-1].rename(columns=str.upper).to_csv(f"{folder}/c.csv.gz", index=False)
    pl.DataFrame(frame[250:].to_dict("list")).write_parquet(f"{folder}/d.parquet")
    Path(folder, "_SUCCESS").touch()


@pytest.mark.parametrize(
    "arguments",
    ["--weights count --folds 0", "--missing impute --degree 2 --alpha 0.01 --groups count"],
)
def test_a_folder_streams_to_the_answer_of_the_whole_frame(command, monkeypatch, arguments):
    frame = customers()
    write_shards(frame)
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "scratch")
    options = {"sample_weight": "count", "folds": 0}
    if "impute" in arguments:
        options = {"missing": "impute", "degree": 2, "alpha": 0.01, "groups": "count", "folds": 5}
    expected = tl.fit(frame, "bought", **options)
    assert {"code[7]", "code[A]"} <= set(expected.terms)
    for stream in [], ["--stream"]:
        out = f"run{len(stream)}"
        train = "train", "shards", "--target", "bought", "--json", "--out", out
        assert_same(command(*train, *arguments.split(), *stream).json, expected, 1e-5)
        rows = command("predict", out, "shards", "--keep", "id", *stream).table
        assert [int(row["id"]) for row in rows] == list(range(400))
        found = [float(row["p_yes"] or "nan") for row in rows]
        np.testing.assert_allclose(found, expected.predict_proba(frame)[:, 2], atol=1e-6)
        metrics = command("evaluate", out, "shards", "--json", *stream).json["metrics"]
        assert_same(metrics, expected.evaluate(frame) | {"source": "shards"}, 1e-5)
    assert not os.listdir("scratch")

    frames = tl.Batches([frame[:77], frame[77:]])
    assert_same(tl.fit(frames, "bought", **options), expected, 1e-5)
    assert_same(expected.evaluate(frames), expected.evaluate(frame))


def test_text_is_parsed_once(command, monkeypatch):
    customers().drop(columns=["code", "spent", "note"]).to_csv("all.csv", index=False)
    parsed, read_csv = [], pl.read_csv
    monkeypatch.setattr(
        pl, "read_csv", lambda data, **k: parsed.append(data) or read_csv(data, **k)
    )
    assert command("train", "all.csv", "--target", "bought", "--stream").code == 0
    assert len(parsed) > 5 and b"".join(parsed) == Path("all.csv").read_bytes()


def test_a_fault_in_a_shard_names_its_file_and_line(command):
    frame = customers()
    frame.loc[200, "spent"] = "12 or so"
    write_shards(frame.drop(columns="note"))
    failed = command("train", "shards", "--target", "bought", "--stream")
    assert failed.code == 2 and "'spent', line 102 of shards/c.csv.gz: '12 or so'" in failed.err


def test_the_labels_of_a_memory_map_are_its_own(command):
    X, y = oracle.synthetic("binomial")
    for name, values in {"X": X, "y": y, "X_new": X, "y_new": 1 - y, "other": X[:9]}.items():
        np.save(name, values)
    seen = command("train", "X.npy", "--folds", 0, "--json", "--out", "run").json["metrics"]
    for arguments in ["X_new.npy"], ["X.npy", "--target", "y_new.npy"]:
        flipped = command("evaluate", "run", *arguments, "--json").json["metrics"]
        assert flipped["accuracy"] == pytest.approx(1 - seen["accuracy"])
    assert "--target" in command("evaluate", "run", "other.npy").err
    assert len(command("predict", "run", "other.npy").table) == 9


def test_shards_of_arrays(command):
    X, y = oracle.synthetic("binomial")
    X = (X * 1000).round() + [1.7e9, 0, 0, 0]
    X[150:] = X[150:].astype(np.float32)
    Path("shards").mkdir()
    np.savez("shards/a", X=X[:150].astype(int), y=y[:150])
    np.savez("shards/b", X=X[150:].astype(np.float32), y=y[150:])
    for stream in [], ["--stream"]:
        assert_same(command("train", "shards", "--json", *stream).json, tl.fit(X, y, folds=5))
    np.savez("shards/c", X=X[:5], y=y[:6])
    assert "5 rows but y" in command("train", "shards", "--stream").err


def test_a_column_that_starts_again_in_each_file_is_no_row_counter(command):
    Path("shops").mkdir()
    for shop in range(3):
        X, y = oracle.synthetic("binomial", 20, 1, seed=shop)
        columns = {
            "day": range(1, 21),
            "till_id": range(20, 0, -1),
            "id": 100 * shop + X.argsort(0)[:, 0],
        }
        pd.DataFrame(columns | {"x": X[:, 0], "y": y}).to_csv(f"shops/{shop}.csv")
    assert command("train", "shops", "--target", "y", "--json").json["features"] == [
        "day",
        "till_id",
        "x",
    ]


def test_gaps_in_a_single_column_survive_the_cuts(command):
    X, y = oracle.synthetic("binomial", 900, 1)
    tl.fit(pd.DataFrame({"x": X[:, 0]}), y).save("model")
    cells = [f"{x:.3f}" if at % 3 == 2 else "" for at, x in enumerate(X[:, 0])]
    Path("new.csv").write_text("\n".join(["x", *cells]) + "\n")
    rows = command("predict", "model", "new.csv", "--keep", "x", "--stream").table
    assert [row["x"] for row in rows] == cells


def test_a_digest_does_not_depend_on_layout_or_cuts():
    X, y = map(torch.tensor, oracle.synthetic("gaussian", 656, 100))  # one row past a block
    whole, by_columns = (Block(DenseMatrix(x), y[:, None]) for x in (X, X.T.contiguous().T))
    assert (
        Digest.of(whole)
        == Digest.of(by_columns)
        == sum(map(Digest.of, by_columns.split(5)), Digest())
    )
