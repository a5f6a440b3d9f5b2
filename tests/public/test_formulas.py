"""Formulas, on synthetic data. `test_models.py` compares them with R."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import DEVICES, ROOT

import torch_logreg as tl

RICH = "y ~ g * ns(x, df=3) + g:log(w) + C(k) + k:g + I(v > 0) + poly(v, 2)"


@pytest.fixture
def people():
    rng, n = np.random.default_rng(0), 900
    x, v, w = rng.standard_normal(n), rng.standard_normal(n), rng.uniform(1, 9, n)
    g, k = rng.choice([*"abc"], n, p=[0.5, 0.3, 0.2]), rng.integers(1, 5, n)
    z = np.sin(x) + (g == "b") * x / 2 + np.log(w) / 3 - k / 5
    return pd.DataFrame(
        {"y": (z > rng.logistic(size=n)) * 1, "x": x, "v": v, "w": w, "g": g, "k": k}
    )


def probabilities(result, frame):
    return result.predict_proba(frame)[:, 1].numpy()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ (x + v + g)**2",
        "y ~ g / x",
        "y ~ 0 + g:C(k)",
        "y ~ x:g + bs(v, df=5) * g",
        "y ~ I(x / w - 2 * v) + I(-x**2) + exp(x) + sqrt(w)",
    ],
)
def test_fitted_values_are_those_of_statsmodels(people, formula):
    import statsmodels.formula.api as smf

    theirs = formula.replace("exp(", "np.exp(").replace("sqrt(", "np.sqrt(")
    expected = smf.logit(theirs, people).fit(disp=False, tol=1e-12).predict(people)
    np.testing.assert_allclose(probabilities(tl.fit(people, formula), people), expected, atol=1e-8)


def test_names_may_be_odd_and_powers_written_either_way(people):
    odd = people.rename(columns={"y": "is ~ ill", "x": "dose (mg)", "v": "年齢", "w": "b.m.i"})
    result = tl.fit(odd, "`is ~ ill` ~ I(2*`dose (mg)`^2) + 年齢 + log(b.m.i):g")
    assert result.terms[:3] == ["I(2 * dose (mg)**2)", "年齢", "log(b.m.i):g[a]"]
    plain = tl.fit(people.assign(s=2 * people.x**2), "y ~ s + v + log(w):g")
    np.testing.assert_allclose(result.coef, plain.coef, rtol=1e-9)
    assert tl.fit(odd, "is ~ ill").design.formula is None


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + __import__('os').system('true')", "there is no function __import__"),
        ("y ~ log(x.__class__)", "no column 'x.__class__'"),
        ("y ~ x + factor(k)", r"factor\(k\): there is no function factor. .*C\(x\)"),
        ("y ~ xx + v", "xx: The frame has no column 'xx'. Did you mean 'x'"),
        ("y ~ log(x)", r"log\(x\) is not finite in row 1, where x is -0.13"),
        ("y ~ log(g)", r"log\(g\): g does not hold numbers"),
        ("y ~ x^2", r"Write I\(x\*\*2\)"),
        ("y ~ x v", "no sign between it and x"),
        ("y ~ x + (1 | g)", "random effects"),
        ("y ~ x + ", "cannot be read at \\+ after x"),
        ("y ~ ns(x)", r"ns\(x\): it needs df"),
        ("y ~ ns(x, df=3", r"ns\(x, df=3: it cannot be read"),
        ("y ~ bs(k, df=6)", "it needs over 6 distinct values, and has 4"),
        ("y ~ ns(x, knots=[9])", "lie inside the range"),
        ("y ~ x:offset(v)", "an offset cannot be in an interaction"),
        ("y ~ x + y", "is the target"),
        ("log(y) ~ x", "The left of a formula is one column"),
        ("y ~ x ~ v", "one ~"),
        ("y ~ (x + v + w + g + k)**40", "over 5,000 terms"),
    ],
)
def test_a_mistake_is_pointed_at(people, formula, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(people, formula)


def test_a_dot_passes_over_what_is_no_feature_and_a_model_may_have_no_terms(people):
    table = people.assign(id=[f"p{at}" for at in range(len(people))], count=2)
    result = tl.fit(table, "y ~ . - k + offset(log(w))", sample_weight="count")
    assert result.terms == ["x", "v", "g[b]", "g[c]"] and "id" in result.notices[0]
    empty = tl.fit(people, "y ~ 1", folds=2)
    np.testing.assert_allclose(probabilities(empty, people), people.y.mean())
    assert "(Intercept)" in empty.summary()


def test_an_offset_may_be_a_column_and_is_saved(people, tmp_path):
    by_values = tl.fit(people, "y", features=["x"], offset=people.v)
    tl.fit(people[["y", "x", "v"]], "y", offset="v").save(tmp_path)
    expected = by_values.predict_proba(people, offset=people.v)[:, 1]
    np.testing.assert_allclose(probabilities(tl.load(tmp_path), people), expected, rtol=1e-12)
    loss = by_values.evaluate(people, offset=people.v)["log_loss"]
    assert tl.load(tmp_path).evaluate(people)["log_loss"] == pytest.approx(loss)
    with pytest.warns(UserWarning, match="could not be scored.*v is missing"):
        assert tl.load(tmp_path).predict(people[:1].assign(v=np.nan))[0] is None


def test_new_rows_with_an_unseen_level_or_an_undefined_term(people):
    result, rows = tl.fit(people, RICH), people[:4]
    shares = people.g.value_counts(normalize=True)
    expected = sum(share * result.logits(rows.assign(g=level)) for level, share in shares.items())
    with pytest.warns(UserWarning, match="unseen level"):
        np.testing.assert_allclose(result.logits(rows.assign(g="new")), expected, rtol=1e-10)
    with pytest.warns(UserWarning):
        table = result.predict_table(
            rows.assign(w=[1, 0, 2, 3], g=[*"abzc"]), explain=True, interval=0.9
        )
    assert table["note"][1] == "log(w) is not finite" and table["lower"].is_null().sum() == 1
    total = table.select(pl.sum_horizontal("^share_.*$")).to_numpy()[[0, 2, 3], 0]
    np.testing.assert_allclose(1 / (1 + np.exp(-total)), table["p_1"].drop_nulls())


def test_each_fold_learns_its_own_knots_and_rare_levels(people):
    people["g"] = np.where(np.arange(900) < 47, np.where(np.arange(900) < 12, "d", "e"), people.g)
    fold, options = np.arange(900) % 3, {"formula": "y ~ ns(x, df=4) + g", "min_count": 30}
    result = tl.fit(people, folds=fold, **options)
    assert result.terms[-2:] == ["g[d]", "g[e]"]  # one rare level alone keeps its name
    for held_out in range(3):
        alone = tl.fit(people[fold != held_out], **options)
        assert "g[e]" not in alone.terms
        expected = probabilities(alone, people[fold == held_out])
        np.testing.assert_allclose(result.held_out_proba[fold == held_out, 1], expected, atol=1e-7)


def test_a_fold_pools_levels_that_are_rare_in_it_alone(people):
    people.loc[:43, "g"] = [*"ddee"] * 11
    fold = np.arange(900) % 2
    result = tl.fit(people, "y ~ g", min_count=20, folds=fold)
    alone = tl.fit(people[fold == 0], "y ~ g", min_count=20)
    assert "g[e]" in result.terms and "g[(other)]" in alone.terms
    np.testing.assert_allclose(
        result.held_out_proba[fold == 1, 1], probabilities(alone, people[fold == 1])
    )


def test_a_pooled_level_is_known_to_a_saved_model(people, tmp_path):
    people.loc[:9, "g"] = [*"ddddeeefff"]
    tl.fit(people, "y", min_count=10).save(tmp_path)
    pooled = people.assign(g=people.g.replace([*"def"], "rare"))
    expected = probabilities(tl.fit(pooled, "y"), pooled)
    np.testing.assert_allclose(probabilities(tl.load(tmp_path), people), expected, atol=1e-9)


def test_whole_weights_are_copies_for_knots_too(people):
    weighted = tl.fit(people, RICH, sample_weight=people.k.to_numpy())
    repeated = tl.fit(people.loc[people.index.repeat(people.k)], RICH)
    pd.testing.assert_frame_equal(weighted.table(), repeated.table(), rtol=1e-6)
    pd.testing.assert_frame_equal(weighted.effects(), repeated.effects(), rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_stream_gives_the_same_answers(people, small_pieces, device):
    people.loc[[3, 500], "x"] = np.nan
    batches = tl.Batches([people[at : at + 170] for at in range(0, 900, 170)])
    whole, streamed = tl.fit(people, RICH), tl.fit(batches, RICH, device=device)
    for question in ("table", "effects", "anova", "vif"):
        found = getattr(streamed, question)().to_pandas()
        pd.testing.assert_frame_equal(found, getattr(whole, question)(), rtol=1e-5)
    found, expected = streamed.influence().to_pandas(), whole.influence()
    pd.testing.assert_frame_equal(found.iloc[:, :4], expected.iloc[:, :4], rtol=1e-5)


def test_interactions_with_many_levels_stay_sparse():
    rng, n = np.random.default_rng(0), 20_000
    frame = pd.DataFrame({"g": rng.integers(3000, size=n), "x": rng.standard_normal(n)})
    result = tl.fit(frame.assign(y=frame.x > rng.logistic(size=n)), "y ~ C(g) * x", alpha=0.01)
    values = {"g": np.zeros(n, int), "x": frame.x.to_numpy()}
    assert len(result.terms) > 5900 and result.design.encode(values, n).nnz <= 3 * n


def test_effects_are_differences_of_predictions(people):
    result = tl.fit(people, RICH + " + x:w")
    found = result.effects().set_index("term")["estimate"]

    def average(**columns):
        return probabilities(result, people.assign(**columns)).mean()

    for name in "xw":
        slope = (
            average(**{name: people[name] + 1e-6}) - average(**{name: people[name] - 1e-6})
        ) / 2e-6
        assert found[name] == pytest.approx(slope, rel=1e-5)
    assert found["k[3]"] == pytest.approx(average(k=3) - average(k=1))
    curve = result.curves("w")["w"]
    assert curve.mean[5, 0] == pytest.approx(average(w=curve.values[5]))
    assert (curve.lower < curve.mean).all() and (curve.mean < curve.upper).all()
    assert {"coefficients", "effect_x", "effect_g", "roc"} <= {*result.plot()}
    assert pickle.loads(pickle.dumps(result)).effects().equals(result.effects())


def test_effects_go_through_polynomial_terms_of_an_array(people):
    X = people[["x", "w"]].to_numpy()
    found = tl.fit(X, people.y, degree=2).effects()
    expected = tl.fit(people, "y ~ x * w + I(x**2) + I(w**2)").effects()
    np.testing.assert_allclose(
        found["estimate", "std_error"], expected[["estimate", "std_error"]], 1e-6
    )


def test_a_saved_formula_still_opens_whole():
    model = tl.load(ROOT / "tests/fixtures/format2_formula.safetensors")
    rows = pd.read_csv(ROOT / "tests/fixtures/format2_formula.csv")
    with pytest.warns(UserWarning, match="unseen level"):
        table = model.predict_table(rows, interval=0.95)
    np.testing.assert_allclose(
        table["p_1", "lower", "upper"], rows[["p_1", "lower", "upper"]], 1e-10
    )


def test_the_terminal_answers_questions_and_keeps_the_run_if_one_fails(command, people, tmp_path):
    people.to_csv("people.csv", index=False)
    train = "train", "people.csv", "--formula", "y ~ g * x + offset(v)", "--folds", 0
    asked = "--anova", "--effects", "--vif", "--influence", "--test", "g[b] = g[c]", "--level", 0.9
    report = command(*train, *asked, "--cluster", "k", "--json", "--out", "run").json
    expected = tl.fit(people, "y ~ g * x + offset(v)", cluster="k")
    for name, frame in ("anova", expected.anova()), ("effects", expected.effects(level=0.9)):
        found = pd.DataFrame(report["asked"][name])[frame.columns]
        pd.testing.assert_frame_equal(found, frame)
    written = pd.read_csv("run/coefficients.csv", dtype={"output": str})
    pd.testing.assert_frame_equal(written, expected.table(level=0.9))
    assert len(pd.read_csv("run/influence.csv")) == 900
    rows = pd.DataFrame(command("predict", "run", "people.csv", "--interval", 0.9).table)
    limits = expected.predict_table(people, interval=0.9)["upper"]
    np.testing.assert_allclose(rows["upper"].astype(float), limits)
    failed = command(*train, "--test", "g[z] = 0", "--out", "other")
    assert failed.code == 2 and "no term 'g[z]'" in failed.err and tl.load("other").terms
