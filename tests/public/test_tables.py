"""One synthetic table, saved in the ways people save tables."""

import csv
import datetime
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from conftest import shared_path

import torch_logreg as tl
from torch_logreg.tables.folders import read_path
from torch_logreg.tables.reading import Reading

rng = np.random.default_rng(0)
N = 60
CLEAN = {
    "income": rng.integers(-200_000, 200_000_000, N) / 100,
    "share": rng.integers(1, 999, N) / 1000,
    "joined": [
        datetime.date(2020, 1, 1) + datetime.timedelta(int(d)) for d in rng.integers(0, 999, N)
    ],
    "region": rng.choice(["NA", "Europe", "Côte d'Azur"], N).tolist(),
    "bought": rng.choice(["no", "yes"], N).tolist(),
}
CLEAN["income"][0] = -1234.5
DAYS = [(day - datetime.date(1970, 1, 1)).days for day in CLEAN["joined"]]
REGIONS = np.array(CLEAN["region"])[:, None] == ["Europe", "NA"]
EXPECTED = tl.fit(
    np.column_stack([CLEAN["income"], CLEAN["share"], DAYS, REGIONS]), CLEAN["bought"]
)


def text(delimiter=",", quoting=csv.QUOTE_MINIMAL, newline="\n", **formats):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerow(CLEAN)
    writer.writerows(zip(*(map(formats.get(name, str), values) for name, values in CLEAN.items())))
    return out.getvalue()


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def edit(line, change, source=None):
    lines = (source or text()).split("\n")
    lines[line - 1] = change(lines[line - 1])
    return "\n".join(lines)


def workbook(gap=None):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Prepared for", "sales"])
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "Customer export")
        for at, (name, values) in enumerate(CLEAN.items()):
            sheet.write_column(3, at + 1, [name, *values])
        if gap:
            sheet.write_row(N + 4, 1, [1.0, gap, gap, "NA", "yes"])
    return out.getvalue()


def parquet():
    out = io.BytesIO()
    pl.DataFrame(CLEAN).with_columns(pl.col("region").cast(pl.Categorical)).write_parquet(out)
    return out.getvalue()


@pytest.fixture(params=["whole", "streamed in pieces"])
def fit(tmp_path, request):
    if streamed := request.param != "whole":
        request.getfixturevalue("small_pieces")

    def fit(content, sheet=None, encoding=None, target="bought", **options):
        path = tmp_path / "d[1].txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tl.fit(
            read_path(path, Reading([target], sheet, encoding), streamed), target, **options
        )

    return fit


SAVED = {
    "clean": text(),
    "tabs": text("\t"),
    "bars, all quoted": text("|", csv.QUOTE_ALL),
    "windows": text(newline="\r\n").encode("cp1252"),
    "old mac": text(newline="\r"),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "gzip": gzip.compress(text().encode()),
    "decimal commas": text(";", income=european, share=european),
    "euros": text(
        ";", income=lambda v: european(v).replace(".", "\u202f") + "\xa0€", share=european
    ),
    "dollars": text(income=lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})"),
    "swiss": text(income=lambda v: f"CHF {v:,}".replace(",", "'").replace("-", "−")),
    "percent": text(share=lambda v: f"{100 * v:.1f}%"),
    "day first": text(joined=lambda d: d.strftime("%d/%m/%Y")),
    "month first": text(joined=lambda d: f"{d.month}/{d.day}/{d:%y} 12:00 AM"),
    "dots": text(joined=lambda d: d.strftime("%d.%m.%Y")),
    "month names": text(joined=lambda d: d.strftime("%A, %B %d, %Y")),
    "short month names": text(joined=lambda d: d.strftime("%d-%b-%y")),
    "time zone": text(joined=lambda d: f"{d}T05:30:00+05:30"),
    "chinese dates": text(joined=lambda d: f"{d.year}年{d.month}月{d.day}日"),
    "title and blank rows": "Who bought, by region\n\n"
    + edit(9, lambda s: f"{s}\n\n,,,,")
    + "\n\n",
    "separator line": "sep=;\n" + text(";"),
    "trailing commas": text().replace("\n", ",\n"),
    "padding and case": edit(1, str.upper, edit(5, str.upper)).replace(",", " , "),
    "row counter": "".join(f"{at or ''},{line}\n" for at, line in enumerate(text().splitlines())),
    "names": "".join(f"c-{at * 7},{line}\n" for at, line in enumerate(text().splitlines())),
    "rows with gaps": text() + "NA,0.5,2020-01-01,NA,yes\n1,0.5,2020-01-01,,no\n1,?,-,NA,null\n",
    "workbook": workbook(),
    "workbook with gaps": workbook("n/a"),
    "parquet": parquet(),
}


