"""Exported models, run in SQLite, DuckDB and onnxruntime against `predict`, on synthetic rows."""

import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

import torch_logreg as tl
from torch_logreg.families.poisson import Poisson

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_sqlite(sql, frame, table="data"):
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, frame.columns))})")
    rows = frame.with_columns(pl.selectors.temporal().cast(pl.String)).rows()
    database.executemany(
        f"INSERT INTO {quoted(table)} VALUES ({','.join('?' * frame.width)})", rows
    )
    found = database.execute(sql)
    return [column[0] for column in found.description], found.fetchall()


def in_duckdb(sql, frame, table="data"):
    database = duckdb.connect(config={"threads": 1})
    database.register("given", frame.to_arrow())
    database.execute(f"CREATE TABLE {quoted(table)} AS SELECT * FROM given")
    found = database.execute(sql)
    return [column[0] for column in found.description], found.fetchall()


def in_onnxruntime(graph, frame):
    onnx.checker.check_model(onnx.load_from_string(graph), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)

    def fed(given):
        cells = frame[given.name.removesuffix("_input")]
        if given.type == "tensor(string)":
            return np.array(cells.cast(pl.String).fill_null("").to_list(), object)
        return (
            cells.dt.epoch("us") / 86_400e6 if cells.dtype.is_temporal() else cells.cast(float)
        ).to_numpy()

    return session.run(None, {given.name: fed(given) for given in session.get_inputs()})


def agrees(model, frame, table="data", with_onnx=True):
    expected = model.predict_table(frame).drop("note")
    has_classes = model.classes is not None
    numbers, labels = expected[:, int(has_classes) :].to_numpy(), expected["prediction"].to_list()
    assert np.isfinite(numbers).any()
    for engine in in_sqlite, in_duckdb:
        names, rows = engine(model.export(table=table), frame, table)
        assert names == expected.columns
        found = np.array([row[int(has_classes) :] for row in rows], float)
        np.testing.assert_allclose(found, numbers, rtol=1e-9, atol=1e-300, err_msg=engine.__name__)
        assert not has_classes or [row[0] for row in rows] == labels
    if with_onnx:
        found, *named = in_onnxruntime(model.export(to="onnx"), frame)
        np.testing.assert_allclose(
            found, numbers if has_classes else numbers[:, 0], rtol=1e-9, atol=1e-300
        )
        assert not has_classes or named[0].tolist() == ["" if x is None else str(x) for x in labels]
    return expected


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 400
    x, group = rng.standard_normal(n), rng.choice(["North", "south east", "Évora", "NA"], n)
    z = x + (group == "North") + rng.logistic(size=n)
    return pl.DataFrame(
        {
            "x": x,
            "k": rng.integers(1, 30, n),
            "gappy": pl.Series(
                np.where(rng.random(n) < 0.2, np.nan, rng.random(n)), nan_to_null=True
            ),
            "g": group,
            "h": [[None, "1", "2", "3+"][at] for at in rng.integers(0, 4, n)],
            "years": rng.uniform(0.5, 3, n),
            "two": np.where(z > 0, "yes", "no"),
            "four": np.digitize(z, [-1, 0, 1]),
            "count": rng.poisson(np.exp(z / 3)),
            "amount": np.exp(z / 3),
            "share": 1 / (1 + np.exp(-z)),
            "a": (z > 1).astype(int),
            "b": (z < 0.5 * rng.standard_normal(n)).astype(int),
        }
    )


@pytest.fixture(scope="module")
def new(rows):
    return rows.head(12).with_columns(
        x=pl.Series([None, np.nan, 0, -1, 12, -12, 2000, -2000, 0.5, 1, 2, 3], dtype=float),
        k=pl.Series([3, None, 0, -2, 45, 7, 1, 2, 3, 4, 5, 6]),
        g=pl.Series(
            [
                None,
                "",
                " north ",
                "SOUTH \t  EAST",
                "ÉVORA",
                "évora",
                "new",
                "na",
                "NA",
                "null",
                "#N/A",
                "North\n",
            ]
        ),
        h=pl.Series([None, "", "1.0", "2", "3+", "N/A", "4", "?", "true", "1", "2.00", " "]),
        years=pl.Series([1, 2, 1, 1, 1, 1, 1, 1, 0, -1, None, 2.5], dtype=float),
    )


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("two", {"threshold": 0.7}),
        ("two", {"link": "probit"}),
        ("a", {"link": "cloglog", "degree": 2}),
        ("four", {}),
        ("four", {"family": "ovr", "case_sensitive": True}),
        ("four", {"family": "ordinal"}),
        ("four", {"family": "ordinal", "link": "probit"}),
        (["a", "b"], {"family": "multilabel"}),
        ("count", {"family": "poisson", "exposure": "years"}),
        ("count", {"family": "negative-binomial"}),
        ("amount", {"family": "gamma"}),
        ("amount", {"family": "gaussian"}),
        ("two", {"alpha": 10.0, "l1_ratio": 1.0}),
    ],
    ids=str,
)
def test_families(rows, new, target, options):
    features = ["x", "k", "gappy", "g", "h"]
    agrees(tl.fit(rows, target, features=features, missing="impute", **options), new)


