"""A scoring file that is plainly unlike the training table is noticed; a fresh sample is not."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import torch_logreg as tl


def borrowers(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10.5, 0.5, n).round(),
            "gains": rng.lognormal(8, 1, n).round() * (rng.random(n) < 0.04),
            "rate": rng.choice([0.1, 0.2, 0.7], n),
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.integers(18, 80, n)),
            "region": rng.choice(["north", "south", "east", None], n, p=[0.4, 0.3, 0.2, 0.1]),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 365, n), "D"),
        }
    )
    return frame.assign(late=rng.random(n) < 1 / (1 + np.exp(4 - frame.income / 20_000)))


def notices(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    return [str(w.message) for w in caught if w.category is tl.ShiftWarning]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("shifts") / "model.safetensors"
    tl.fit(borrowers(8000, 0), "late").save(path)
    return tl.load(path)


@pytest.mark.parametrize("n", [1, 3, 10, 100, 20_000])
def test_fresh_samples_are_quiet(model, n):
    for seed in range(1, 9):
        assert notices(model.predict, borrowers(n, seed).astype({"rate": "float32"})) == []


@pytest.mark.parametrize(
    ("column", "change", "said"),
    [
        ("income", lambda c: c * 100, "it is mostly 1,"),
        ("income", lambda c: c * np.nan, "it is missing in 100% of rows, against 0% in training"),
        ("gains", lambda c: c / 100, "where it is not 0, it is mostly"),
        ("age", lambda c: c.fillna(-999), "it is missing in 0% of rows, against 21%"),
        ("region", lambda c: "east", "it is 'east' in 100% of rows"),
        ("region", lambda c: c.str[:1], "it has an unseen level in 100% of rows, against 0%"),
        ("region", lambda c: c.replace("north", "east"), "it is 'north' in 0% of rows"),
        ("opened", lambda c: c + pd.Timedelta(days=3653), "it is mostly 2030-01"),
    ],
)
def test_a_broken_column_is_named_and_no_other(model, column, change, said):
    frame = borrowers(1000, 1)
    frame[column] = change(frame[column])
    (notice,) = notices(model.predict_proba, frame)
    assert notice.startswith(f"Column {column!r} has shifted: ") and said in notice
    assert notices(model.evaluate, frame) == [notice]


def test_pieces_are_judged_together(model):
    frame = borrowers(6000, 1).eval("income = income * 100")
    pieces = tl.Batches([frame[at : at + 1500] for at in range(0, 6000, 1500)])
    assert notices(model.predict, pieces) == notices(model.predict, frame) != []


@pytest.mark.parametrize("min_count", [None, 5])
def test_a_long_tail_of_levels_is_expected_to_bring_new_ones(min_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.zipf(1.25, 3000).astype(str), "y": rng.random(3000) < 0.5})
    frame["shop"] = "s" + frame.shop
    model = tl.fit(frame[:1500], "y", alpha=0.01, min_count=min_count)
    assert (~frame.shop[1500:].isin(frame.shop[:1500])).mean() > 0.15
    assert notices(model.predict, frame[1500:]) == notices(model.predict, frame[:1500]) == []


def test_a_table_of_counts_is_like_the_cases_that_it_counts():
    cells = pd.DataFrame({"x": np.arange(400) // 2, "y": np.arange(400) % 2})
    cells["n"] = 1 + 50 * (cells.x < 20)
    model = tl.fit(cells, "y", sample_weight="n")
    cases = cells.loc[cells.index.repeat(cells.n)]
    assert notices(model.predict, cells) == notices(model.predict, cases) == []


def test_text_without_known_words():
    frame = pd.DataFrame({"note": ["good day", "bad day", "good work", "bad work"] * 10})
    model = tl.fit(frame.assign(y=[1, 0] * 20), "y", text=["note"], alpha=0.1)
    assert notices(model.predict, frame) == []
    (notice,) = notices(model.predict, frame.assign(note="guten Tag"))
    assert "has no known word in 100% of rows" in notice


@pytest.mark.filterwarnings("always")
def test_the_terminal_names_the_column(command, model):
    model.save("model.safetensors")
    borrowers(500, 1).eval("income = income * 100").to_csv("new.csv", index=False)
    predicted = command("predict", "model.safetensors", "new.csv")
    assert predicted.code == 0 and "Column 'income' has shifted" in predicted.err
    judged = command("evaluate", "model.safetensors", "new.csv", "--json")
    assert [*json.loads(judged.out)["metrics"]["shifted"]] == ["income"]
    refused = command(
        "predict", "model.safetensors", "new.csv", "--fail-on-shift", "--out", "p.csv"
    )
    assert refused.code == 2 and "'income'" in refused.err and not Path("p.csv").exists()


def test_a_saved_ordinal_model_still_opens_with_its_profile():
    model = tl.load(ROOT / "tests/fixtures/format2_ordinal.safetensors")
    rows, saved = pd.read_csv(ROOT / "tests/fixtures/format2_ordinal.csv"), ["p_mid", "lower_mid"]
    np.testing.assert_allclose(model.predict_table(rows, interval=0.95)[saved], rows[saved], 1e-10)
    assert notices(model.predict, rows) == []
    assert "'paid' has shifted" in notices(model.predict, rows.assign(paid="$900,000.00"))[0]
