"""`compare`, and the tables and thresholds of `evaluate`, on synthetic rows."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

import torch_logreg as tl


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((2, 500))
    z = a + b / 2 - 1
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "tied": a.round(),
            "y": np.where(rng.logistic(z) > 0, "yes", "no"),
            "kind": np.array(["p", "q", "r"])[np.digitize(rng.logistic(z), [-2, 0])],
            "count": rng.poisson(np.exp(z / 2) * rng.gamma(2, 1, 500)),
            "w": rng.integers(0, 4, 500),
        }
    )


@pytest.fixture
def pair(rows):
    return [tl.fit(rows, "y", features=features) for features in (["tied"], ["a", "b"])]


def probabilities(models, rows):
    return [model.predict_proba(rows).numpy() for model in models]


def delong(true, first, second):
    """The error of the difference of two AUCs, from every pair of a positive and a negative."""
    wins = [(np.sign(p[true][:, None] - p[~true]) + 1) / 2 for p in (first, second)]
    covariance = sum(
        np.cov([w.mean(axis) for w in wins]) / wins[0].shape[1 - axis] for axis in (0, 1)
    )
    return np.sqrt([1, -1] @ covariance @ [1, -1])


def assert_same_scores(found, expected):
    ours, theirs = found["models"][1], expected["models"][1]
    for name in "log_loss", "roc_auc", "log_loss_difference", "roc_auc_difference":
        assert ours[name] == pytest.approx(theirs[name])


def test_differences_have_paired_errors(rows, pair):
    found, true = tl.compare(pair, rows)["models"], (rows.y == "yes").to_numpy()
    p = [each[:, 1] for each in probabilities(pair, rows)]
    for model, own in zip(found, p):
        assert model["log_loss"] == pytest.approx(metrics.log_loss(true, own))
        assert model["roc_auc"] == pytest.approx(metrics.roc_auc_score(true, own))
    change = np.diff([-np.log(np.where(true, own, 1 - own)) for own in p], axis=0)[0]
    loss = found[1]["log_loss_difference"]
    expected = stats.norm.interval(0.95, change.mean(), stats.sem(change))
    assert (loss["lower"], loss["upper"]) == pytest.approx(expected)
    assert found[1]["roc_auc_difference"]["std_error"] == pytest.approx(delong(true, *p))
    assert tl.compare(pair[:1] * 2, rows)["models"][1]["roc_auc_difference"]["p_value"] == 1


def test_the_positive_class_and_the_order_of_classes_do_not_matter(rows, pair):
    flipped = tl.fit(rows, "y", features=["a", "b"], positive="no")
    assert_same_scores(tl.compare([pair[0], flipped], rows), tl.compare(pair, rows))
    models = [tl.fit(rows, "kind", features=features) for features in (["tied"], ["a", "b"])]
    turned = tl.fit(rows, "kind", features=["a", "b"], classes=["r", "p", "q"])
    found = tl.compare([models[0], turned], rows)["models"][1]
    p = probabilities(models, rows)
    areas = [metrics.roc_auc_score(rows.kind, own, multi_class="ovr") for own in p]
    assert found["log_loss"] == pytest.approx(metrics.log_loss(rows.kind, p[1]))
    assert found["roc_auc_difference"]["estimate"] == pytest.approx(areas[1] - areas[0], abs=1e-5)


def test_weights_and_trials_count_as_their_rows_would(rows, pair):
    expected = tl.compare(pair, rows.loc[rows.index.repeat(rows.w)])
    assert_same_scores(tl.compare(pair, rows, sample_weight="w"), expected)
    weighted = tl.fit(rows, "y", features=["a"], sample_weight="w")
    first = tl.compare([pair[0], weighted], rows)["models"][0]
    assert first["log_loss"] == pytest.approx(expected["models"][0]["log_loss"])

    groups = rows.assign(n=rows.w + 1, k=np.minimum(rows["count"], rows.w + 1))
    models = [tl.fit(groups, "k", features=[name], trials="n") for name in ("tied", "b")]
    each = groups.loc[groups.index.repeat(groups.n)]
    each = each.assign(k=(each.groupby(level=0).cumcount() < each.k).astype(int), n=1)
    assert_same_scores(tl.compare(models, groups), tl.compare(models, each))


def test_sampling_weights_have_no_scale(rows, pair):
    assert_same_scores(
        tl.compare(pair, rows, sample_weight=np.full(500, 0.01)), tl.compare(pair, rows)
    )
    found, expected = (
        pair[1].evaluate(rows, sample_weight=np.full(500, 7.5)),
        pair[1].evaluate(rows),
    )
    assert found["roc_auc_interval"] == pytest.approx(expected["roc_auc_interval"])
    assert found["calibration"][3]["upper"] == pytest.approx(expected["calibration"][3]["upper"])


def test_means_share_one_deviance(rows):
    families = "negative-binomial", "poisson"
    models = [tl.fit(rows, "count", features=["a"], family=family) for family in families]
    found = tl.compare(models, rows)
    assert found["deviance_of"] == "poisson"
    for model, own in zip(found["models"], models):
        expected = metrics.mean_poisson_deviance(rows["count"], own.predict(rows))
        assert model["deviance"] == pytest.approx(expected)


def test_other_targets_are_refused(rows, pair):
    other = tl.fit(rows, "kind", features=["a"])
    with pytest.raises(tl.InputError, match="model 1 predicts 'y', and model 2 predicts 'kind'"):
        tl.compare([pair[0], other], rows)
    with pytest.raises(tl.InputError, match="predicts the classes"):
        tl.compare([pair[0], other], rows, "y")
    with pytest.raises(tl.InputError, match="two models or more"):
        tl.compare(pair[:1], rows)


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_the_terminal_compares_the_rows_that_all_can_score(
    command, monkeypatch, small_pieces, rows, pair, stream
):
    for name, model in zip(("small", "large"), pair):
        model.save(f"{name}.safetensors")
    holed = rows.assign(b=rows.b.where(rows.index >= 20), tied=rows.tied.where(rows.index < 490))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(holed.to_csv().encode())))
    runs = "small.safetensors", "large.safetensors"
    found = command("compare", *runs, "-", "--strict", "--json", *stream).json
    assert (found["n_rows"], found["n_skipped"]) == (470, 30)
    assert_same_scores(found, tl.compare(pair, rows[20:490]))
    rows.to_csv("rows.csv")
    assert "better" in command("compare", *runs, "rows.csv").out


def test_calibration_and_lift(rows, pair):
    found, true = pair[1].evaluate(rows), (rows.y == "yes").to_numpy()
    table, p = pd.DataFrame(found["calibration"]), probabilities(pair, rows)[1][:, 1]
    expected = calibration_curve(true, p, n_bins=10, strategy="quantile")
    np.testing.assert_allclose([table.observed, table.predicted], expected)
    expected = proportion_confint(table.events, table.rows, method="wilson")
    np.testing.assert_allclose([table.lower, table.upper], expected, atol=1e-12)
    lift, events = pd.DataFrame(found["lift"]), true[np.argsort(-p)].reshape(10, -1).sum(1)
    np.testing.assert_allclose(lift.lift, events / events.mean())
    np.testing.assert_allclose(lift.cumulative_capture, events.cumsum() / events.sum())

    points = pair[1].plot([])["calibration"].axes[0].containers[0].lines[0].get_xydata()
    np.testing.assert_allclose(points[::-1], table[["predicted", "observed"]])


def test_ties_share_a_bin(rows, pair):
    table, p = pair[0].evaluate(rows)["calibration"], probabilities(pair, rows)[0][:, 1]
    assert len(table) < 10
    for row in table:
        assert row["rows"] == ((p > row["lowest"] - 1e-9) & (p < row["highest"] + 1e-9)).sum()


def test_costs_give_a_threshold_that_predict_takes(command, rows, pair):
    pair[1].save("model.safetensors")
    rows.to_csv("rows.csv")
    given = "model.safetensors", "rows.csv"
    found = command("evaluate", *given, "--cost-fp", 1, "--cost-fn", 4, "--json").json["metrics"]
    called = [row["prediction"] for row in command("predict", *given, "--threshold", 0.2).table]
    assert called == np.where(probabilities(pair, rows)[1][:, 1] > 0.2, "yes", "no").tolist()
    assert called == pair[1].predict(rows, threshold=0.2).tolist() and pair[1].threshold == 0.5
    confusion = metrics.confusion_matrix(rows.y, called)
    assert (found["threshold"], found["confusion_matrix"]) == (0.2, confusion.tolist())
    assert found["cost"]["mean"] == pytest.approx((confusion[0, 1] + 4 * confusion[1, 0]) / 500)
    assert found["cost"]["all_negative"] == pytest.approx(4 * (rows.y == "yes").mean())
    shown = command("evaluate", *given, "--cost-fp", 1, "--cost-fn", 4, "--threshold", "f1").out
    assert all(words in shown for words in ("also chose", "always yes", "Calibration", "Lift"))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("y", {"threshold": 1.5}, "from 0 to 1"),
        ("y", {"threshold": float("nan")}, "from 0 to 1"),
        ("y", {"cost_fp": 1}, "false negative too"),
        ("y", {"cost_fp": 0, "cost_fn": 1}, "above zero"),
        ("kind", {"threshold": 0.3}, "two classes"),
    ],
)
def test_bad_thresholds_and_costs(rows, target, options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(rows, target, features=["a"]).evaluate(rows, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_neither_rounding_nor_overflow_gives_a_verdict():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(200)
    rows = {"x": x, "y": x + rng.logistic(size=200) > 0}
    model, flipped, constant = (
        tl.fit(pd.DataFrame(rows), formula, positive=positive)
        for formula, positive in (("y ~ x", True), ("y ~ x", False), ("y ~ 1", True))
    )
    for n in 50, 100, 200:
        found = tl.compare([model, flipped], pd.DataFrame(rows)[:n])["models"][1]
        assert found["roc_auc_difference"]["p_value"] == 1
    found = tl.compare([constant, model], pd.DataFrame(rows | {"x": x * 1e200}))
    assert found["models"][1]["log_loss_difference"]["upper"] is None
    assert "worse" not in repr(found)