def assert_expected(result):
    assert result.n_used == N
    np.testing.assert_allclose(result.coef, EXPECTED.coef, rtol=1e-7)
    np.testing.assert_allclose(result.intercept, EXPECTED.intercept, rtol=1e-7)


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_fit(fit, form):
    result = fit(SAVED[form])
    assert_expected(result)
    assert result.classes == ["no", "yes"]
    np.testing.assert_allclose(
        result.predict_proba(pl.DataFrame(CLEAN)), fit(text()).predict_proba(pd.DataFrame(CLEAN))
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_follow_the_same_rules(library):
    frame = library.DataFrame(CLEAN)
    assert_expected(tl.fit(frame, "Bought"))
    assert_expected(tl.fit(frame, frame["bought"]))
    assert_expected(tl.fit(frame[list(CLEAN)[:-1]], np.array(CLEAN["bought"]) == "yes"))


def test_pandas_types():
    frame = pd.DataFrame(CLEAN).astype(
        {"joined": "datetime64[ns]", "region": "category", "share": "Float64"}
    )
    frame.loc[N] = frame.loc[0]
    frame.loc[N, "share"] = pd.NA
    assert_expected(tl.fit(frame, "bought", sample_weight=np.ones(N + 1)))


@pytest.mark.parametrize("encoding", ["gbk", "big5"])
def test_chinese_encodings(fit, encoding):
    content = (
        text().replace("Côte d'Azur", "北美").replace("Europe", "南美").replace("income", "收入")
    )
    result = fit(content.replace("NA", "非洲").encode(encoding))
    assert result.terms[0] == "收入" and "region[非洲]" in result.terms
    assert "--encoding" in result.notices[0]


THOUSANDS = "size;bought\n" + "".join(f"{1 + at % 7},{at + 100};{at % 3 % 2}\n" for at in range(30))
EARLY_DAYS = text(joined=lambda d: f"{d.day % 12 + 1}/{d.month}/{d.year}")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (THOUSANDS, {}, "'size', line 2: '1,100'.*--decimal"),
        (THOUSANDS.replace(",", "."), {}, "'size', line 2: '1.100'.*--decimal"),
        (EARLY_DAYS, {}, "'joined'.*--date-order"),
        (SAVED["day first"], {"date_order": "mdy"}, "does not fit --date-order mdy"),
        (edit(58, lambda s: "see note" + s[s.index(",") :]), {}, "'income', line 58: 'see note'"),
        (edit(9, lambda s: "inf" + s[s.index(",") :]), {}, "'income', line 9: 'inf' is not finite"),
        (
            edit(9, lambda s: "€5" + s[s.index(",") :], SAVED["swiss"]),
            {},
            "line 9: '€5' is not in 'CHF'",
        ),
        (edit(9, lambda s: s.replace("%", ""), SAVED["percent"]), {}, "line 9: .* no percent sign"),
        (text() + "1,0.5,2020-02-31,NA,no\n", {}, "line 62: '2020-02-31' is not a date"),
        (workbook("soon"), {}, "'share', sheet row 65: 'soon'"),
        (edit(32, lambda s: "1,2"), {}, "line 32: 2 cells, where the header has 5"),
        (edit(32, lambda s: s + ",7"), {}, "line 32: 6 cells"),
        (
            edit(32, lambda s: s.replace(",yes", ',"yes').replace(",no", ',"no')),
            {},
            "line 32: a quotation mark",
        ),
        (text().replace("share", "income"), {}, "more than one column named 'income'"),
        (text(), {"target": "bougth"}, "Did you mean 'bought'"),
        (text(), {"drop": ["regoin"]}, "Did you mean 'region'"),
        (text(), {"reference": {"region": "Europa"}}, "Did you mean 'Europe'"),
        (text(), {"target": "income"}, "--family"),
        (text(), {"sample_weight": "income"}, "line 2: weights cannot be negative"),
        (
            text(share=lambda v: v if v < 0.2 else ""),
            {"missing": "ignore"},
            "missing must be auto, drop or impute",
        ),
        (workbook(), {"sheet": "Date"}, "Did you mean 'Data'"),
        (workbook()[:2000], {}, "cannot be read as a workbook"),
        (parquet()[:-9], {}, "cannot be read as Parquet"),
        (SAVED["gzip"][:200], {}, "Cannot read"),
        (SAVED["windows"], {"encoding": "utf-8"}, "cannot be read as utf-8"),
        ("", {}, "is empty"),
        ("a,bought\n", {}, "no rows"),
        (",".join(map(str, range(100_001))) + ",bought\n", {}, "the limit is 100,000"),
    ],
    ids=lambda value: "" if not isinstance(value, str) or len(value) > 60 else value,
)
def test_a_doubtful_file_gets_a_message(fit, content, options, message):
    with pytest.raises(tl.InputError, match=message):
        fit(content, **options)


