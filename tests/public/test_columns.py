"""What is decided about a table's columns at the defaults, and how new rows are scored."""

import numpy as np
import pandas as pd
import pytest
import torch
from test_frames import halves

import torch_logreg as tl


@pytest.fixture
def passengers(frame):
    """Synthetic, with the awkward columns of a passenger list."""
    at = np.arange(600)
    return frame.assign(
        name=[f"Passenger {i}" for i in at],
        ticket=[f"PC {i * 4 // 5}" if i % 4 == 0 else str(2000 + i * 4 // 5) for i in at],
        cabin=[f"C{i // 5}" if i % 4 == 0 else None for i in at],
        siblings=np.array(["0", "1", "2", "3+"])[at % 7 % 4],
    )


def test_mostly_distinct_text_is_left_out_and_every_row_is_scored(
    passengers, command, small_pieces
):
    passengers[:400].to_csv("old.csv", index=False)
    passengers[400:].to_csv("new.csv", index=False)
    for stream in [], ["--stream"]:
        out = f"run{len(stream)}"
        report = command("train", "old.csv", "--target", "y", "--json", "--out", out, *stream).json
        assert report["terms"][1:] == ["x", "siblings[1]", "siblings[2]", "siblings[3+]"]
        assert report["n_used"] == 400
        assert "mostly distinct: name, ticket, cabin" in " ".join(report["notices"])
        assert all(
            row["p_1"] and not row["note"] for row in command("predict", out, "new.csv").table
        )


def test_stray_text_among_numbers_is_still_an_error(frame):
    few, many = (frame["x"] > 0).astype(int).astype(str), frame["x"].astype(str)
    notes = pd.Series(["ask", "tbc", "50k", "refused", "unknown", "later", "no"] * 100)[:600]
    for x in few.mask(frame.index == 9, "3+"), many.mask(frame.index % 10 == 9, notes):
        with pytest.raises(tl.InputError, match="row 9: .* is not a number"):
            tl.fit(frame.assign(x=x), "y")


def test_rows_with_gaps_are_left_out_unless_that_loses_over_half(frame):
    def with_gaps(count):
        return frame.assign(z=np.where(frame.index < count, np.nan, np.sin(frame.index)))

    assert tl.fit(with_gaps(300), "y").n_used == 300
    assert tl.fit(with_gaps(450), "y", missing="drop").n_used == 150
    gapped = with_gaps(450)
    z = gapped["z"]
    expected = tl.fit(np.column_stack([frame["x"], z.fillna(z.mean()), z.isna()]), frame["y"])
    for result in tl.fit(gapped, "y"), tl.fit(halves(gapped[["x", "z"]], frame["y"])):
        assert result.terms == ["x", "z", "z[(missing)]"] and "imputed" in result.notices[0]
        torch.testing.assert_close(result.coef, expected.coef)
        for rows in gapped, gapped[["x", "z"]].to_numpy():
            assert result.logits(rows)[0].item() == pytest.approx(
                expected.logits([[frame["x"][0], z.mean(), 1]]).item()
            )


def test_gaps_that_would_leave_one_class_are_imputed(frame):
    frame.loc[frame["x"] < 0.5, "y"] = 0
    result = tl.fit(frame.assign(since=frame["x"].where(frame["y"] == 0)), "y")
    assert result.n_used == 600 and "since[(missing)]" in result.terms


@pytest.mark.parametrize("levels", [4, 120])
@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"class_weight": "balanced"}])
def test_a_gap_or_an_unseen_level_counts_at_the_training_average(frame, levels, options, tmp_path):
    frame = pd.concat([frame] * 5, ignore_index=True)
    frame["job"] = [f"job {int(at**0.7) % levels}" for at in frame.index]
    tl.fit(frame, "y", alpha=0.01, **options).save(tmp_path)
    model = tl.load(tmp_path)
    new = pd.DataFrame({"x": [1.0, 1.0, None, 1.0], "job": ["pilot", None, "job 1", "job 1"]})
    over_jobs = model.logits(frame.assign(x=1.0)).mean().item()
    known = model.logits(new[2:].fillna({"x": frame["x"].mean()}))[:, 0].tolist()
    with pytest.warns(UserWarning, match="3 of 4 rows .* unseen level 'pilot'") as caught:
        assert model.logits(new)[:, 0].tolist() == pytest.approx([over_jobs, over_jobs, *known])
        table = model.predict_table(new, explain=True)
        metrics = model.evaluate(new, [0, 1, 0, 1])
    assert caught[0].filename == __file__
    assert table["note"].null_count() == 1 and (metrics["n_rows"], metrics["n_averaged"]) == (4, 3)
    shares = table["share_(baseline)"] + table["share_x"] + table["share_job"]
    assert shares.to_list() == pytest.approx([over_jobs, over_jobs, *known])

    assert model.predict(new, strict=True).tolist()[:3] == [None] * 3
    assert model.evaluate(new, [0, 1, 0, 1], strict=True)["n_skipped"] == 3
    valid = tl.fit(frame, "y", alpha=0.01, valid=new.assign(y=[0, 1, 0, 1]), **options).metrics
    assert valid["log_loss"] == pytest.approx(metrics["log_loss"])


def test_the_terminal_counts_the_rows_that_were_averaged(frame, command):
    frame.assign(job=["a", "b"] * 300).to_csv("old.csv", index=False)
    frame.assign(job=["a", "b", "c"] * 200).to_csv("new.csv", index=False)
    command("train", "old.csv", "--target", "y", "--out", "run")
    run = command("predict", "run", "new.csv")
    shift, count = run.err.splitlines()
    assert all(row["p_1"] for row in run.table) and count.startswith("200 of 600 rows have")
    assert shift.startswith("Column 'job' has shifted")
    assert "(600 rows)" in command("evaluate", "run", "new.csv").out
    assert "(400 rows)" in command("evaluate", "run", "new.csv", "--strict").out


