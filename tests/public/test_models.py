"""Formulas, families, penalties, errors, tests and effects against R's results on public data."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import SHARED, shared_path

import torch_logreg as tl

_FILE = "reference/models.json"
CASES = json.loads((SHARED / _FILE).read_text())["cases"] if (SHARED / _FILE).exists() else [None]


def close(found, expected, tolerance=1e-6):
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape
    assert (abs(found - expected) <= tolerance * np.maximum(abs(expected), 1e-3)).all(), found


def relatively_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=0)


def same_zeros(found, expected):
    assert [x == 0 for x in found] == [x == 0 for x in expected]


def by_term(found, expected, check):
    assert [*found] == [*expected]
    for output, values in expected.items():
        check([found[output][term] for term in values], [*values.values()])


def fit_case(case, frame, **more):
    options = dict(case["options"])
    options["sample_weight"] = options.pop("weights", None)
    return tl.fit(frame, case["formula"], family=case["family"], **options, **more)


def predicted(result, frame):
    if result.classes is None:
        return result.predict(frame)[:, None]
    p = result.predict_proba(frame).numpy()
    return p[:, 1:] if p.shape[1] == 2 else p


@pytest.mark.filterwarnings("ignore:.*rows have a missing value")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case["name"])
def test_a_model_matches_r(case, tmp_path):
    shared_path(_FILE)
    frame = pd.read_csv(shared_path(f"reference/{case['file']}"))
    result = fit_case(case, frame)
    report, rows = result.to_dict(), frame.iloc[case["fitted_rows"]]
    for key in ("n_rows", "n_used", "classes", "covariance", "n_clusters"):
        assert report[key] == case[key], key
    bases = case["bases"] or {}
    terms = result.table()["term"].unique().tolist()
    if bases:
        terms = [term for term in terms[1:] if not term.startswith(tuple(bases))]
    assert terms == case["terms"] and [*(report["bases"] or {})] == [*bases]
    for label, basis in bases.items():
        for key, value in basis.items():
            close(report["bases"][label][key] or [], value or [])
    assert len(result.table()) + len(result.own) == case["n_parameters"]
    if case["kkt_residual"] is not None:
        by_term(report["coefficients"], case["coefficients"], same_zeros)
    for key in ("cutpoints", "cutpoint_std_errors"):
        by_term({"": report[key] or {}}, {"": case[key] or {}}, close)
    by_term(report["coefficients"], case["coefficients"], close)
    for key in ("std_errors", "std_errors_hc0", "std_errors_expected"):
        if case[key]:
            by_term(report[key], case[key], relatively_close)
    if case["std_errors_hc3"]:
        by_term(result.to_dict("HC3")["std_errors"], case["std_errors_hc3"], relatively_close)
    for key in (
        "log_likelihood",
        "log_likelihood_pearson",
        "deviance",
        "objective",
        "small_sample_factor",
        "theta",
        "theta_std_error",
        "dispersion",
    ):
        if case[key] is not None:
            close(report[key], case[key])
    assert (
        report["aic"] is None
        if case["aic"] is None
        else report["aic"] == pytest.approx(case["aic"])
    )

    result.save(tmp_path / "model.safetensors")
    loaded = tl.load(tmp_path / "model.safetensors")
    for model in result, loaded:
        close(predicted(model, frame)[case["fitted_rows"]], case["fitted"])
        if case["linear_predictor"]:
            close(model.logits(rows)[:, 0], case["linear_predictor"])
        if case["new_rows"]:
            close(predicted(model, pd.DataFrame(case["new_rows"])), case["new_fitted"])
        if case["prediction_intervals"]:
            limits = model.predict_table(rows, interval=0.95)["lower", "upper"]
            close(limits.to_numpy(), case["prediction_intervals"])
    check_questions(case, result)


def check_questions(case, result):
    for test in ("lr", "wald") if case["term_tests"] else ():
        table = result.anova(test)
        assert table["term"].tolist() == [*case["term_tests"]]
        for row, expected in zip(table.itertuples(), case["term_tests"].values()):
            assert row.df == expected["df"]
            close(row.statistic, expected[f"{test}_chi_square"])
            relatively_close(row.p_value, expected[f"{test}_p"])
    for expected in case["hypotheses"] or ():
        found = result.test(expected["text"]).iloc[0]
        close(found, [expected[key] for key in ("estimate", "std_error", "chi_square", "df", "p")])
    if case["profile_intervals"]:
        table = result.table(intervals="profile").set_index("term")
        limits = case["profile_intervals"]
        close(table.loc[[*limits], ["lower", "upper"]], [*limits.values()])
    if case["effects"]:
        table = result.effects().set_index(["output", "term"])
        assert len(table) == sum(map(len, case["effects"].values()))
        for output, effects in case["effects"].items():
            for name, expected in effects.items():
                found = table.loc[output, name]
                assert found["kind"] == expected["kind"]
                close(found["estimate"], expected["estimate"])
                relatively_close(found["std_error"], expected["std_error"])
    if case["hat"]:
        first = result.influence().head(5)
        assert first["row"].tolist() == case["fitted_rows"]
        close(first["hat"], case["hat"])
        close(first["cooks_distance"], case["cooks_distance"])
    if case["loo_log_loss"]:
        close(result.influence()["loo_loss"].mean(), case["loo_log_loss"])
    if case["gvif"]:
        table = result.vif()
        assert table["term"].tolist() == [*case["gvif"]]
        close(table[["gvif", "df"]], [[v["gvif"], v["df"]] for v in case["gvif"].values()])
    if case["auc"]:
        close([result.auc()[key] for key in case["auc"]], [*case["auc"].values()])
