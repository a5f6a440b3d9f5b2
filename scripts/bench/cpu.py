"""The CPU races."""

import json
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench import workloads
from bench.contenders import OURS, OURS_LOOSE, PEERS, ours
from bench.report import Entry, Race
from bench.scoring import objectives
from bench.worker import ACCURACY, save

# A peer is given up on once one fit takes this many times the best peer's time.
_PATIENCE = 2.0
_FIRST_WAIT, _MIN_WAIT, _IMPORT_WAIT = 120.0, 2.0, 40.0


def race(name: str, adelie_python: str | None) -> Race:
    X, y, alpha = getattr(workloads, name)()
    minimum = objectives(X, y, alpha, ours(X.astype(np.float64), y, alpha, 1e-13)[0])
    values = torch.from_numpy(X.data if hasattr(X, "nnz") else X)
    size = values.nbytes + (X.indices.nbytes if hasattr(X, "nnz") else 0)
    # For a while after scoring, NumPy's threads spin on the cores that torch's need.
    read_seconds = min(median_seconds(values.sum) for _ in range(20)) * size / values.nbytes

    entries, best = [], np.inf
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), X, y, alpha, minimum)
        for contender in [OURS, OURS_LOOSE, *PEERS[name]]:
            python = adelie_python if contender == "adelie" else sys.executable
            if python is not None:
                wait = _FIRST_WAIT if best == np.inf else max(_PATIENCE * best, _MIN_WAIT)
                entries.append(_entry(contender, _runs(python, folder, contender, wait), wait))
                if contender not in (OURS, OURS_LOOSE) and entries[-1].reached:
                    best = min(best, entries[-1].seconds)
    return Race(name, f"{X.shape[0]:,} x {X.shape[1]:,}", size, read_seconds, entries)


def one_pass() -> str:
    """A fused loss-and-gradient pass over `tall`, against merely reading X."""
    from torch_logreg.data.dataset import prepare
    from torch_logreg.fitting.problem import build_problems

    X, y, alpha = workloads.tall()
    return compare_with_a_read(build_problems(prepare(X, y)).each[0], torch.from_numpy(X))


def compare_with_a_read(problem: Any, X: torch.Tensor) -> str:
    objective, theta = problem.objective(), problem.null_start() + 0.01
    pairs = [
        (median_seconds(lambda: objective.evaluate(theta)), median_seconds(lambda: float(X.sum())))
        for _ in range(9)
    ]
    fused, read = (1e3 * statistics.median(times) for times in zip(*pairs))
    return f"One pass: {fused:.2f} ms. `X.sum()`: {read:.2f} ms. Ratio {fused / read:.2f}."


def growth() -> str:
    """Ten times the rows."""
    X, y, _ = workloads.tall(4_000_000)
    few, many = (
        median_seconds(lambda n=n: ours(X[:n], y[:n], 1 / n, None)) for n in (400_000, 4_000_000)
    )
    return f"400,000 rows: {few:.3f} s. 4,000,000 rows: {many:.3f} s. Ratio {many / few:.1f}."


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def _runs(python: str, folder: str, contender: str, wait: float) -> list[dict[str, Any]]:
    command, runs = [python, "-m", "bench.worker", folder, contender], []
    scripts = Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=scripts, stdout=subprocess.PIPE, bufsize=0) as worker:
        # Scoring takes time too, so allow a little more than `wait`.
        while select.select([worker.stdout], [], [], wait + (2 if runs else _IMPORT_WAIT))[0]:
            if not (line := worker.stdout.readline()):
                return runs
            runs.append(json.loads(line))
        worker.kill()
    return [*runs, {"stage": "abandoned"}]


def _entry(contender: str, runs: list[dict[str, Any]], wait: float) -> Entry:
    def at(*stages: str) -> list[dict[str, Any]]:
        return [run for run in runs if run["stage"] in stages]

    curve = [(run["seconds"], run["gap"]) for run in at("curve", "search")]
    first = at("first")[0]["seconds"] if at("first") else None
    if not at("search") or at("search")[-1]["gap"] > ACCURACY:
        seconds = wait if at("abandoned") else max((s for s, _ in curve), default=0.0)
        gap = min((gap for _, gap in curve), default=None)
        return Entry(contender, seconds, gap, reached=False, curve=curve, first_call=first)
    found = at("search")[-1]
    return Entry(
        contender,
        statistics.median(run["seconds"] for run in at("timed") or [found]),
        found["gap"],
        passes=found["passes"],
        memory=at("memory")[0]["memory"] if at("memory") else None,
        first_call=first,
        curve=curve,
    )
