"""Real ranks, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank as scenarios
from conftest import needs_gpu
from test_streaming import assert_same

import torch_logreg as tl


def launch(arguments, ranks=2, device="cpu"):
    """What torchrun does, except that a rank that fails does not have the others killed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "DEVICE": device}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen(
            [sys.executable, *arguments(at)], env=os.environ | shared | {"RANK": str(at)}, **pipes
        )
        for at in range(ranks)
    ]
    try:
        return [(*process.communicate(timeout=200), process.returncode) for process in started]
    finally:
        for process in started:
            process.kill()


def play(scenario, folder, **where):
    ended = launch(lambda at: [scenarios.__file__, scenario, folder / f"{at}.json"], **where)
    assert all(code == 0 for *_, code in ended), ended
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def test_two_ranks_give_the_answer_of_one(tmp_path):
    first, second = play("agree", tmp_path)
    for name in scenarios.CASES:
        X, y, options = scenarios.whole(name)
        assert first[name]["coef"] == second[name]["coef"]
        if name == "sgd":  # whose minibatches are other ones
            np.testing.assert_allclose(first[name]["coef"], tl.fit(X, y).coef, atol=0.05)
        elif name == "wide":  # and so are its folds
            assert 0.5 < first[name]["report"]["alpha"] / tl.fit(X, y).alpha < 2
        else:
            assert_same(first[name]["report"], tl.fit(X, y, **options), 1e-5)


@pytest.mark.parametrize(
    "where", [{}, pytest.param({"ranks": 1, "device": "cuda"}, marks=needs_gpu, id="cuda")]
)
def test_one_small_all_reduce_for_each_pass(tmp_path, where):
    for found in play("traffic", tmp_path, **where):
        # The first pass counts rows and classes, which is a gather and not a sum.
        assert len(found["sums"]) == found["passes"] - 1 <= 8
        targets, *gradients = found["sums"]  # the targets' totals, whatever the columns
        assert targets == 9 and max(gradients) <= 8 and 0 < found["rows"] <= 6000


def test_whatever_ends_one_rank_ends_the_other(tmp_path):
    (told,) = play("failures", tmp_path)
    assert told["bad value"].startswith("InputError: Rank 1: X holds NaN in row 0, column 1")
    assert "4 dense columns, y; others have 3" in told["other width"]
    assert "different settings: alpha" in told["other alpha"]
    assert told["crash"].startswith("RankError: Rank 1: ZeroDivisionError")
    assert "converged=True" in told["slow"]
    assert told["hung"].startswith("RankError: Another rank has not answered for 4 seconds")
    assert told["dead"].startswith("RankError: Another rank has ended")


def test_torchrun(tmp_path, monkeypatch):
    from test_streamed_files import customers, write_shards

    monkeypatch.chdir(tmp_path)
    frame = customers()
    write_shards(frame)
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    train = "-m torch_logreg train shards --target bought --missing impute --alpha 0.01 --json"
    run = subprocess.run(
        [sys.executable, *torchrun.split(), *train.split(), "--stream"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert run.returncode == 0, run.stderr
    expected = tl.fit(frame, "bought", missing="impute", alpha=0.01, folds=5)
    assert_same(json.loads(run.stdout), expected, 1e-5)
    (folder,) = Path("runs").iterdir()
    assert len(list(folder.glob("events.*"))) == 1 and len(list(folder.glob("*.png"))) == 5
    np.testing.assert_allclose(tl.load(folder).coef, expected.coef, atol=1e-6)


def test_a_bad_shard_gives_every_rank_one_message(tmp_path, monkeypatch):
    from test_streamed_files import customers, write_shards

    monkeypatch.chdir(tmp_path)
    frame = customers()
    frame.loc[399, "spent"] = "lots"
    write_shards(frame)
    for out, err, code in launch(lambda _: "-m torch_logreg train shards --target bought".split()):
        assert (out, code) == ("", 2) and err.count("\n") == 1
        assert "row 150 of shards/d.parquet: 'lots' is not a number" in err
    assert not Path("runs").exists()


def test_without_ranks():
    with pytest.raises(tl.InputError, match="torchrun"):
        tl.fit(np.eye(2), [0, 1], distributed=True)
