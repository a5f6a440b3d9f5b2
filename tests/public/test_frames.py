"""Frames keep their types, their declared orders and their row positions."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

import torch_logreg as tl


def slope(frame):
    return tl.fit(frame[["x"]].to_numpy(), frame["y"].to_numpy()).coef.item()


def halves(*parts):
    return tl.Batches([tuple(part[rows] for part in parts) for rows in np.s_[:300, 300:]])


LABELS = {
    "bool": lambda y: y == 1,
    "bool with a gap": lambda y: (y == 1).astype(object).mask(y.index == 3),
    "nullable bool": lambda y: y.astype("boolean"),
    "categorical": lambda y: y.astype("category"),
    "categorical of floats": lambda y: (y + 0.5).astype("category"),
    "digits as text": lambda y: y.astype(str),
    "padded text": lambda y: y.map({0: "1.0 ", 1: "2.0 "}),
    "huge": lambda y: y.astype(np.uint64) + np.uint64(2**63 + 1),
}


@pytest.mark.parametrize("way", ["name", "values", "array", "batches"])
@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_they_went_in(frame, kind, way, tmp_path):
    y, X = LABELS[kind](frame["y"]), frame[["x"]]
    if way == "array":
        X, y = X[y.notna()].to_numpy(), y.dropna()
    result = {
        "name": lambda: tl.fit(X.assign(y=y), "y"),
        "batches": lambda: tl.fit(halves(X, y)),
    }.get(way, lambda: tl.fit(X, y))()
    result.save(tmp_path)
    expected = sorted(y.dropna().unique().tolist())
    for model in result, tl.load(tmp_path):
        found = sorted(set(model.predict(X).tolist()))
        assert found == expected and [*map(type, found)] == [*map(type, expected)]
        assert model.predict_table(X)["prediction"].to_list() == model.predict(X).tolist()
        assert model.evaluate(X, y)["accuracy"] > 0.6


@pytest.mark.parametrize("trained", [bool, int])
def test_a_flag_may_be_true_in_one_file_and_1_in_the_next(frame, trained):
    frame["flag"] = (frame["x"] + np.sin(frame.index) > 0).astype(trained)
    result = tl.fit(frame.astype({"y": trained}), "y")
    for kinds in [bool], [int], [float], [bool, str]:
        new = frame
        for kind in kinds:
            new = new.astype({"flag": kind, "y": kind})
        assert result.logits(new, strict=True).equal(result.logits(frame))
        assert result.evaluate(new) == result.evaluate(frame)


@pytest.mark.parametrize(
    "way",
    ["pandas", "values", "array", "stream", "batches", "polars", "arrow", "ordered", "parquet"],
)
def test_a_declared_order_names_the_positive_class(frame, way, command):
    order, expected = ["control", "case"], slope(frame)
    frame["y"] = pd.Categorical.from_codes(frame["y"], order)
    X, y = frame[["x"]], frame["y"]
    if way == "parquet":
        frame.to_parquet("d.parquet")
        report = command("train", "d.parquet", "--target", "y", "--json").json
        assert report["coefficients"]["case"]["x"] == pytest.approx(expected)
        return
    result = {
        "pandas": lambda: tl.fit(frame, "y"),
        "values": lambda: tl.fit(X, y.array),
        "array": lambda: tl.fit(X.to_numpy(), pl.Series(y.tolist(), dtype=pl.Enum(order))),
        "stream": lambda: tl.fit(halves(X.to_numpy(), y)),
        "batches": lambda: tl.fit(halves(X, y)),
        "polars": lambda: tl.fit(pl.from_pandas(frame).cast({"y": pl.Enum(order)}), "y"),
        "ordered": lambda: tl.fit(X, pa.chunked_array([pa.array(y.cat.as_ordered())])),
        "arrow": lambda: tl.fit(pa.Table.from_pandas(frame), "y"),
    }[way]()
    assert result.classes == order and result.coef.item() == pytest.approx(expected)


def test_a_declared_order_names_the_reference_level(frame):
    frame["age"] = pd.cut(frame.pop("x") * 4 + 12, [-9, 9, 10, 15, 90, 99])
    assert tl.fit(frame, "y").terms == ["age[(9, 10]]", "age[(10, 15]]", "age[(15, 90]]"]


def test_the_target_is_never_a_feature_too(frame):
    numbered, padded = pd.DataFrame(frame.to_numpy()), frame.rename(columns={"y": "y "})
    for X, y in [
        (numbered, numbered[1]),
        (numbered, 1),
        (padded, padded["y "]),
        (padded, "y "),
        (frame, frame["y"] == 1),
        (frame, frame["y"].map({0: "no", 1: "yes"})),
        (frame, frame[["y"]]),
        (frame, frame["y"].to_numpy()),
        (pa.table(frame), pa.table(frame)["y"]),
    ]:
        assert tl.fit(X, y).coef.tolist() == [[pytest.approx(slope(frame))]]
    sizes = frame.assign(y=np.exp(frame["x"] + np.sin(frame.index)))
    for y in np.log(sizes["y"]), sizes["y"].astype("float32"):
        assert tl.fit(sizes, y, "gaussian").terms == ["x"]
    # A target that was only computed from a column keeps that column's name.
    assert tl.fit(frame[["x"]], frame["x"] + np.sin(np.arange(600)) > 0).terms == ["x"]


def test_rows_whose_indexes_differ_are_refused(frame):
    X, y, ones = frame[["x"]].sort_values("x"), frame["y"], pd.Series(np.ones(600))
    aligned, result = y.loc[X.index], tl.fit(frame, "y")
    for call in [
        lambda: tl.fit(X, y),
        lambda: tl.fit(X, aligned, sample_weight=ones),
        lambda: tl.fit(X, aligned, offset=ones),
        lambda: tl.fit(X, aligned, folds=pd.Series(np.arange(600) % 3)),
        lambda: tl.fit(X.to_numpy(), aligned, sample_weight=ones),
        lambda: tl.fit(frame, "y", valid=(X, y)),
        lambda: tl.fit(tl.Batches([(X, y)])),
        lambda: tl.LogisticRegression(1).fit(X, y),
        lambda: result.evaluate(X, y),
        lambda: result.predict(X, offset=ones),
    ]:
        with pytest.raises(tl.InputError, match="indexes .* differ"):
            call()
    assert tl.fit(X, aligned).coef.item() == pytest.approx(slope(frame))


@pytest.mark.parametrize("form", ["ranges", "arrays", "each row's", "splitter"])
def test_folds_index_the_rows_as_given(frame, form):
    frame.loc[:29, "x"] = np.nan
    fold = np.arange(600) // 300
    pairs = [(range(300), range(300, 400))]
    folds = {
        "ranges": pairs,
        "arrays": [(fold == 0, np.arange(300, 400))],
        "each row's": fold,
        "splitter": PredefinedSplit(fold),
    }[form]
    if form in ("each row's", "splitter"):
        pairs = [(range(300), range(300, 600)), (range(300, 600), range(30, 300))]
    held_out = pd.concat([frame.iloc[rows] for _, rows in pairs])
    p = torch.cat([tl.fit(frame.iloc[a], "y").predict_proba(frame.iloc[b]) for a, b in pairs])
    found = tl.fit(frame, "y", folds=folds).metrics
    assert found["log_loss"] == pytest.approx(log_loss(held_out["y"], p))


def test_batches_of_frames_are_matched_by_name(frame):
    X = frame[["x"]].assign(z=np.cos(frame.index), town=["a", "b", "c"] * 200)
    y, weight = frame["y"], np.arange(600) % 3 + 0.5
    turned = X[300:].iloc[:, ::-1]
    batches = tl.Batches([(X[:300], y[:300], weight[:300]), (turned, y[300:], weight[300:])])
    result, expected = tl.fit(batches), tl.fit(X, y, sample_weight=weight)
    assert result.terms == expected.terms
    torch.testing.assert_close(result.logits(batches), expected.logits(X))
    assert result.evaluate(batches)["log_loss"] == pytest.approx(
        expected.evaluate(X, y, sample_weight=weight)["log_loss"]
    )


def test_durations_are_days_and_large_whole_numbers_keep_their_value(frame):
    days = frame.assign(x=pd.to_timedelta(frame["x"], "D"))
    assert tl.fit(days, "y").coef.item() == pytest.approx(slope(frame))
    large = frame.assign(x=(2.0**63 + frame["x"] * 1e18).astype(np.uint64))
    assert tl.fit(large, "y").coef.item() == pytest.approx(slope(frame) / 1e18)


def test_what_is_masked_or_no_time_is_missing(frame):
    y = np.ma.masked_array(frame["y"], frame.index < 50)
    assert tl.fit(frame[["x"]], y).coef.item() == pytest.approx(slope(frame[50:]))
    with pytest.raises(tl.InputError, match="y has masked values"):
        tl.fit(tl.Batches([(frame[["x"]].to_numpy(), y)]))
    times = (frame[["x"]].to_numpy() * 100).astype("datetime64[D]")
    times[7] = np.datetime64("NaT")
    with pytest.raises(tl.InputError, match="NaN in row 7"):
        tl.fit(times, frame["y"])


def test_a_column_of_lists_is_left_out(frame):
    with_lists = frame.assign(tags=[[1, 2]] * 600)
    assert tl.fit(with_lists, "y", drop=["tags"]).terms == ["x"]
    assert tl.fit(with_lists, "y").notices == ["Left out as lists or objects: tags."]
    with pytest.raises(tl.InputError, match="'tags' holds lists"):
        tl.fit(with_lists, "y", features=["tags"])


def test_dates_of_other_types(frame, command):
    later = (frame["x"] * 10).round().astype(int)
    periods = frame.assign(x=[pd.Period("2020-01-01", "D") + days for days in later])
    days = [period.start_time.date() for period in periods["x"]]
    expected = slope(frame.assign(x=[(day - datetime.date(1970, 1, 1)).days for day in days])[1:])
    arrow = frame.assign(x=pd.array([None, *days[1:]], "date32[pyarrow]"))
    assert tl.fit(arrow, "y").coef.item() == pytest.approx(expected)
    assert tl.fit(periods[1:], "y").coef.item() == pytest.approx(expected)

    periods[1:].assign(wait=pd.Timedelta(hours=36)).to_parquet("d.parquet")
    report = command("train", "d.parquet", "--target", "y", "--json", "--out", "run").json
    assert report["coefficients"]["1"]["x"] == pytest.approx(expected)
    assert (
        command("predict", "run", "d.parquet", "--keep", "wait").table[0]["wait"]
        == "1 days 12:00:00"
    )


@pytest.mark.filterwarnings("ignore:Sparse")
def test_blocked_sparse_tensors(frame):
    X = torch.tensor(frame[["x"]].to_numpy()).to_sparse_bsr((2, 1))
    assert tl.fit(X, frame["y"]).coef.item() == pytest.approx(slope(frame))


@pytest.mark.parametrize("unit", ["M", "Q"])
def test_periods_and_durations_are_levels_in_pandas_spelling(frame, unit, command):
    frame["when"] = pd.period_range("2020-01", periods=3, freq=unit).repeat(200)
    frame["wait"] = pd.to_timedelta([-1, 36] * 300, "h")
    frame.to_parquet("d.parquet")
    report = command("train", "d.parquet", "--target", "y", "--categorical", "wait", "--json").json
    for name, found in report["categorical"].items():
        assert found["levels"] == sorted(map(str, frame[name].unique()))
