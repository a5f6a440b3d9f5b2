"""Tables of counts, and held-out figures that the folds themselves must not distort."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import LeaveOneOut

import torch_logreg as tl

SMOKERS = pd.DataFrame(
    {"smoker": ["no", "no", "yes", "yes"], "ill": [0, 1, 0, 1], "n": [900, 100, 600, 400]}
)
GROUPED = pd.DataFrame({"smoker": ["no", "yes"], "ill": [100, 400], "n": 1000})
DOSES = pd.DataFrame({"dose": [1, 2, 3, 4], "share": [0.1, 0.3, 0.6, 0.9], "n": 50})


@pytest.mark.parametrize(
    "data",
    [
        {"X": SMOKERS, "y": "ill", "sample_weight": "n"},
        {"X": GROUPED, "y": "ill", "trials": "n"},
        {"X": [[0], [0], [1], [1]], "y": SMOKERS["ill"], "sample_weight": SMOKERS["n"]},
        {"X": tl.Batches([SMOKERS[:1], SMOKERS[1:]]), "y": "ill", "sample_weight": "n"},
    ],
)
def test_a_count_table_is_judged_as_its_rows_would_be(data):
    rows = tl.fit(
        SMOKERS.loc[SMOKERS.index.repeat(SMOKERS["n"]), ["smoker", "ill"]], "ill", folds=5
    )
    found = tl.fit(**data, folds=5).metrics
    assert found["roc_auc"] == pytest.approx(rows.metrics["roc_auc"], abs=0.015)
    assert found["log_loss"] == pytest.approx(rows.metrics["log_loss"], abs=0.003)
    assert np.sum(found["confusion_matrix"]) == pytest.approx(2000)
    assert tl.fit_cv(**data).coef.item() == pytest.approx(np.log(6), abs=0.05)


def test_rows_stay_whole_unless_they_are_a_tables_counts(frame):
    for x, weight in (frame["x"].round(), 2.5), (frame["x"], 2):
        table = frame.assign(x=x)
        weighted = tl.fit(table, "y", sample_weight=np.full(600, weight), folds=5).metrics
        assert weighted["log_loss"] == pytest.approx(
            tl.fit(table, "y", folds=5).metrics["log_loss"]
        )
    whole = tl.fit(SMOKERS, "ill", sample_weight="n", groups=range(4), folds=2)
    assert not any("shared" in notice for notice in whole.notices)


def test_shares_beside_trials_are_read_as_shares(command):
    DOSES.to_csv("d.csv", index=False)
    run = command("train", "d.csv", "--target", "share", "--trials", "n", "--json", "--out", "run")
    assert run.json["coefficients"]["share"]["dose"] == pytest.approx(1.424, abs=1e-3)
    assert "share of successes" in run.err
    counted = tl.fit(DOSES.assign(share=[5, 15, 30, 45]), "share", trials="n")
    assert run.json["log_likelihood"] == pytest.approx(counted.log_likelihood)

    # Rows of nothing but 0 and 1 are read as the others are, in a stream and in a later file.
    ends = pd.DataFrame({"dose": [0, 9], "share": [0, 1], "n": 50})
    as_counts = ends.assign(share=[0, 50])
    assert tl.load("run").evaluate(ends)["brier"] == pytest.approx(
        counted.evaluate(as_counts)["brier"]
    )
    parts = [(t[["dose"]].to_numpy(), t["share"], {"trials": t["n"]}) for t in (ends, DOSES)]
    expected = tl.fit(pd.concat([ends, DOSES]), "share", trials="n")
    torch.testing.assert_close(tl.fit(tl.Batches(parts)).coef, expected.coef)


@pytest.mark.parametrize("classes", [2, 3])
def test_leaving_one_out_does_not_rank_by_the_folds_intercepts(classes):
    def auc(seed):
        X, y = np.random.default_rng(seed).standard_normal((60, 3)), np.arange(60) % classes
        return tl.fit(X, y, alpha=10, folds=LeaveOneOut()).metrics["roc_auc"]

    assert np.mean([auc(seed) for seed in range(8)]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("as_frame", [False, True])
def test_an_offset_cannot_be_forgotten(frame, as_frame, tmp_path):
    X, y, offset = frame[["x"]], frame["y"], np.sin(np.arange(600))
    X = X if as_frame else X.to_numpy()
    result = tl.fit(X, y, offset=offset, valid=(X, y, {"offset": offset}))
    assert result.metrics["log_loss"] == pytest.approx(result.objective)
    result.save(tmp_path)
    for call in [
        lambda: tl.load(tmp_path).evaluate(X, y),
        lambda: tl.fit(X, y, offset=offset, valid=(X, y)),
    ]:
        with pytest.raises(tl.InputError, match="fitted with an offset"):
            call()
    with pytest.warns(UserWarning, match="taken as zero"):
        result.predict(X)


def test_the_baseline_predicts_the_training_rate(frame, tmp_path):
    rate, ill = frame["y"].mean(), frame[frame["y"] == 1]
    result = tl.fit(frame, "y", valid=ill, class_weight={1: 9})
    result.save(tmp_path)
    for metrics in result.metrics, tl.load(tmp_path).evaluate(ill):
        assert metrics["baseline"]["log_loss"] == pytest.approx(-np.log(rate))


@pytest.mark.parametrize("weights", [[900.5, 100, 600, 400], SMOKERS["n"] / 2000])
def test_a_table_whose_counts_have_fractions(weights):
    result = tl.fit_cv(SMOKERS[["smoker", "ill"]], "ill", sample_weight=weights)
    assert result.coef.item() == pytest.approx(np.log(6), abs=0.1)
    assert result.metrics["roc_auc"] == pytest.approx(0.69, abs=0.04)


def test_percentages_beside_trials_get_a_notice():
    assert "counts" in tl.fit(DOSES.assign(share=[5.5, 15, 30, 45]), "share", trials="n").notices[0]