def test_an_option_settles_a_doubt_and_the_model_remembers(fit):
    point, comma = fit(THOUSANDS, decimal="."), fit(THOUSANDS, decimal=",")
    np.testing.assert_allclose(comma.coef, 1000 * point.coef)
    assert comma.logits(pl.DataFrame({"size": ["2,500"]})) == comma.logits(
        pl.DataFrame({"size": [2.5]})
    )
    assert (
        fit(EARLY_DAYS, date_order="dmy").coef[0, 2] != fit(EARLY_DAYS, date_order="mdy").coef[0, 2]
    )


def test_percentages_that_lose_their_sign_are_refused(fit):
    frame = pl.DataFrame(CLEAN).with_columns(share=100 * pl.col("share"))
    with pytest.raises(tl.InputError, match="100 times off"):
        fit(SAVED["percent"]).predict(frame)


def test_imputation_uses_the_training_mean_and_a_level_of_its_own(fit):
    gaps = "".join(f",0.5,2021-01-01,,{label}\n" for label in ("yes", "no", "no"))
    result = fit(text() + gaps, missing="impute")
    assert (result.n_used, result.terms[-1]) == (N + 3, "region[(missing)]")
    row = pl.DataFrame(CLEAN)[:1]
    filled = result.logits(row.with_columns(income=CLEAN["income"].mean()))
    filled += result.coef[0, result.terms.index("income[(missing)]")]
    assert result.logits(row.with_columns(income=None)).item() == pytest.approx(filled.item())


def test_many_levels_stay_sparse_up_to_a_limit():
    level = np.arange(450_000) // 2
    frame = pl.DataFrame({"shop": level, "y": level % 3 == 0}).with_columns(
        "s" + pl.col("shop").cast(str)
    )
    with pytest.raises(tl.InputError, match="225,000 levels; the limit is 200,000"):
        tl.fit(frame.drop("shop"), "y")
    assert tl.fit(frame[:100_000].drop("shop"), "y", alpha=0.1).coef.shape == (
        1,
        49_999,
    )  # 40 GB if dense


def test_the_shared_tables(command):
    messages = {
        "bad_text_in_numbers": "'income', line 58: 'see note'",
        "bad_short_row": "line 32: 2 cells, where the header has 4",
        "bad_duplicate_header": "'age'",
    }
    paths = [path for path in shared_path("tables").iterdir() if path.suffix != ".md"]
    assert len(paths) >= 12
    for path in paths:
        run = command("train", path, "--target", "bought", "--json", "--folds", 0)
        if path.stem in messages:
            assert run.code == 2 and messages[path.stem] in run.err
        else:
            assert (run.json["n_used"], run.json["log_likelihood"]) == (
                80,
                pytest.approx(-41.04320707),
            )


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_an_earlier_column_settles_what_a_point_means(fit, delimiter):
    X, y = np.random.default_rng(0).integers(500, 3000, (2, N)), CLEAN["bought"]
    rows = [(european(a / 10), european(b), c) for a, b, c in zip(*X.tolist(), y)]
    content = "\n".join(map(delimiter.join, [("price", "income", "bought"), *rows]))
    np.testing.assert_allclose(fit(content).coef, tl.fit(X.T / [10, 1], y).coef, rtol=1e-6)
