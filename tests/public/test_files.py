"""Headers, sheets, archives and folders, as people really save them."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from test_frames import slope


def train(command, path, *options):
    return command("train", path, "--json", "--folds", 0, *options)


def assert_clean_fit(run, frame, term="x"):
    (found,) = run.json["coefficients"].values()
    assert run.json["n_used"] == len(frame) and found[term] == pytest.approx(slope(frame))


def write_workbook(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
            sheet.hide() if name in hidden else sheet.activate()


def rows_of(frame):
    return [list(frame), *frame.to_numpy(object).tolist()]


def test_a_class_may_have_the_targets_name(frame, command):
    frame.assign(spam=np.where(frame["y"], "spam", "ham"))[["x", "spam"]].to_csv("d.csv")
    assert_clean_fit(train(command, "d.csv", "--target", "spam", "--out", "run"), frame)
    assert len(command("predict", "run", "d.csv").table) == 600


SAVED = {
    "plain": {},
    "semicolons and decimal commas": {"sep": ";", "decimal": ","},
    "tabs in UTF-16": {"sep": "\t", "encoding": "utf-16"},
    "bars": {"sep": "|"},
    "spaces": {"sep": " "},
    "byte-order mark": {"encoding": "utf-8-sig"},
    "quoted": {"quoting": 1},
    "title": {"above": ["Exported on 2024-01-31", "", "y"]},
    "padded title": {"above": ['"Sales, by region",,', ",,"]},
    "blank rows": {"above": [""] * 150, "between": "\n\n"},
    "workbook": {"above": []},
    "workbook with a title": {"above": ["Sales", "", "y"]},
}


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("form", SAVED)
def test_the_same_fit_with_and_without_a_header(frame, command, form, has_header):
    table = frame.assign(town=["Oslo", "Rome", "Graz"] * 200)[["x", "town", "y"]]
    table.to_csv("clean.csv", index=False)
    expected = train(command, "clean.csv", "--target", "y").json["log_likelihood"]
    options = dict(SAVED[form])
    above, encoding = options.pop("above", []), options.pop("encoding", "utf-8")
    if form.startswith("workbook"):
        rows = [[title] for title in above] + rows_of(table)[not has_header :]
        write_workbook("d", {"Sheet1": rows})
    else:
        between = options.pop("between", "\n")
        text = table.to_csv(index=False, header=has_header, lineterminator=between, **options)
        Path("d").write_text("\n".join([*above, text]), encoding)
    report = train(command, "d", *["--target", "y"] * has_header, "--out", "run").json
    assert report["features"] == (["x", "town"] if has_header else ["c1", "c2"])
    assert (report["n_used"], report["log_likelihood"]) == (600, pytest.approx(expected))
    assert len(command("predict", "run", "d").table) == 600


@pytest.mark.parametrize("target", [[], ["--target", "c2"], ["--target", 1], ["--target", 2]])
def test_a_file_without_a_header_loses_no_row(frame, command, target):
    frame.sort_values("y").to_csv("d.csv", index=False, header=False)
    run = train(command, "d.csv", *target)
    assert_clean_fit(run, frame, "c1")
    assert "starts with data" in run.err


def test_a_class_is_no_column_name(frame, command):
    frame.assign(y=np.where(frame["y"], "spam", "ham")).to_csv("d.csv", index=False, header=False)
    assert "It has: c1, c2" in train(command, "d.csv", "--target", "spam").err


def test_new_rows_without_a_header_may_lack_the_target(frame, command):
    table = frame.assign(z=np.sin(frame.index), name=[f"n{at}" for at in frame.index])
    table[["y", "x", "z", "name"]].to_csv("old.csv", index=False, header=False)
    table[["x", "z", "name"]][:1].to_csv("new.csv", index=False, header=False)
    table[["x", "z"]].to_csv("short.csv", index=False, header=False)
    train(command, "old.csv", "--target", "c1", "--out", "run")
    assert (
        command("predict", "run", "new.csv").table == command("predict", "run", "old.csv").table[:1]
    )
    assert "no header and 2 columns" in command("predict", "run", "short.csv").err


def test_names_that_are_numbers(frame, command):
    frame.set_axis([2019, 2020], axis=1).to_csv("years.csv", index=False)
    frame.set_axis([0, 1], axis=1).to_csv("counted.csv", index=False)
    assert_clean_fit(train(command, "years.csv", "--target", 2020), frame, "2019")
    assert_clean_fit(train(command, "counted.csv", "--target", 1), frame, "0")
    frame.set_axis([7, 1], axis=1).to_csv("doubtful.csv", index=False)
    assert_clean_fit(train(command, "doubtful.csv", "--target", 1, "--header"), frame, "7")
    assert train(command, "counted.csv", "--no-header").json["n_used"] == 601


def test_a_header_one_cell_short_has_row_names(frame, command):
    rows = (f'"{3 * at + 1}" {x!r} {y}\n' for at, x, y in frame.itertuples())
    Path("d.txt").write_text('"x" "y"\n' + "".join(rows))
    run = train(command, "d.txt", "--target", "y")
    assert_clean_fit(run, frame)
    assert run.json["features"] == ["x"]


@pytest.mark.parametrize("sign", "£¥€")
def test_prices_in_windows_1252(frame, command, sign):
    frame["x"] = (100 + 10 * frame["x"]).round(2)
    frame.assign(x=frame["x"].map(f"{sign}{{:.2f}}".format)).to_csv("d.csv", encoding="cp1252")
    assert_clean_fit(train(command, "d.csv", "--target", "y"), frame)


def test_a_hidden_sheet_is_read_only_by_name(frame, command):
    sheets = {"Old": rows_of(frame[:100]), "New": rows_of(frame)}
    write_workbook("d.xlsx", sheets, hidden=["Old"])
    assert_clean_fit(train(command, "d.xlsx", "--target", "y"), frame)
    assert_clean_fit(train(command, "d.xlsx", "--target", "y", "--sheet", "Old"), frame[:100])


def test_a_workbooks_cells_are_kept_as_they_are(frame, command):
    table = frame.assign(id=frame.index + 1001, pets=["None", 1, 2] * 200)
    write_workbook("d.xlsx", {"Sheet1": rows_of(table)})
    run = train(command, "d.xlsx", "--target", "y", "--categorical", "pets", "--out", "run")
    assert (run.json["n_used"], run.json["terms"][2:]) == (600, ["pets[2]", "pets[None]"])
    assert command("predict", "run", "d.xlsx", "--keep", "id").table[0]["id"] == "1001"


@pytest.mark.parametrize("error", ["#NAME?", "#SPILL!"])
def test_a_failed_formula_is_a_missing_value(frame, command, error):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved) as book:
        notes, sheet = book.add_worksheet(), book.add_worksheet()
        for at, row in enumerate(rows_of(frame)):
            sheet.write_row(at, 0, row)
        for where in notes, sheet:
            where.write_formula(1, 0, "=nothing()", None, "#NAME?")
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile("d.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"#NAME?", error.encode()))
    frame.astype(object).mask(frame == frame["x"][0], error).to_csv("d.csv")
    for path in "d.xlsx", "d.csv":
        assert_clean_fit(train(command, path, "--target", "y"), frame[1:])


def test_a_zipped_file_and_svmlight_with_capital_exponents(frame, command):
    frame.to_csv("d.csv.zip")
    assert_clean_fit(train(command, "d.csv.zip", "--target", "y"), frame)
    Path("d.svm").write_text("".join(f"{y} 1:{x:.15E}\n" for _, x, y in frame.itertuples()))
    assert_clean_fit(train(command, "d.svm"), frame, "x1")
    with zipfile.ZipFile("d.csv.zip", "a") as archive:
        archive.writestr("other.csv", "a,b")
    assert "several files" in train(command, "d.csv.zip", "--target", "y").err


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_a_partition_is_a_column(frame, command, stream):
    table = frame.assign(region=["North/East", "West", "007"] * 200)
    table.to_parquet("year=2024/d", partition_cols=["region"])
    table.to_csv("d.csv")
    found, expected = (
        train(command, p, "--target", "y", *stream).json for p in ("year=2024/d", "d.csv")
    )
    assert found["coefficients"]["1"] == pytest.approx(expected["coefficients"]["1"])


def test_linked_folders_are_read_once(frame, command):
    for folder in "d/a", "elsewhere":
        Path(folder).mkdir(parents=True)
    frame[:200].to_csv("d/a/rows.csv", index=False)
    frame[200:].to_csv("elsewhere/rows.csv", index=False)
    for link, target in {
        "b": "../elsewhere",
        "c": "../elsewhere",
        "latest": "a",
        "up": ".",
    }.items():
        Path("d", link).symlink_to(target)
    assert_clean_fit(train(command, "d", "--target", "y"), frame)


def test_long_runs_of_blank_lines_keep_the_line_numbers(frame, command, small_pieces):
    rows = frame.to_csv(index=False).splitlines(keepends=True)
    Path("d.csv").write_text("".join([*rows[:300], "\n" * 50_000, *rows[300:], "\n" * 50_000]))
    assert_clean_fit(train(command, "d.csv", "--target", "y", "--stream"), frame)
    with open("d.csv", "a") as file:
        file.write("soon,1\n")
    assert "line 100602: 'soon'" in train(command, "d.csv", "--target", "y").err


def test_a_line_or_a_level_past_its_limit_is_refused(frame, command):
    Path("line.csv").write_text("x,y\n1,0\n" + "1" * 2**24 + ",1\n")
    assert "line 3: the limit is 16,777,216" in train(command, "line.csv", "--target", "y").err
    frame.assign(note=["a" * 20_000, *["b"] * 599]).to_csv("cell.csv")
    assert "the limit for a level is 10,000" in train(command, "cell.csv", "--target", "y").err
    assert_clean_fit(train(command, "cell.csv", "--target", "y", "--drop", "note"), frame)


def test_a_wide_table_is_read_as_a_narrow_one_is(command):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.standard_normal((40, 3000)).round(4)).add_prefix("x")
    wide.assign(x7="$" + wide["x7"].abs().astype(str), y=[0, 1] * 20).to_csv("d.csv", index=False)
    wide.assign(x7=wide["x7"].abs(), y=[0, 1] * 20).to_parquet("d.parquet")
    train(command, "d.csv", "--target", "y", "--alpha", 1, "--out", "run")
    assert command("predict", "run", "d.csv").table == command("predict", "run", "d.parquet").table


def test_a_header_of_text_over_text_whose_name_recurs(command):
    Path("d.csv").write_text("word,spam\n" + "red,ham\nred,spam\nblue,ham\nblue,spam\n" * 5)
    assert train(command, "d.csv", "--target", "spam").json["n_used"] == 20


def test_a_row_one_cell_long_is_not_given_a_name(frame, command):
    frame.to_csv("d.csv", index=False)
    train(command, "d.csv", "--target", "y", "--out", "run")
    Path("new.csv").write_text("x,y\n1,800,0\n")
    assert "3 cells, where the header has 2" in command("predict", "run", "new.csv").err


def test_empty_cells_shift_nothing_in_a_file_without_a_header(frame, command):
    table = frame.assign(a=np.sin(frame.index), town=["p", "q"] * 300)[["y", "x", "town", "a"]]
    table.to_csv("d.csv", index=False, header=False)
    train(command, "d.csv", "--target", "c1", "--out", "run")
    Path("new.csv").write_text(",,q,\n1,2.5,p,\n0,1.5,q,\n")
    write_workbook("new.xlsx", {"Sheet1": [[1, None, "p", 2.5], [0, None, "q", 1.5]]})
    notes = [row["note"] for row in command("predict", "run", "new.csv").table]
    assert notes == ["c2 is missing; c4 is missing", "c4 is missing", "c4 is missing"]
    assert {row["note"] for row in command("predict", "run", "new.xlsx").table} == {"c2 is missing"}
