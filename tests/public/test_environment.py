"""Full disks, read-only installs, forks, terminals and unusual devices."""

import errno
import importlib
import os
import pty
import resource
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import matplotlib
import oracle
import pytest
import torch
from stand_in import standing_in

import torch_logreg as tl
from torch_logreg.kernels import backend

PROGRAM = [sys.executable, "-m", "torch_logreg"]


def python(program, **options):
    arguments = [sys.executable, "-c", textwrap.dedent(program)]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=120, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.fixture
def trained(frame, command):
    frame.assign(name="\x1b[2Jclear").to_csv("d.csv", index=False)
    command("train", "d.csv", "--target", "y", "--out", "run")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_behind_stdout_is_reported(trained, unbuffered):
    with open("out.csv", "wb") as out:
        run = subprocess.run(
            [*PROGRAM, "predict", "run", "d.csv"],
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        )
    assert (run.returncode, run.stderr) == (2, b"Error: File too large\n")


def test_a_replaced_file_keeps_its_mode(trained, command):
    Path("out.csv").touch(0o600)
    assert command("predict", "run", "d.csv", "--out", "out.csv").code == 0
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600 and Path("out.csv").stat().st_size


def test_a_terminal_is_sent_no_escape_code(trained, command):
    Path("one.csv").write_text("x,name\n1,\x1b[2Jclear\n")
    ours, theirs = pty.openpty()
    command("predict", "run", "one.csv", "--keep", "name", "--out", os.ttyname(theirs))
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(ours, 1000)
    assert b"\\x1b[2Jclear" in shown and b"\x1b" not in shown


def test_resuming_clears_what_a_killed_save_left(frame, command):
    frame.to_csv("d.csv")
    Path("run").mkdir()
    for name in ".running", ".0123abcd.partial":
        Path("run", name).touch()
    assert command("train", "d.csv", "--target", "y", "--out", "run", "--resume").code == 0
    assert not [*Path("run").glob(".*")]


def test_a_rank_that_its_launcher_ends_says_so(tmp_path):
    program = """
        import os, signal, time
        from torch_logreg.cli import main
        main.app = lambda **_: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(60))
        try:
            main.main()
        except SystemExit as ended:
            print(ended.code)
    """
    assert python(program, env=os.environ | {"RANK": "1", "WORLD_SIZE": "2"}) == "2\n"


def test_a_log_gets_a_sign_of_life(frame, command, monkeypatch):
    frame.to_csv("d.csv")
    monkeypatch.setattr("torch_logreg.runs.progress._SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(
        "torch_logreg.runs.progress.ProgressBar.iteration", lambda *_: time.sleep(0.1)
    )
    assert "Fitting, " in command("train", "d.csv", "--target", "y", "--folds", 0).err


def test_a_figure_never_costs_the_model(tmp_path, monkeypatch):
    X, y = oracle.synthetic("binomial")
    monkeypatch.setattr("torch_logreg.results.artist.Artist.roc", lambda *_: 1 / 0)
    with matplotlib.rc_context({"text.usetex": True}), pytest.warns(UserWarning, match="roc"):
        assert tl.fit(X, y, log_dir=tmp_path).converged
    assert len([*tmp_path.glob("*.png")]) == 4


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Calls a compiled function that calls one in another file, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    header = "from torch_logreg.core.compiling import compiled\n"
    outer = "from inner import inner\n@compiled()\ndef outer():\n    return inner()"
    (tmp_path / "outer.py").write_text(header + outer)

    def call(value):
        (tmp_path / "inner.py").write_text(f"{header}@compiled()\ndef inner():\n    return {value}")
        for name in "inner", "outer", "torch_logreg.core.compiling":
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        function = importlib.import_module("outer").outer
        return function(), sum(function.stats.cache_hits.values())

    return call


def test_kernels_are_cached_until_any_of_their_files_changes(kernels):
    assert [kernels(1), kernels(1), kernels(2)] == [(1, 0), (1, 1), (2, 0)]


