"""The command line, and the folder and model file that it leaves."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import safetensors.torch
import torch
from conftest import ROOT, reference_case, reference_names, shared_path
from reference_checks import assert_matches
from sklearn.datasets import dump_svmlight_file

import torch_logreg as tl

PROGRAM = [sys.executable, "-m", "torch_logreg"]
FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def people(command):
    X, y = oracle.synthetic("binomial", 200, 2)
    frame = pd.DataFrame({"id": [f"{at:03}" for at in range(200)], "a": X[:, 0], "b": X[:, 1]})
    frame["town"], frame["bought"] = ["x", "y", "=z", "x"] * 50, np.where(y, "yes", "no")
    frame.to_csv("people.csv", index=False)
    return frame


def train(command, *options):
    return command("train", "people.csv", "--target", "bought", "--out", "run", *options)


@pytest.mark.parametrize("name", reference_names())
def test_matches_r(command, name):
    case = reference_case(name)
    options = [
        "--target",
        case["target"],
        "--features",
        ",".join(case["features"]),
        "--family",
        case["family"],
    ]
    for column, levels in case["categorical"].items():
        options += ["--reference", f"{column}={levels['reference']}"]
    for key, option in (
        ("positive_class", "positive"),
        *((key, key) for key in ("weights", "trials", "exposure")),
    ):
        options += [f"--{option}", case[key]] if case[key] else []
    if penalty := case["penalty"]:
        options += ["--alpha", penalty["alpha"], "--l1-ratio", penalty["l1_ratio"]]
        options += ["--no-standardize"] * (not penalty["standardize"])
    options += ["--firth"] * (case["method"] == "firth") + ["--folds", 0] * bool(penalty)
    data = shared_path(f"reference/{case['file']}")
    report = command("train", data, *options, "--json", "--out", "run").json
    assert_matches(report, case)
    assert report == json.loads(Path("run/summary.json").read_text())
    assert report["categorical"] == case["categorical"]
    assert case["coefficients"] is None or list(report["coefficients"]) == list(
        case["coefficients"]
    )

    rows = command("predict", "run", data).table
    columns = [
        f"p_{c}"
        for c in ([case["positive_class"]] if case["positive_class"] else case["classes"] or ())
    ]
    for row, expected in zip(rows, case["fitted"] or ()):
        found = [float(row[column]) for column in columns or ["prediction"]]
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-15)
    assert len(rows) == case["n_rows"]


@pytest.mark.parametrize("name", ["breast-cancer", "digits", "wine", "iris"])
def test_sample_data(command, name):
    run = command("train", "--dataset", name)
    assert run.code == 0 and run.out.splitlines()[1].startswith("Separation")
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "summary.json").read_text())["metrics"]["accuracy"] > 0.9


def test_predict_writes_a_row_for_every_row(command, people):
    assert train(command, "--threshold", 0.3, "--degree", 2).code == 0
    new = people[["town", "b", "id", "a"]][:4].rename(columns=str.upper)
    new.loc[1, "A"], new.loc[2, "TOWN"], new.loc[3, "ID"] = np.nan, "w", "=cmd|x"
    new.to_csv("new.csv", index=False)
    run = command("predict", "run", "new.csv", "--keep", "id", "--explain", "--strict")
    rows = run.table
    assert list(rows[0]) == [
        "ID",
        "prediction",
        "p_no",
        "p_yes",
        "note",
        "share_(baseline)",
        "share_a",
        "share_b",
        "share_town",
    ]
    assert [row["ID"] for row in rows] == ["000", "001", "002", "'=cmd|x"]
    assert [row["note"] for row in rows] == [
        "",
        "a is missing",
        "town has the unseen level 'w'",
        "",
    ]
    assert rows[1]["prediction"] == rows[2]["p_yes"] == rows[2]["share_a"] == ""
    assert "2 of 4 rows" in run.err

    model = tl.load("run")
    assert model.predict(new, strict=True).tolist() == [row["prediction"] or None for row in rows]
    for row, p in zip(rows[::3], model.predict_proba(new, strict=True)[::3, 1].tolist()):
        assert (float(row["p_yes"]), row["prediction"]) == (p, "yes" if p > 0.3 else "no")
        assert sum(map(float, list(row.values())[5:])) == pytest.approx(np.log(p / (1 - p)))


def test_shares_are_coefficients_times_distance_from_the_mean():
    X, y = oracle.synthetic("multinomial")
    result = tl.fit(X, y)
    first, second = result.logits(X).topk(2).indices.T
    expected = (X - X.mean(0)) * (result.coef[first] - result.coef[second]).numpy()
    np.testing.assert_allclose(result.predict_table(X, explain=True)[:, -4:], expected)


def test_users_text_stays_text(command, people):
    people["bought"] = people["bought"].map({"no": "-1+1", "yes": "[red]\x1b[2J"})
    people.rename(columns={"a": "[bold]a"}).to_csv("people.csv", index=False)
    run = train(command)
    assert "[bold]a" in run.out and "[red]\\x1b[2J" in run.out and "\x1b" not in run.out
    assert {row["prediction"] for row in command("predict", "run", "people.csv").table} == {
        "'-1+1",
        "[red]\x1b[2J",
    }


def test_evaluate_gives_the_report_of_valid(command, people):
    people[:50].to_csv("valid.csv", index=False)
    trained = train(command, "--valid", "valid.csv", "--json").json["metrics"]
    found = command("evaluate", "run", "valid.csv", "--json").json["metrics"]
    for key in "log_loss", "roc_auc", "confusion_matrix", "baseline", "n_rows":
        assert found[key] == trained[key]
    assert "Quality from valid.csv (50 rows)" in command("evaluate", "run", "valid.csv").out


def test_choosing_alpha_and_threshold_by_groups(command, people):
    report = train(command, "--alpha", "cv", "--groups", "town", "--threshold", "f1", "--json").json
    assert report["metrics"]["source"] == "3-fold cross-validation by groups"
    assert report["features"] == ["a", "b"] and report["alpha"] == report["cv"]["best_alpha"]
    assert tl.load("run").threshold == report["threshold"] != 0.5


@pytest.mark.parametrize("name", ["data.npz", "data.svm"])
def test_arrays_from_files(command, name):
    X, y = oracle.synthetic("multinomial")
    np.savez(name, X=X, y=y) if name.endswith("npz") else dump_svmlight_file(
        X, y, name, zero_based=False
    )
    assert command("train", name, "--out", "run").code == 0
    found = [
        [float(row[f"p_{k}"]) for k in range(3)] for row in command("predict", "run", name).table
    ]
    np.testing.assert_allclose(found, tl.fit(X, y).predict_proba(X), atol=1e-9)
    assert command("evaluate", "run", name, "--json").json["metrics"]["n_rows"] == 300


def test_gradcheck(command, people, monkeypatch):
    run = command("gradcheck", "people.csv", "--target", "bought")
    assert run.code == 0 and "extreme" in run.out
    monkeypatch.setattr(tl.Bernoulli, "residual", lambda self, z, y: y - torch.sigmoid(z))
    assert command("gradcheck", "people.csv", "--target", "bought").code == 1


def test_exit_statuses(command, people):
    assert train(command, "--max-iter", 1).code == 3
    assert (
        command("train", "people.csv", "--target", "bought", "--solver", "gd", "--max-iter", 1).code
        == 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train people.csv", "--target"),
        ("train absent.csv --target y", "No such file"),
        ("train people.csv --target bought --alpha much", "--alpha takes a number"),
        ("train people.csv --target bought --device cuda:63", "not available"),
        ("train people.csv --target bought --folds 0 --threshold f1", "needs held-out rows"),
        ("train people.csv --target town --firth", "two classes"),
        ("train --dataset breast-cancer --alpha 0", "no maximum-likelihood estimate"),
        ("predict absent people.csv", "no model"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_run(command, people, arguments, message):
    run = command(*arguments.split())
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1) and message in run.err
    assert not list(Path().glob("runs/*"))


def test_nothing_is_overwritten(command, people):
    train(command)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    os.symlink("people.csv", "link")
    assert train(command).code == 2
    for out in "people.csv", "link", "run/model.safetensors", "run/summary.json":
        assert command("predict", "run", "people.csv", "--out", out).code == 2
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
    for _ in range(3):
        command("train", "people.csv", "--target", "bought", "--folds", 0)
    assert len(list(Path("runs").iterdir())) == 3


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_failed_write_leaves_nothing_half_written(command, people, monkeypatch, failure):
    train(command)
    Path("old.csv").write_text("kept")

    def fail(_):
        raise failure

    monkeypatch.setattr("os.fsync", fail)
    assert command("predict", "run", "people.csv", "--out", "old.csv").code in (2, 130)
    assert command("train", "people.csv", "--target", "bought", "--out", "second").code in (2, 130)
    assert Path("old.csv").read_text() == "kept"
    assert not [*Path().rglob("*.partial"), *Path("second").glob("model*")]


def test_a_damaged_foreign_or_newer_model_is_named(command, people, monkeypatch):
    train(command)
    whole = Path("run/model.safetensors").read_bytes()
    files = [
        (whole[:-9], "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"0.5", b"0.6"), "checksum"),
        (b"not a model", "not a model file"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a torch_logreg model"),
        (whole.replace(b'format\\": 2', b'format\\": 9'), "newer"),
    ]
    for content, message in files:
        Path("model").write_bytes(content)
        with pytest.raises(tl.InputError, match=message):
            tl.load("model")


def test_format_1_still_opens_whole():
    model = tl.load(FIXTURES / "format1.safetensors")
    rows = pd.read_csv(FIXTURES / "format1.csv", keep_default_na=False)
    table = model.predict_table(rows, explain=True)
    np.testing.assert_allclose(table["p_yes"], rows["p_yes"], rtol=1e-12)
    np.testing.assert_allclose(table["share_joined"], rows["share_joined"], rtol=1e-12)
    assert table["prediction"].to_list() == rows["prediction"].tolist()
    assert (model.threshold, model.design.roles) == (0.4, {"weights": "count"})
    assert model.model.penalty() > 0 and model.model.class_weight[0] != 1


@pytest.mark.filterwarnings("ignore:.*rows have a missing value")
def test_format_2_still_opens_whole():
    model, rows = tl.load(FIXTURES / "format2.safetensors"), pd.read_csv(FIXTURES / "format2.csv")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], rows["p_True"], rtol=1e-12)
    assert model.predict(rows).tolist() == (rows["p_True"] > 0.4).tolist()
    assert model.terms[2:6] == ["income[(missing)]", "town[east]", "town[north]", "age^2"]
    assert model.evaluate(rows)["baseline"]["log_loss"] == pytest.approx(0.69325639193)


def test_a_format_1_model_scores_an_unseen_level_at_the_training_average():
    model = tl.load(FIXTURES / "format1.safetensors")
    rows = pd.read_csv(FIXTURES / "format1.csv", keep_default_na=False)
    (name,) = model.design.describe()["categorical"]
    with pytest.warns(UserWarning, match="unseen level"):
        table = model.predict_table(rows.assign(**{name: "elsewhere"}), explain=True)
    np.testing.assert_allclose(table[f"share_{name}"], 0, atol=1e-12)


def test_pipes_and_interruption(command, people):
    pd.concat([people] * 200).to_csv("many.csv", index=False)
    program = " ".join(PROGRAM)
    script = f"""set -eo pipefail
        {program} train - --target bought --drop id --out run < people.csv 2>&1 > /dev/null | wc -l
        {program} predict run many.csv | head -1"""
    run = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout.split(), run.stderr) == (
        0,
        ["1", "prediction,p_no,p_yes,note"],
        "",
    )

    slow = [
        *PROGRAM,
        *[
            "train",
            "--dataset",
            "iris",
            "--solver",
            "gd",
            "--alpha",
            "0",
            "--max-iter",
            "99999999",
            "--out",
            "slow",
        ],
    ]
    with subprocess.Popen(slow, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 60
        # The curves are on the disk while the fit is still running.
        while not any(path.stat().st_size > 5000 for path in Path().glob("slow/events*")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130 and "Traceback" not in process.stderr.read()
    assert not Path("slow/model.safetensors").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_does_not_import_torch(arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "Usage" in run.stdout and "typer" in imported and not {"torch", "numpy"} & imported


def test_npz_needs_no_table_library(tmp_path):
    X, y = oracle.synthetic("binomial")
    np.savez(tmp_path / "data.npz", X=X, y=y)
    program = "import sys\n"
    program += "sys.modules.update(polars=None, pyarrow=None, python_calamine=None, chardet=None)\n"
    program += "from torch_logreg.cli.main import main; main()"
    subprocess.run(
        [sys.executable, "-c", program, "train", "data.npz"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    assert len(list(tmp_path.glob("runs/*/*.png"))) == 5


def test_slips_that_would_otherwise_pass_in_silence(command, people):
    train(command)
    with pytest.raises(tl.InputError, match="never overwritten"):
        tl.load("run").save("run")
    same = command("train", "people.csv", "--target", "bought", "--valid", "./people.csv")
    assert same.code == 2 and "training data itself" in same.err

    X, y = oracle.synthetic("binomial")
    rows = pd.DataFrame(
        {"x": X[:, 0], "zip": ["01067", "20095"] * 150, "y": np.where(y, "yes", "no")}
    )
    rows.loc[7, "y"] = "yse"
    Path("folder").mkdir()
    rows.to_csv("folder/a.csv", index=False)
    rows.to_csv("folder/b.dat", index=False)
    told = command("train", "folder", "--target", "y").err
    assert "data: b.dat" in told and "leading zeros: zip" in told and "typos: yse" in told