def test_a_model_of_arrays_averages_a_frames_gaps(frame):
    result = tl.fit(frame[["x"]].to_numpy(), frame["y"], feature_names=["x"])
    with pytest.warns(UserWarning, match="x is missing"):
        found = result.logits(pd.DataFrame({"x": [np.nan]}))
    torch.testing.assert_close(found, result.logits([[frame["x"].mean()]]))


def test_letter_case(frame):
    genes = tl.fit(frame.assign(g=["AA", "Aa", "aa"] * 200), "y")
    assert genes.terms == ["x", "g[Aa]", "g[aa]"]
    assert len({*genes.logits(pd.DataFrame({"x": 0, "g": ["AA", "Aa", "aa"]}))[:, 0].tolist()}) == 3

    towns = frame.assign(t=["Oslo", "Oslo", "OSLO", "Rome"] * 150)
    merged = tl.fit(towns, "y")
    assert merged.terms == ["x", "t[Rome]"] and "merged: t[Oslo]" in merged.notices[0]
    exact = tl.fit(towns, "y", case_sensitive=True)
    for apart in exact, tl.fit(towns.astype({"t": "category"}), "y"):
        assert apart.terms == ["x", "t[Oslo]", "t[Rome]"]
    shouted = pd.DataFrame({"x": [0], "t": ["ROME"]})
    assert merged.predict(shouted, strict=True)[0] is not None
    assert exact.predict(shouted, strict=True)[0] is None


def test_a_reference_that_separates_gives_way(frame):
    frame["town"] = ["a", "a", *["b", "c", "c"] * 199, "b"]
    frame.loc[:1, "y"] = 0
    for result in tl.fit(frame, "y"), tl.fit(halves(frame[["x", "town"]], frame["y"])):
        report = result.to_dict()
        assert report["separated_terms"] == ["town[a]"] and "c in place of a" in result.notices[0]
        assert report["std_errors"]["1"]["town[b]"] > 0
    for kept in {"reference": {"town": "a"}}, {"alpha": 0.1}:
        assert tl.fit(frame, "y", **kept).terms == ["x", "town[b]", "town[c]"]


def test_a_reference_for_the_target_is_the_baseline_class(frame):
    flipped = tl.fit(frame, "y", reference={"y": 1})
    assert flipped.classes == [1, 0]
    torch.testing.assert_close(flipped.coef, -tl.fit(frame, "y").coef)
    frame["y"] = np.array(["a", "b", "c"])[frame["y"] + frame.index % 2]
    result = tl.fit(frame, "y", reference={"y": "c"}, valid=frame)
    assert result.to_dict()["baseline_class"] == "c" and not result.coef[0].any()
    assert result.metrics["log_loss"] == pytest.approx(tl.fit(frame, "y").objective)


@pytest.mark.parametrize("order", [["store", "size", "x"], ["size", "x", "store"]])
def test_a_property_of_a_many_levelled_category_is_redundant(order):
    rng = np.random.default_rng(0)
    store = np.arange(3 * 4200) % 4200
    x = rng.standard_normal(len(store))
    columns = {"store": store, "size": rng.standard_normal(4200)[store], "x": x}
    table = pd.DataFrame(columns)[order].assign(y=x + rng.standard_normal(len(x)))
    result = tl.fit(table, "y", "gaussian", categorical=["store"])
    expected = "size" if order[0] == "store" else "store[4199]"
    assert [result.terms[j] for j in result.redundant] == [expected]


def test_many_whole_numbers_need_a_family(frame, command):
    counts = np.random.default_rng(0).poisson(np.exp(2 + 0.8 * frame["x"]))
    frame.assign(y=counts, word=["a", "b"] * 300).to_csv("d.csv", index=False)
    assert "--family" in command("train", "d.csv", "--target", "y").err
    for X in frame[["x"]].to_numpy(), halves(frame[["x"]].to_numpy(), counts):
        with pytest.raises(tl.InputError, match="--family"):
            tl.fit(X, None if isinstance(X, tl.Batches) else counts)
    with pytest.raises(tl.InputError, match="5,001 classes; the limit is 5,000"):
        tl.fit(np.ones((15_003, 1)), np.arange(15_003) % 5001)
    assert len(tl.fit(frame[["x"]], np.arange(600) % 60, alpha=1).classes) == 60
    assert "Choose from auto" in command("train", "d.csv", "--target", "word", "--family", "x").err


def test_a_ticked_box_in_two_cases_is_one_class(frame):
    with pytest.raises(tl.InputError, match="one class only"):
        tl.fit(frame.assign(y=["Yes", None, "yes", None] * 150), "y")


def test_a_saved_index_is_left_out_even_if_it_repeats(frame, command):
    pd.concat([frame, frame]).to_parquet("d.parquet")
    pd.concat([frame, frame]).to_csv("d.csv")
    for path in "d.parquet", "d.csv":
        assert command("train", path, "--target", "y", "--json").json["features"] == ["x"]


def test_na_in_a_later_file_is_missing_where_it_was_no_level(frame):
    result = tl.fit(frame.assign(town=["a", "b", None] * 200), "y", missing="impute")
    found = result.logits(pd.DataFrame({"x": 0, "town": ["NA", None]}), strict=True)
    assert found[0] == found[1]
    assert "NA is a level in: town" in tl.fit(frame.assign(town=["a", "NA"] * 300), "y").notices[0]