@pytest.mark.parametrize("broken", ["tempfile.TemporaryFile", "os.replace"])
def test_kernels_run_where_their_cache_cannot_be_written(kernels, monkeypatch, broken):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(broken, fail)
    assert [kernels(1), kernels(1)] == [(1, 0), (1, 0)]


def test_a_triton_that_cannot_compile_gives_way_to_torch(monkeypatch):
    def trial(device):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(backend, "import_module", lambda _: type("Trial", (), {"trial": trial}))
    monkeypatch.setattr(backend, "_triton_runs", backend._triton_runs.__wrapped__)
    assert backend.choose_backend("auto", torch.device("cuda"), 10**9) == "torch"


FORKED = """
    import multiprocessing, numpy as np, torch
    import torch_logreg as tl

    def fit(*data):
        try:
            return tl.fit(*data).converged
        except tl.InputError as error:
            return "spawn" in str(error)

    def in_a_fork(*data):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(fit, data).get(60))

    X, y = np.random.default_rng(0).standard_normal((20_000, 40)), np.arange(20_000) % 2
    torch.set_num_threads(2)
"""


def test_a_first_fit_in_a_fork():
    assert python(FORKED + "    torch.tensor(X).exp().sum(); in_a_fork(X, y)") == "True\n"


def test_frames_in_a_fork_never_hang():
    program = """
    import pandas as pd
    numbers = pd.DataFrame(X[:, :3]).assign(y=y)
    text = numbers.assign(town=["a", "b", "c", "c", "c"] * 4000)
    in_a_fork(text, "y")
    tl.fit(text, "y")
    for frame in numbers, text, text.astype({"town": "category"}), numbers.astype({"y": bool}):
        in_a_fork(frame, "y")
    """
    assert python(FORKED + program) == "True\n" * 5


def test_a_default_device_does_not_draw_cpu_data_away(frame, tmp_path):
    X, y = map(torch.tensor, oracle.synthetic("binomial"))
    frame["town"] = ["a", "b", "c"] * 200

    def everything(folder):
        result, table = tl.fit(X, y, folds=3, degree=2), tl.fit(frame, "y", folds=3)
        table.save(tmp_path / folder)
        explained = tl.load(tmp_path / folder).predict_table(frame, explain=True).rows()
        summaries = [fit.to_dict()["std_errors"] for fit in (result, table)]
        solution = tl.differentiable_fit(X, y)[0].tolist()
        return result.metrics, summaries, result.predict(X).tolist(), explained, solution

    with torch.device("meta"):
        found = everything("meta")
    assert found == everything("cpu")


def test_the_stand_in_raises_where_a_gpu_would():
    with standing_in("cuda"):
        here, there = torch.ones(3), torch.ones(3, device="cuda")
        assert (there[1:] * here.sum()).is_cuda and there.cpu().is_cpu
        for mixing in lambda: here + there, lambda: here[there.long()], there.numpy:
            with pytest.raises((RuntimeError, TypeError)):
                mixing()


def test_a_device_without_float64_is_fitted_on_the_cpu():
    X, y = map(torch.tensor, oracle.synthetic("multinomial"))
    X, expected = X.float(), tl.fit(X.float(), y, alpha=0.1, standardize=False).coef.float()
    with standing_in("mps"):
        X, y = X.to("mps").requires_grad_(), y.to("mps")
        head = tl.LogisticRegression(4, 3, device="mps")
        head.fit(X, y, alpha=0.1, standardize=False, sample_weight=torch.ones(300, device="mps"))
        probed = tl.probe(torch.nn.Identity(), [(X, y)], alphas=[0.1], standardize=False).head
        weight, _ = tl.differentiable_fit(X, y, torch.tensor(0.1, device="mps"))
        for found in head.linear.weight, probed.linear.weight, weight:
            assert found.device.type == "mps"
            torch.testing.assert_close(found.cpu(), expected)
        assert tl.check_gradients(head, X, y) and head.hessian(X, y).shape == (15, 15)
