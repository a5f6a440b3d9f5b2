import subprocess
import sys
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import oracle
import pytest
from sklearn.model_selection import KFold
from test_streaming import assert_same, batches

import torch_logreg as tl
from torch_logreg.fitting import estimator


class Stopped(BaseException):
    pass


@pytest.fixture
def interrupt(monkeypatch, tmp_path):
    """Runs a fit that is stopped after so many checkpoints. Returns the file."""
    from torch_logreg.runs import resuming

    monkeypatch.setattr(resuming, "_MIN_INTERVAL", 0)
    monkeypatch.setattr(resuming, "_MAX_SHARE_OF_TIME", 1e9)
    write, path = resuming.write_tensor_file, tmp_path / "progress"

    def run(count, *data, **options):
        seen = []

        def write_then_stop(*arguments):
            write(*arguments)
            # The one that only marks the start does not count.
            seen.extend(["step"] * any(key.endswith("iteration") for key in arguments[2]))
            if len(seen) == count:
                raise Stopped

        with monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(resuming, "write_tensor_file", write_then_stop)
            tl.fit(*data, checkpoint=path, **options)
        return path

    return run


@pytest.mark.parametrize(
    ("family", "options", "count"),
    [
        ("binomial", {}, 3),
        ("poisson", {"solver": "gd", "max_iter": 12}, 6),
        ("binomial", {"solver": "sgd", "max_iter": 6, "seed": 3}, 4),
        ("multinomial", {"solver": "lbfgs", "alpha": 0.01}, 5),
        ("ovr", {"alpha": 0.01, "l1_ratio": 1.0, "folds": 2}, 7),
    ],
)
def test_a_resumed_fit_goes_on_to_the_same_answer(interrupt, family, options, count):
    X, y = oracle.synthetic(family)
    X[:, 3] = np.arange(300) == 0  # which separates, so the diagnosis has to be kept as well
    path = interrupt(count, X, y, family, **options)
    resumed = tl.fit(X, y, family, checkpoint=path, resume=True, **options)
    assert_same(resumed, tl.fit(X, y, family, **options))
    assert resumed.history[0].iteration > 0 and not path.exists()


def test_finished_folds_are_not_fitted_again(interrupt, monkeypatch):
    X, y = oracle.synthetic("binomial")
    options = {"alpha": "cv", "n_alphas": 4, "folds": 3}
    expected = tl.fit(X, y, **options)
    path = interrupt(15, batches(X, y), **options)
    solve, calls = estimator.solve, []
    monkeypatch.setattr(estimator, "solve", lambda *a: calls.append(1) or solve(*a))
    assert_same(tl.fit(batches(X, y), checkpoint=path, resume=True, **options), expected)
    assert 1 < len(calls) <= 9  # of 13


def test_the_separation_test_is_resumed_too(interrupt):
    X, y = oracle.synthetic("binomial")
    X[:, 3] = np.arange(300) == 0
    path, unbroken = interrupt(5, X, y), tl.fit(X, y)
    resumed = tl.fit(X, y, checkpoint=path, resume=True)
    assert_same(resumed, unbroken)
    assert resumed.passes <= unbroken.passes - 6


def test_folds_that_were_drawn_anew_are_fitted_anew(interrupt):
    X, y = oracle.synthetic("binomial", 60)
    splitter = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    path = interrupt(9, X, y, alpha=0.01, folds=splitter)
    expected = tl.fit(X, y, alpha=0.01, folds=deepcopy(splitter))
    assert_same(tl.fit(X, y, alpha=0.01, folds=splitter, checkpoint=path, resume=True), expected)


def test_other_data_or_settings_are_refused(interrupt):
    X, y = oracle.synthetic("binomial")
    path = interrupt(2, X, y, alpha=0.1)
    for changes, message in [
        ({"alpha": 0.2}, "alpha was 0.1 and is 0.2"),
        ({"X": X + (X == X[5, 1]) * 1e-9}, "data has changed"),
        ({"y": np.roll(y, 1)}, "data has changed"),
        ({"sample_weight": 1 + y}, "data has changed"),
        ({"resume": False}, "resume=True"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            tl.fit(**{"X": X, "y": y, "alpha": 0.1, "checkpoint": path, "resume": True} | changes)
    with pytest.raises(tl.InputError, match="not a torch_logreg model"):
        tl.load(path)
    assert tl.fit(X, y, alpha=0.1, checkpoint=path, resume=True).converged


def test_after_a_kill(command):
    train = (
        "train --dataset iris --solver sgd --batch-size 4 --max-iter 120 --folds 0 --json".split()
    )
    with subprocess.Popen([sys.executable, "-m", "torch_logreg", *train]) as process:
        deadline = time.monotonic() + 100
        while not (found := list(Path().glob("runs/*/checkpoint.safetensors"))):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.01)
        process.kill()
    folder = found[0].parent

    assert "--resume" in command(*train, "--out", folder).err
    assert "seed was 0 and is 1" in command(*train, "--resume", "--seed", "1").err
    assert_same(command(*train, "--resume").json, command(*train, "--out", "unbroken").json, 1e-9)
    left = {path.name for path in folder.iterdir() if not path.name.startswith("events")}
    assert left == {"model.safetensors", "summary.json", "coefficients.csv"}
    assert "never overwritten" in command(*train, "--resume", "--out", folder).err
