"""Stata, SPSS and SAS files, and their value labels."""

import datetime
import gzip
import io
import sys
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import torch_logreg as tl
from torch_logreg.tables.whole import read

pyreadstat = pytest.importorskip("pyreadstat")

LABELS = {
    "voted": {0: "No", 1: "Yes"},
    "school": {1: "Primary", 2: "Secondary", 3: "College"},
    "age": {99: "Refused"},
    "trust": {1: "None at all", 10: "Complete"},
}
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "por": pyreadstat.write_por,
    "xpt": pyreadstat.write_xport,
}


def survey(n=200):
    random = np.random.default_rng(0)
    ranges = {"voted": (0, 2), "school": (1, 4), "age": (18, 80), "trust": (1, 11)}
    columns = {name: random.integers(*ends, n) for name, ends in ranges.items()}
    columns["age"][:3] = 99
    return pl.DataFrame(columns)


def write(path, frame, labels=None, **more):
    more |= {"variable_value_labels": labels} if labels else {}
    WRITERS[path.suffix[1:]](frame, str(path), **more)
    return path


def read_with_notices(path, **more):
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        return read(path, **more), " ".join(str(warning.message) for warning in told)


@pytest.mark.parametrize("kind", ["dta", "sav", "zsav"])
def test_a_survey_trains_and_predicts_as_its_labelled_frame_does(command, tmp_path, kind):
    raw = survey()
    path = write(tmp_path / f"survey.{kind}", raw, LABELS)
    named = [
        pl.col(n).replace_strict(LABELS[n], return_dtype=pl.Enum([*LABELS[n].values()]))
        for n in ("voted", "school")
    ]
    frame = raw.with_columns(*named, pl.col("age").replace(99, None))
    expected = tl.fit(frame, "voted").predict_proba(frame[3:])[:, 1]

    trained = command("train", path, "--target", "voted", "--out", "run")
    assert "school[College]" in trained.out and "school[Primary]" not in trained.out
    assert "age = 99 (Refused)" in " ".join(trained.err.split())
    predicted = pl.read_csv(io.StringIO(command("predict", "run", path).out))
    np.testing.assert_allclose(predicted["p_Yes"][3:], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("codes", "labels", "cells", "notice"),
    [
        ([2, 1, 7], {1: "M", 2: "F"}, ["F", "M", "7"], "without a label are levels of their own"),
        ([1, 2, 3], {1: "A", 2: "B", 3: "B"}, ["A", "B", "B"], "share a label are one level: x[B]"),
        ([1, 5, 5], {1: "Yes", 5: "No"}, ["Yes", "No", "No"], "No is modelled"),
        ([1, 2, 9], {1: "A", 2: "B", 9: "Refused"}, ["A", "B", "Refused"], "Kept as levels"),
        ([1, 2, 3, 4, 5], {1: "Low", 3: "Mid", 5: "High"}, [1, 2, 3, 4, 5], "Read as numbers"),
        ([1, 2, 3], {1: "Low", 2: "2", 3: "High"}, [1, 2, 3], "Read as numbers"),
        ([30, 99, 41], {99: "99 or older"}, [30, 99, 41], "Read as numbers"),
        ([-2, -1, 0, 1, 2], {-2: "Bad", 2: "Good"}, [-2, -1, 0, 1, 2], "Read as numbers"),
        ([0, -1, 2], {-1: "keine Angabe", -2: "entfällt"}, [0, None, 2], "x = -1 (keine Angabe)"),
        ([3, 8, 4], {8: "Don't know"}, [3, None, 4], "Read as missing"),
        (["m", "", "f"], {"m": "Man", "f": "Woman"}, ["Man", None, "Woman"], ""),
    ],
)
def test_what_labels_stand_for(tmp_path, codes, labels, cells, notice):
    frame, told = read_with_notices(
        write(tmp_path / "a.sav", pl.DataFrame({"x": codes}), {"x": labels})
    )
    assert frame["x"].to_list() == cells
    assert notice in told if notice else not told


def test_a_refusal_is_not_the_reference(tmp_path):
    labels = {"x": {-9: "Refused", 1: "Low", 2: "High"}}
    path = write(tmp_path / "a.dta", pl.DataFrame({"x": [2, -9, 1]}), labels)
    assert read_with_notices(path)[0]["x"].dtype == pl.Enum(["Low", "High", "Refused"])


def test_declared_and_extended_missing_values(tmp_path):
    import pandas as pd

    labels = {"x": {0: "No", 1: "Yes", 9: "Away"}}
    spss = write(
        tmp_path / "a.sav", pl.DataFrame({"x": [0, 9, 1]}), labels, missing_ranges={"x": [9]}
    )
    labels, tagged = {"x": {0: "No", 1: "Yes", "a": "Away"}}, pd.DataFrame({"x": [0, "a", 1]})
    stata = write(tmp_path / "a.dta", tagged, labels, missing_user_values={"x": ["a"]})
    assert read(spss)["x"].to_list() == read(stata)["x"].to_list() == ["No", None, "Yes"]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("rows", [6, 7])