@pytest.mark.parametrize(
    "formula",
    [
        "two ~ g * h + g:x + C(k)",
        "four ~ ns(x, df=3) * g + bs(k, df=5) + poly(gappy, 3):poly(years, 2)",
        "two ~ 0 + g + log(k) + sqrt(years) + I(k / (k + 2)) + I(x != 0) + I(years**-0.5)",
        "two ~ I(log(k) > 1) + I(x**0.5 > 1) + exp(-1 / k**2) + C(four) + four:x",
        "amount ~ x + offset(log(years))",
        "two ~ I(" + " + ".join(f"x / {k}" for k in range(1, 120)) + ")",
    ],
    ids=lambda formula: formula[:40],
)
def test_formulas(rows, new, formula):
    family = "gamma" if formula.startswith("amount") else "auto"
    agrees(tl.fit(rows, formula, family=family, missing="impute", alpha=0.01), new)


def test_a_model_without_columns(rows):
    model = tl.fit(rows, "two ~ 1")
    agrees(model, rows.head(3), with_onnx=False)
    with pytest.raises(tl.InputError, match="no columns"):
        model.export(to="onnx")


def test_a_model_of_arrays(rows, new):
    model = tl.fit(rows["x", "years"].to_numpy(), rows["four"].to_numpy(), degree=3)
    agrees(model, new.select(x0="x", x1="years"))


def test_a_runtime_has_nothing_to_warn_of(rows, capfd):
    agrees(tl.fit(rows, "count ~ x", family="poisson"), rows.head(3))
    assert "onnxruntime" not in capfd.readouterr().err


def test_numbers_stored_as_text(rows):
    written = rows.select("two", "x", rate=pl.format("{}%", "k"), flag=pl.col("b") > 0)
    model = tl.fit(written, "two")
    text = pl.DataFrame(
        {
            "x": ["", " 1.5 ", "NA", "-2e-1"],
            "rate": ["5%", "", "12%", "7 %"],
            "flag": ["true", "False", "1", "0"],
        }
    )
    agrees(model, text, with_onnx=False)
    for engine in in_sqlite, in_duckdb:
        assert (
            engine(model.export(), text.with_columns(x=pl.lit("12 cats")))[1] == [(None,) * 3] * 4
        )


def test_dates(rows):
    dated = rows.select("two", day=(pl.col("k") * 797 - 3000).cast(pl.Date))
    model = tl.fit(dated, "two")
    agrees(model, dated.head(40))
    times = ["2024-02-29 13:45:10.5", "2000-01-31T23:59Z", "1999-03-01 01:02:03-05:30", "", None]
    agrees(model, pl.DataFrame({"day": times}), with_onnx=False)
    assert in_sqlite(model.export(), pl.DataFrame({"day": ["3/4/2020"]}))[1] == [(None,) * 3]


def test_names_and_levels_stay_text(rows):
    levels = ["it's", 'a "b"', "'); DROP TABLE data; --", "line\nbreak", "{0} \\", "%s ? $1 /*"]
    odd = rows.select(
        pl.col("two").replace({"yes": "o'k {1}", "no": 'n"o'}),
        pl.col("k").mod(6).replace_strict(range(6), levels).alias("g\"'; -- {0}"),
        v1="x", prediction="years", probabilities="b", source="g",
    )  # fmt: skip
    agrees(tl.fit(odd, "two"), odd.head(40), table="step1")
    agrees(tl.fit(odd, "two"), odd.head(5), table='my "table"; --')


def test_a_thousand_levels_and_pooled_ones():
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 1000, 4000)
    frame = pl.DataFrame({"g": [f"Shop {at}" for at in codes], "y": rng.integers(0, 2, 4000)})
    model = tl.fit(frame, "y", alpha=0.001, min_count=3)
    agrees(model, frame.head(500))
    assert len(model.export()) < 100 * 1000


