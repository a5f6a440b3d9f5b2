"""Folders and files that are read in pieces, held to the fit on the whole frame."""

import os
import tempfile
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from test_streaming import assert_same

import torch_logreg as tl

pytestmark = pytest.mark.usefixtures("small_pieces")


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
