"""The summary, tables for a paper, and the figures of a result."""

import csv
import io
import json
import math
import pickle
import re
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from rich.cells import cell_len

import torch_logreg as tl
from torch_logreg.results.coefficients import coefficient_columns
from torch_logreg.results.plots import plot
from torch_logreg.results.publishing import published
from torch_logreg.results.summary import render

HOSTILE = "[a]|<b>&_$1$ 5% \\x{y}#~^ *z* [l](u)"


def cells(text, term):
    line = next(line for line in text.splitlines() if line.startswith(f"{term}  "))
    return re.split(r"\s{2,}", line)[1:]


def test_the_summary_opens_with_quality_and_sets_a_ratio_beside_its_own_interval(frame):
    expected = sm.Logit(frame.y, sm.add_constant(frame.x)).fit(disp=0)
    summary = tl.fit(frame, "y").summary()
    ratios = np.exp([expected.params.x, *expected.conf_int().loc["x"]])
    assert cells(summary, "term")[-3:] == ["odds ratio", "95% from", "to"]
    assert cells(summary, "x")[-3:] == [f"{ratio:.3f}" for ratio in ratios]
    assert len(cells(summary, "(Intercept)")) == 4
    assert f"{expected.prsquared:.1%} of deviance explained" in summary.split("\n\n")[0]
    held_out = tl.fit(frame, "y", folds=3)
    assert f"AUC {held_out.metrics['roc_auc']:.4f}" in held_out.summary().split("\n\n")[0]


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_a_ratio_that_units_make_unreadable_is_per_standard_deviation(frame, unit):
    standard = tl.fit(frame.assign(x=frame.x / frame.x.std(ddof=0)), "y").summary()
    result = tl.fit(frame.assign(x=frame.x * unit), "y")
    *_, ratio, lower, upper, remark = cells(result.summary(), "x")
    assert [ratio, lower, upper] == cells(standard, "x")[-3:] and remark.startswith("per SD")
    assert "per standard deviation" in result.summary() and "SD" not in standard
    assert "SD" not in render(result.to_dict() | {"indicator_terms": ["x"]})


def test_a_long_table_keeps_its_strongest_terms_and_its_width(frame):
    noise = np.random.default_rng(1).standard_normal((len(frame), 45))
    columns = {f"{'很长的名字' * 12}{at}": values for at, values in enumerate(noise.T)}
    summary = tl.fit(frame.assign(**columns).assign(x=frame.x * 1e5), "y").summary()
    assert summary.count("…") == 29 and cells(summary, "x")
    assert "30 of 46 terms" in summary and "coefficients.csv" in summary
    assert max(map(cell_len, summary.splitlines())) <= 100


def test_a_summary_is_text_that_a_notebook_shows_as_tables(frame):
    summary = tl.fit(frame.rename(columns={"x": HOSTILE, "y": "<y>"}), "<y>", folds=3).summary()
    copy = pickle.loads(pickle.dumps(summary))
    assert isinstance(summary, str) and repr(summary) == summary == copy
    page = ElementTree.fromstring(copy._repr_html_())
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert [HOSTILE, *cells(summary, HOSTILE)] in rows
    assert page.find("h4").text == "Logistic regression of <y>" and not list(page.iter("b"))


def test_the_summary_says_what_the_errors_are_and_shows_what_was_asked(frame):
    report = tl.fit(frame.rename(columns={"x": "s[1]"}), "y").to_dict() | {
        "covariance": "cluster",
        "cluster": ["firm", "year"],
        "n_clusters": [50, 12, 600],
        "bases": {"s": {"df": 1, "knots": [0.5], "boundary": [0, 1]}},
        "asked": {
            "anova": [{"term": "s", "df": 1, "statistic": 9.0, "p_value": None, "test": "lr"}]
        },
    }
    summary = render(report)
    assert "clustered by firm (50 clusters) and year (12 clusters)" in summary
    assert "odds ratio" not in summary
    assert "Likelihood-ratio tests" in summary and cells(summary, "s") == ["1", "9.00"]


