"""The events are read back, and their values checked."""

import subprocess
import sys
import time

import numpy as np
import oracle
import pytest
from PIL import Image
from sklearn.metrics import log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter

import torch_logreg as tl
from torch_logreg.results.lettering import Lettering

X, Y = oracle.synthetic("binomial", 400, 2)


def events(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "histograms": 0}).Reload()


def test_the_events_hold_the_fit(tmp_path):
    names = ["a|b __c__", "$x_{$ <b>"]
    result = tl.fit(
        X[:300], Y[:300], valid=(X[300:], Y[300:]), feature_names=names, log_dir=tmp_path
    )
    found = events(tmp_path)

    def curve(tag):
        return [event.value for event in found.Scalars(tag)]

    assert curve("solver/gap") == pytest.approx([record.gap for record in result.history])
    assert curve("solver/gradient_norm") == pytest.approx([r.gradient_norm for r in result.history])
    assert curve("solver/step_size") == [1] * result.n_iter
    assert max(curve("solver/autograd_difference")) < 1e-14
    p = result.predict_proba(X)[:, 1].numpy()
    assert curve("loss/training")[-1] == pytest.approx(log_loss(Y[:300], p[:300]))
    assert curve("loss/validation")[-1] == pytest.approx(log_loss(Y[300:], p[300:]), rel=1e-5)
    assert curve("accuracy/validation")[-1] == pytest.approx(result.metrics["accuracy"])
    by_passes = found.Scalars("by_passes/loss")
    assert [e.step for e in by_passes] == [round(record.passes) for record in result.history]
    assert curve("by_milliseconds/loss") == curve("loss/with_penalty")
    assert curve("summary/roc_auc") == [pytest.approx(result.metrics["roc_auc"])]
    standardised = result.coef.numpy() * X[:300].std(0)
    assert found.Histograms("weights/standardised")[-1].histogram_value.sum == pytest.approx(
        standardised.sum(), rel=1e-5
    )

    true, false = make_ndarray(found.Tensors("precision_recall")[0].tensor_proto)[:2, 63]
    assert (true, false) == (Y[300:][p[300:] >= 0.5].sum(), (1 - Y[300:])[p[300:] >= 0.5].sum())
    text = found.Tensors("summary/text_summary")[0].tensor_proto.string_val[0].decode()
    assert text.splitlines() == [line and "    " + line for line in result.summary().splitlines()]
    start = found.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert parse_session_start_info_plugin_data(start).hparams["solver"].string_value == "auto"

    figures = {
        "calibration",
        "coefficients",
        "confusion_matrix",
        "decision_boundary",
        "loss",
        "roc",
    }
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    assert set(found.Tags()["images"]) == {f"plots/{name}" for name in figures}
    assert not any(path.is_dir() for path in tmp_path.iterdir())  # one run, not two
    with pytest.raises(tl.InputError, match="already holds a run"):
        tl.fit(X, Y, log_dir=tmp_path)


def test_every_solver_writes_the_same_tags(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    tags = set()
    for solver in "auto", "gd", "sgd", "lbfgs", "newton", "newton-autograd":
        tl.fit(X, Y, solver=solver, max_iter=30, folds=2, log_dir=tmp_path / solver)
        tags.add(frozenset(events(tmp_path / solver).Tags()["scalars"]))
    assert len(tags) == 1 and {"loss/validation", "solver/autograd_difference"} <= tags.pop()


def test_a_callers_writer_is_left_open(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        tl.fit(*oracle.synthetic("poisson"), "poisson", log_dir=writer)
        writer.add_scalar("mine", 1)
    assert len(list(tmp_path.glob("events*"))) == 1
    assert {"mine", "summary/rmse"} <= set(events(tmp_path).Tags()["scalars"])


@pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph, or a layout that collapses
def test_figures_hold_many_classes_and_long_chinese_names(tmp_path):
    X, y = oracle.synthetic("multinomial", 1500, 8, classes=100)
    labels, names = (
        [f"类别{k}" + "很长的名字" * 9 for k in y],
        [f"{'long name ' * 12}{j}" for j in range(8)],
    )
    tl.fit_cv(X, labels, [1, 0.1], folds=2, feature_names=names, log_dir=tmp_path)
    assert len(pictures := list(tmp_path.glob("*.png"))) == 6
    assert all(np.asarray(Image.open(path)).std() > 10 for path in pictures)


def test_a_name_that_no_font_can_draw_gets_a_stand_in(monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    lettering = Lettering(["年龄", "âge"])
    assert [lettering.label(name, "term 1") for name in ("年龄", "âge")] == ["term 1", "âge"]


def test_without_a_log_dir_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = tl.fit(X, Y)
    assert not list(tmp_path.iterdir()) and result.metrics is None
    assert all(record.autograd_difference is None for record in result.history)


def test_cross_validation_is_shown_as_it_goes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    monkeypatch.setattr("torch_logreg.runs.run._PATIENCE", 0)
    written = []
    with SummaryWriter(tmp_path) as writer:

        def look(progress):  # the final fit comes after the folds
            writer.flush()
            written.append([e.value for e in events(tmp_path).Scalars("cv/loss_fold_2")])

        result = tl.fit_cv(X, Y, [1, 0.1, 0.01], folds=2, log_dir=writer, callback=look)
    assert written[0] == pytest.approx(result.cv.fold_scores[1])
    assert "Fold 1 of 2" in capsys.readouterr().err
    tl.fit_cv(X, Y, progress=False), tl.fit(X, Y)
    assert not capsys.readouterr().err


def test_a_killed_runs_folder_can_be_used_again(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    program = (
        "import os, torch, torch_logreg as tl; X = torch.randn(99, 2); tl.fit(X, X[:, 0] > 0, "
    )
    program += f"log_dir={str(tmp_path)!r}, callback=lambda p: "
    program += "p.record.iteration > 8 and os.kill(os.getpid(), 9))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9

    def second_run(progress):
        with pytest.raises(tl.InputError, match="Another run is writing"):
            tl.fit(X, Y, log_dir=tmp_path)

    time.sleep(1)  # event files are read in the order of the second in their names
    result = tl.fit(X, Y, log_dir=tmp_path, callback=second_run)
    assert len(events(tmp_path).Scalars("loss/training")) == len(result.history)
    assert not list(tmp_path.glob(".*"))


def test_the_loss_figure_leaves_out_a_separated_attempt(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(
        "torch_logreg.runs.figures._loss_curves", lambda _, losses: drawn.update(losses)
    )
    y = X[:, 0] > X[:, 0].mean()
    result = tl.fit(X, y, log_dir=tmp_path)
    assert result.fallback
    steps, losses = zip(*drawn["training"])
    assert steps == tuple(range(len(steps))) and len(steps) < len(result.history)
    assert losses[-1] == pytest.approx(log_loss(y, result.predict_proba(X)))
