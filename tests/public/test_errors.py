"""Clustered, sampled and HC3 errors, and a result's questions. The data is synthetic."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from conftest import DEVICES

import torch_logreg as tl


@pytest.fixture
def rows():
    X, y = oracle.synthetic("binomial", 800)
    rng = np.random.default_rng(1)
    return X, y, rng.integers(60, size=(800, 2))


def errors(result):
    return result.inference().std_errors[0].numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", ["dense", "sparse", "batches"])
def test_two_way_errors_are_those_of_a_plain_sandwich(
    rows, form, device, small_pieces, monkeypatch
):
    X, y, ids = rows
    fit = sm.Logit(y, sm.add_constant(X)).fit(disp=False, tol=1e-12)
    scores = pd.DataFrame(fit.model.score_obs(fit.params))
    sums = [scores.groupby(by).sum().to_numpy() for by in (ids[:, 0], ids[:, 1], [*ids.T])]
    meat = sum(s.T @ s * len(s) / (len(s) - 1) * sign for s, sign in zip(sums, (1, 1, -1)))
    monkeypatch.setattr("torch_logreg.inference.sandwich._MAX_HELD_SCORES", 1000)
    data, given = (scipy.sparse.csr_array(X) if form == "sparse" else X, y), {"cluster": ids}
    if form == "batches":
        parts = (slice(at, at + 90) for at in range(0, 800, 90))
        each = [(X[s], y[s], {"cluster": ids[s, 0], "second_cluster": ids[s, 1]}) for s in parts]
        data, given = (tl.Batches(each),), {}
    result = tl.fit(*data, device=device, **given)
    np.testing.assert_allclose(
        result.covariance(), fit.cov_params() @ meat @ fit.cov_params(), 1e-6
    )
    assert result.to_dict()["n_clusters"] == [*map(len, sums)]


def test_clusters_are_no_features_and_stay_in_one_fold(frame):
    twice = pd.concat([frame, frame]).assign(id=[f"a{at}" for at in range(300)] * 2 * 2)
    twice["id"] = np.where(np.arange(1200) % 600 < 300, twice["id"], twice["id"].str.upper())
    result = tl.fit(twice, "y", cluster="id", folds=3)
    assert result.terms == ["x"] and result.metrics["source"].endswith("by groups")
    once = tl.fit(frame, "y", robust=True)
    np.testing.assert_allclose(errors(result), errors(once) * (600 / 599) ** 0.5, rtol=1e-7)
    assert result.anova()["statistic"][0] == pytest.approx(result.table()["statistic"][1] ** 2)
    with pytest.raises(tl.InputError, match="trust the likelihood"):
        result.anova("lr")
    assert "only 4 clusters" in tl.fit(frame, "y", cluster=np.arange(600) % 4).summary()


def test_sampling_weights_count_by_their_ratios_alone(rows):
    X, y, ids = rows
    weights = 100.0 + 10 * ids[:, 0]
    said, fractional = (
        tl.fit(X, y, sampling_weights=weights),
        tl.fit(X, y, sample_weight=weights / 7),
    )
    np.testing.assert_allclose(errors(said), errors(fractional), rtol=1e-8)
    assert said.log_likelihood == pytest.approx(fractional.log_likelihood * 7 / weights.mean())
    assert not said.notices and "read as sampling weights" in fractional.notices[0]
    counted = tl.fit(X, y, sample_weight=weights)
    assert "read as counts" in counted.notices[0] and (errors(counted) < errors(said) / 10).all()
    batches = tl.Batches([(X, y, weights)])
    np.testing.assert_allclose(errors(tl.fit(batches, sampling_weights=True)), errors(said), 1e-7)


def test_overdispersion_is_measured_and_named():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 2))
    y, trials = rng.poisson(np.exp(1 + X[:, 0] / 2) * rng.gamma(1, size=400)), np.full(400, 20)
    wins = rng.binomial(trials, rng.beta(2, 2, 400))
    pairs = [
        (tl.fit(X, y, "poisson"), sm.GLM(y, sm.add_constant(X), sm.families.Poisson())),
        (
            tl.fit(X, wins, trials=trials),
            sm.GLM(np.c_[wins, trials - wins], sm.add_constant(X), sm.families.Binomial()),
        ),
    ]
    for result, model in pairs:
        fit, report = model.fit(tol=1e-12), result.to_dict()
        assert report["pearson_dispersion"] == pytest.approx(fit.pearson_chi2 / fit.df_resid)
        assert "--robust" in report["notices"][-1] and not result.to_dict(robust=True)["notices"]
        np.testing.assert_allclose(result.residuals(), fit.resid_pearson, atol=1e-7)
        np.testing.assert_allclose(result.residuals("deviance"), fit.resid_deviance, atol=1e-6)
    assert not tl.fit(X, rng.poisson(3, 400), "poisson").to_dict()["notices"]


def test_least_squares_has_f_tests_and_t_limits(frame):
    import statsmodels.formula.api as smf

    frame = frame[:40].assign(g=[*"abcd"] * 10)
    result, fit = tl.fit(frame, "x ~ g + y", family="gaussian"), smf.ols("x ~ g + y", frame).fit()
    np.testing.assert_allclose(
        result.anova()["p_value"], sm.stats.anova_lm(fit, typ=2)["PR(>F)"][:2]
    )
    np.testing.assert_allclose(
        result.table(intervals="profile")[["lower", "upper"]], fit.conf_int(), 1e-6
    )
    np.testing.assert_allclose(
        errors(tl.fit(frame, "x ~ g + y", family="gaussian", robust="HC3")), fit.HC3_se
    )
    limits = result.predict_table(frame, interval=0.95)["lower", "upper"]
    np.testing.assert_allclose(limits, fit.get_prediction().conf_int(), atol=1e-9)
    np.testing.assert_allclose(
        result.influence()["cooks_distance"], fit.get_influence().cooks_distance[0]
    )


def test_softmax_answers_agree_with_refits():
    X, y = oracle.synthetic("multinomial", 120, 2)
    result = tl.fit(X, y)
    losses = [
        -tl.fit(np.delete(X, i, 0), np.delete(y, i)).predict_proba(X[[i]])[0, y[i]].log()
        for i in range(4)
    ]
    np.testing.assert_allclose(result.influence()["loo_loss"][:4], losses, rtol=1e-6)
    assert result.influence()["hat"].sum() == pytest.approx(6)
    assert result.anova()["statistic"][0] == pytest.approx(
        tl.fit(X[:, 1:], y).deviance - result.deviance
    )
    assert result.test("x0 = 0")["statistic"][0] == pytest.approx(
        result.anova("wald")["statistic"][0]
    )
    table, covariance = result.table(), result.covariance()
    difference = result.test("1:x0 - 2:x0")
    assert difference["estimate"][0] == pytest.approx(table["estimate"][1] - table["estimate"][4])
    assert difference["std_error"][0] ** 2 == pytest.approx(
        covariance[1, 1] + covariance[4, 4] - 2 * covariance[1, 4]
    )
    limits = result.predict_table(X[:5], interval=0.95)
    assert (limits["lower_2"] < limits["p_2"]).all() and (limits["p_2"] < limits["upper_2"]).all()


def test_two_classes_under_softmax_have_the_same_answers(frame):
    one, two = tl.fit(frame, "y"), tl.fit(frame, "y", family="multinomial")
    for options in {"intervals": "profile"}, {"robust": "HC3"}:
        pd.testing.assert_frame_equal(two.table(**options), one.table(**options), rtol=1e-6)
    expected = one.predict_table(frame, interval=0.9)["lower"]
    np.testing.assert_allclose(two.predict_table(frame, interval=0.9)["lower_1"], expected, 1e-7)


def test_one_newton_step_is_near_the_refit(frame, monkeypatch):
    frame["noise"] = np.random.default_rng(5).standard_normal(600)
    exact = tl.fit(frame, "y").influence()["loo_loss"]
    monkeypatch.setattr("torch_logreg.inference.influence._REFITTING_WORK", 0)
    result = tl.fit(frame, "y")
    gained = exact.mean() - result.deviance / 1200
    assert 0 < abs(result.influence()["loo_loss"].mean() - exact.mean()) < gained / 50
    lasso = tl.fit(frame, "y", alpha=0.05, l1_ratio=1)
    assert lasso.coef[0, 1] == 0 and lasso.influence()["hat"].sum() == pytest.approx(2)


def test_a_term_that_makes_another_redundant_has_the_df_that_it_adds(frame):
    frame["town"] = np.arange(600) % 6
    frame["north"] = (frame["town"] < 3) * 1
    result = tl.fit(frame, "y ~ x + C(town) + north")
    assert result.anova()["df"].tolist() == [1, 4, 0] and result.covariance()[-1].isnan().all()
    with pytest.raises(tl.InputError, match="redundant or separated: north"):
        result.test("north = 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x * x = 1", "sum of terms"),
        ("z = 0", "no term 'z'"),
        ("x = 0, 2 * x = 0", "follows from"),
        ("x = x", "cancel"),
        ("x = = 1", "one side is empty"),
    ],
)
def test_a_bad_hypothesis_is_explained(frame, text, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(frame, "y").test(text)


def test_hypotheses_may_be_joint_and_a_penalised_fit_has_estimates_only(frame):
    result = tl.fit(frame, "y ~ x + I(x^2)")
    fit = sm.Logit(frame.y, np.c_[np.ones(600), frame.x, frame.x**2]).fit(disp=False)
    expected = fit.wald_test(([[1, 0, 0], [0, 0.5, -1]], [-1e-1, 0]), scalar=True).statistic
    assert result.test("(Intercept) = -1e-1, x/2 = I(x ^ 2)")["statistic"][0] == pytest.approx(
        expected
    )
    ridge = tl.fit(frame, "y", alpha=0.1)
    assert ridge.table()["std_error"].isna().all() and ridge.effects()["estimate"][0] > 0
    with pytest.raises(tl.InputError, match="a penalty shrinks"):
        ridge.predict_table(frame, interval=0.95)


def test_weights_with_fractions_count_each_row_once(rows):
    X, y, ids = rows
    weights = 50.5 + ids[:, 0]
    said, read = (tl.fit(X, y, **{name: weights}) for name in ("sampling_weights", "sample_weight"))
    assert read.auc() == pytest.approx(said.auc())
    np.testing.assert_allclose(read.influence(), said.influence(), atol=1e-7)
    counts = (
        tl.fit(X, ids[:, 1], "poisson", **{n: weights})
        for n in ("sampling_weights", "sample_weight")
    )
    assert len({round(each.to_dict()["pearson_dispersion"], 8) for each in counts}) == 1


@pytest.fixture
def cells(frame):
    return frame.assign(g=[*"abc"] * 200, h=[*"uv"] * 300)


def test_a_separated_level_has_no_limits_and_its_test_is_of_the_limiting_deviance(cells):
    cells.loc[cells.g == "c", "y"] = 0
    result = tl.fit(cells, "y ~ g + x")
    assert result.predict_table(cells[:3], interval=0.95)["lower"].is_null().to_list() == [0, 0, 1]
    assert result.effects()["std_error"].isna().tolist() == [False, True, False]
    limit = tl.fit(cells[cells.g != "c"], "y ~ g + x").deviance
    assert result.anova()["statistic"][0] == pytest.approx(tl.fit(cells, "y ~ x").deviance - limit)
    assert "separated" in result.table(exponentiate=True, to="markdown")


@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ g:h"])
@pytest.mark.parametrize("empty", ["cv", "cu"])
def test_nothing_is_claimed_about_an_empty_cell(cells, formula, empty):
    result = tl.fit(cells[cells.g + cells.h != empty], formula)
    assert result.effects()["estimate"].isna().tolist() == [False, True, True]
    unknown = result.predict_table(cells[:6], interval=0.95)["lower"].is_null()
    assert unknown.to_list() == (cells.g + cells.h == empty)[:6].tolist()


def test_a_comparison_and_an_imputed_flag_have_changes_for_effects(cells):
    cells["flag"] = np.where(np.arange(600) % 7, np.arange(600) % 5 < 2, np.nan)
    found = tl.fit(cells, "y ~ I(x > 0) * h + flag", missing="impute").effects().set_index("term")
    assert "x" not in found.index and set(found["kind"]) == {"change"}
    expected = tl.fit(
        cells.assign(up=(cells.x > 0) * 1), "y ~ up * h + flag", missing="impute"
    ).effects()
    np.testing.assert_allclose(found["std_error"], expected["std_error"])