def test_published_tables_keep_names_as_text():
    columns = {
        "output": np.array(["yes", "yes"], object),
        "term": np.array([HOSTILE, "=a_b[c]"], object),
        "estimate": np.array([-1 / 3, 1.5e-7]),
        "p_value": np.array([1e-9, np.nan]),
    }

    def rows(to, separator):
        lines = published(columns, to).splitlines()
        return [[cell.strip() for cell in line.split(separator)] for line in lines]

    header, _, first, second = (row[1:] for row in rows("markdown", "| "))
    assert header == ["term", "estimate", "p value |"] and second[0] == "=a_b[c]"
    assert "| ".join(first).startswith(
        r"[a]\|&lt;b&gt;&amp;\_\$1\$ 5% \\x{y}#\~\^ \*z\* [l]\(u)| -0.3333| <0.001"
    )
    first, second = rows("latex", " & ")[5:7]
    assert first[0].startswith(r"{[}a]\textbar{}\textless{}b\textgreater{}\&\_\$1\$ 5\% ")
    assert second[1:] == [r"$1.500\times10^{-7}$", r"\\"]
    first, second = csv.DictReader(io.StringIO(published(columns, "csv")))
    assert (first["output"], first["term"], float(first["estimate"])) == ("yes", HOSTILE, -1 / 3)
    assert (second["term"], second["p_value"]) == ("'=a_b[c]", "")
    with pytest.raises(tl.InputError, match="'word'"):
        published(columns, "word")


def test_limits_at_another_level_follow_the_reports_distribution(frame):
    expected = sm.OLS(frame.x[:12], sm.add_constant(frame.y[:12])).fit().conf_int(0.2)
    columns = coefficient_columns(tl.fit(frame[:12], "x", family="gaussian").to_dict(), level=0.8)
    np.testing.assert_allclose(np.column_stack([columns["lower"], columns["upper"]]), expected)


def test_the_table_command(command, frame):
    frame.to_csv("data.csv", index=False)
    report = command("train", "data.csv", "--target", "y", "--out", "run", "--json").json
    _, row = command("table", "run", "--to", "csv", "--exponentiate").table
    assert float(row["upper"]) == pytest.approx(math.exp(report["upper"]["1"]["x"]))
    assert float(row["std_error"]) == report["std_errors"]["1"]["x"]
    assert "| odds ratio |" in command("table", "run/model.safetensors", "--exponentiate").out
    assert command("table", "run", "--out", "table.tex").code == 0
    assert r"\toprule" in Path("table.tex").read_text()

    for arguments, message in [
        (["run", "--of", "vif"], "Train it with --vif"),
        (["run", "--out", "run/summary.json"], "never overwritten"),
        (["run", "--level", "95"], "between 0 and 1"),
        (["data.csv"], "is not the summary.json"),
        (["nowhere"], "no finished run"),
    ]:
        refused = command("table", *arguments)
        assert refused.code == 2 and message in refused.err
    asked = {"vif": [{"term": "x", "gvif": 1.0, "df": 1}]}
    Path("run/summary.json").write_text(json.dumps(report | {"asked": asked}))
    assert command("table", "run", "--of", "vif").out.endswith("| x    | 1.000 |  1 |\n")


def test_plot_draws_intervals_bands_and_only_the_strongest_variables(frame):
    noise = np.random.default_rng(1).standard_normal((len(frame), 13))
    data = pd.DataFrame(noise).add_prefix("z").assign(x=frame.x, y=frame.y)
    result, asked = tl.fit(data, "y"), []
    result.to_dict()  # while it has its rows
    mean = np.array([[0.2], [0.6], [0.6]])
    band = {"outputs": ["1"], "mean": mean, "lower": mean - 0.1, "upper": mean + 0.2}

    def curves(variables, level):
        asked.extend(variables)
        return {
            "x": SimpleNamespace(values=np.array([-1.0, 0.0, 1.0]), **band),
            "site": SimpleNamespace(values=np.array(["$a^$", "b", "c"], object), **band),
        }

    def no_rows():
        raise tl.InputError("the rows are gone.")

    result.curves, result.analysis.predictions = curves, no_rows
    with pytest.warns(UserWarning, match="the rows are gone"):
        figures = plot(result, level=0.9)
    assert len(asked) == 12 and "x" in asked
    forest, curve, points = (figure.axes[0] for figure in figures.values())

    expected = sm.Logit(data.y, sm.add_constant(data.drop(columns="y"))).fit(disp=0)
    limits = np.exp(expected.conf_int(0.1).loc["x"] * frame.x.std(ddof=0))
    np.testing.assert_allclose(forest.collections[0].get_segments()[0][:, 0], limits, 1e-6)
    heights = np.unique(curve.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(heights, [0.1, 0.4, 0.5, 0.8])
    assert [label.get_text() for label in points.get_yticklabels()] == ["$a^$", "b", "c"]
    assert figures._repr_html_().count("data:image/png") == 3