def test_pieces_add_up_to_the_whole(tmp_path, monkeypatch, kind, rows):
    days = [None] * 3 + [datetime.date(2020, 1, day) for day in range(1, 5)]
    frame = pl.DataFrame(
        {"X": [1.0, 5, 1, 2, 3, 4, 2.5], "DAY": days, "TEXT": ["a", None, *"bcdef"]}
    )
    labels = None if kind in ("por", "xpt") else {"X": {1: "Low", 5: "High"}}
    path = write(tmp_path / f"a.{kind}", frame[:rows], labels)
    monkeypatch.setattr("torch_logreg.tables.statistical.PIECE_CELLS", 9)
    assert read_with_notices(path)[0].rows() == frame[:rows].rows()


def test_a_time_may_be_longer_than_a_day(tmp_path):
    frame = pl.DataFrame({"x": [90_000.0, None]})
    path = write(tmp_path / "a.sav", frame, variable_format={"x": "TIME8"})
    assert read(path)["x"].to_list() == [datetime.timedelta(hours=25), None]


def test_zipped_and_piped_files_are_told_by_their_bytes(tmp_path, monkeypatch):
    path = write(tmp_path / "a.dta", survey(), LABELS)
    (tmp_path / "b").write_bytes(gzip.compress(path.read_bytes()))
    with zipfile.ZipFile(tmp_path / "c", "w") as archive:
        archive.write(path, "inside")
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(path.read_bytes())))
    for other in tmp_path / "b", tmp_path / "c", "-":
        assert read_with_notices(other)[0].equals(read_with_notices(path)[0])


def test_the_files_of_a_folder_agree(tmp_path):
    labels = {"scale": {1: "Low", 5: "High"}, "sex": {1: "M", 2: "F"}}
    write(tmp_path / "a.dta", pl.DataFrame({"scale": [1, 5], "sex": [1, 2]}), labels)
    write(tmp_path / "b.sav", pl.DataFrame({"scale": [2, 3], "sex": [7, 7]}), labels)
    assert read_with_notices(tmp_path)[0].rows() == [(1, "M"), (5, "F"), (2, "7"), (3, "7")]


def test_a_few_new_rows_are_read_as_in_training(tmp_path):
    model = tl.fit(read_with_notices(write(tmp_path / "a.dta", survey(), LABELS))[0], "voted")
    new = pl.DataFrame({"school": [1, 6, 7, 8, 9], "age": [30] * 5, "trust": [10] * 5})
    frame, _ = read_with_notices(write(tmp_path / "b.dta", new, LABELS), model=model)
    assert frame.row(0) == ("Primary", 30, 10)


def test_a_catalog_beside_a_sas_file_gives_its_labels(tmp_path, monkeypatch):
    path = write(tmp_path / "a.xpt", pl.DataFrame({"x": [1, 0]}), variable_format={"x": "YESNO3."})
    (tmp_path / "formats.sas7bcat").write_bytes(b"damaged")
    with pytest.raises(tl.InputError, match="formats.sas7bcat cannot be read as SAS data"):
        read(path)
    # pyreadstat cannot write a catalog.
    catalog = SimpleNamespace(value_labels={"YESNO.": {0.0: "No", 1.0: "Yes"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    frame, told = read_with_notices(tmp_path)
    assert frame["x"].to_list() == ["Yes", "No"]
    assert told == "Read value labels from formats.sas7bcat."


def test_an_old_stata_file_in_another_encoding(tmp_path):
    path = write(
        tmp_path / "a.dta", pl.DataFrame({"x": [0, 1]}), {"x": {0: "NNN", 1: "YY"}}, version=12
    )
    recoded = path.read_bytes().replace(b"NNN", "Нет".encode("cp1251"))
    path.write_bytes(recoded.replace(b"YY\0", "Да\0".encode("cp1251")))
    assert "give --encoding" in read_with_notices(path)[1]
    assert read(path, encoding="windows-1251")["x"].to_list() == ["Нет", "Да"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_gets_one_message(tmp_path, kind):
    path = write(tmp_path / f"a.{kind}", survey())
    path.write_bytes(path.read_bytes()[:-501])
    with pytest.raises(tl.InputError, match=f"a.{kind} cannot be read as S"):
        read(path)


def test_without_pyreadstat_the_message_says_what_to_install(tmp_path, monkeypatch):
    path = write(tmp_path / "a.sav", survey())
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(tl.InputError, match="a.sav is from SPSS.*pip install pyreadstat"):
        read(path)