def test_more_columns_than_sqlite_can_add_in_a_row():
    rng = np.random.default_rng(2)
    X = rng.standard_normal((30, 1100))
    model = tl.fit(X, np.arange(30) % 2, alpha=1.0)
    _, found = in_sqlite(model.export(), pl.DataFrame(X, [f"x{j}" for j in range(1100)]))
    np.testing.assert_allclose(np.array(found)[:, 1:], model.predict_proba(X), rtol=1e-9)


def test_what_cannot_be_exported_is_named(rows, tmp_path):
    class Squared(Poisson):
        def mean(self, z):
            return z * z

    sentences = rows.select("two", note=pl.format("seen in {} today", "g"))
    for model, cause in (
        (tl.fit(sentences, "two", text=["note"]), "text in 'note'"),
        (tl.fit(rows, "two ~ x", family="conditional", strata="k"), "conditional family"),
        (tl.fit(rows, "count ~ x", family=Squared()), "custom family Squared"),
        (tl.fit(rows.select("two", "x", X="k"), "two"), "differ only in case"),
    ):
        with pytest.raises(tl.InputError, match=cause):
            model.export(tmp_path / "model.sql")
    assert not list(tmp_path.iterdir())


def test_the_command(command, rows):
    rows["two", "x", "g"].write_csv("rows.csv")
    assert command("train", "rows.csv", "--target", "two", "--out", "run").code == 0
    model, saved = tl.load("run"), Path("run/model.safetensors").read_bytes()
    names, found = in_sqlite(command("export", "run", "--table", "t", "--keep", "k").out, rows, "t")
    assert names == ["k", "prediction", "p_no", "p_yes"]
    assert [row[:2] for row in found] == list(zip(rows["k"], model.predict(rows)))
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sqlite(model.export(), rows.drop("g"))

    assert command("export", "run", "--to", "onnx", "--out", "m.onnx").code == 0
    graph = Path("m.onnx").read_bytes()
    np.testing.assert_allclose(in_onnxruntime(graph, rows)[0], model.predict_proba(rows))
    assert in_onnxruntime(graph, rows.head(0))[0].shape == (0, 2)
    for arguments, cause in (
        (["--to", "onnx"], "--out"),
        (["--to", "pmml"], "Unknown format"),
        (["--out", "m.onnx", "--table", "t"], "for SQL"),
        (["--to", "sql", "--out", "run/model.safetensors"], "never overwritten"),
    ):
        failed = command("export", "run", *arguments)
        assert failed.code == 2 and cause in failed.err
    assert Path("run/model.safetensors").read_bytes() == saved


@pytest.mark.parametrize(
    "levels",
    [
        pl.Series(["İstanbul", "ΡΟΔΟΣ", "Ankara"]),
        pl.Series([1e-5, 1 / 3, 1e16]),
        pl.Series([0.1, 0.2, 0.7], dtype=pl.Float32),
        pl.Series(
            ["2020-01-01 00:00:00.0", "2020-01-01 10:00:00.0", "2020-01-02 10:00:00.25"]
        ).str.to_datetime(),
    ],
)
def test_levels_that_a_database_writes_in_its_own_way(levels):
    frame = pl.DataFrame({"g": levels.gather([0, 1, 2] * 2), "y": [1.0, 2, 7, 2, 3, 9]})
    agrees(tl.fit(frame, "y ~ C(g)", family="gaussian"), frame)


@pytest.mark.parametrize("form", ["{1}/{0}/2024", "{0:02}/{1:02}/2023 14:30"])
def test_money_and_dates_are_read_as_the_training_file_wrote_them(form):
    rng = np.random.default_rng(0)
    days = [form.format(*pair) for pair in rng.integers(1, [29, 13], (80, 2))]
    amounts = [f"${x:,.2f}" for x in rng.uniform(1, 5000, 80)]
    frame = pl.DataFrame({"day": days, "paid": amounts, "y": rng.integers(0, 2, 80)})
    agrees(tl.fit(frame, "y"), frame, with_onnx=False)


def test_a_threshold_is_exported_and_a_data_file_is_not_replaced(command):
    frame = pl.DataFrame({"x": np.arange(40.0), "y": np.arange(40) % 4 == 0})
    frame.write_csv("rows.csv")
    tl.fit(frame, "y").save("model.safetensors")
    sql = command("export", "model.safetensors", "--threshold", 0.05).out
    assert {row[0] for row in in_sqlite(sql, frame)[1]} == {True}
    assert command("export", "model.safetensors", "--out", "rows.csv").code == 2
    assert pl.read_csv("rows.csv").equals(frame)
