"""Jobs that are more than one fit. All their data is synthetic."""

import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import torch_logreg as tl
from bench import commands, workloads
from bench.cpu import median_seconds


def separation_test() -> str:
    """The default fit, which finds out whether the estimate exists, against one that need not."""
    X, y, _ = workloads.tall()
    fits = [partial(tl.fit, X, y, alpha=alpha) for alpha in (None, 1e-12)]
    pairs = [[median_seconds(fit, 3) for fit in fits] for _ in range(15)]
    tested, untested = (1e3 * statistics.median(times) for times in zip(*pairs))
    return (
        f"With the test: {tested:.0f} ms. Without: {untested:.0f} ms. {tested / untested - 1:+.0%}."
    )


def many_problems(device: str = "cpu") -> str:
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 100, 20))
    y = ((X @ rng.standard_normal((1000, 20, 1)))[..., 0] / 3 > rng.logistic(size=(1000, 100))) * 1
    tensors = [torch.tensor(array, device=device) for array in (X, y)]
    seconds = median_seconds(lambda: tl.differentiable_fit(*tensors, alpha=0.1)[0].cpu(), 9)

    def loop(solver: str) -> None:
        for problem in zip(X, y):
            LogisticRegression(C=1 / (0.1 * 100), solver=solver).fit(*problem)

    peer = min(median_seconds(partial(loop, s), 3) for s in ("lbfgs", "newton-cholesky"))
    return (
        f"1,000 problems of 100 x 20 on {device}: {1e3 * seconds:.1f} ms. A scikit-learn loop: "
        f"{1e3 * peer:.0f} ms. Ratio {peer / seconds:.0f}."
    )


def csv_to_summary() -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mixed.csv")
        _write_mixed_table(path)
        train = "-m", "torch_logreg", "train", path, "--target", "bought", "--json", "--out"
        runs = [
            [
                commands.python(*train, f"{folder}/plain{at}", "--folds", 0),
                commands.python(*train, f"{folder}/judged{at}"),
                commands.python("-m", "bench.pipeline", path, "bought"),
            ]
            for at in range(3)
        ]
    plain, judged, peer = (sorted(same, key=lambda run: run.seconds)[1] for same in zip(*runs))
    loss = json.loads(plain.output)["metrics"]["log_loss"]
    return (
        f"train --folds 0: {plain}. train: {judged}. pandas and scikit-learn: {peer}. "
        f"Log losses {loss:.7f} and {float(peer.output):.7f}."
    )


def _write_mixed_table(path: Path, n: int = 1_000_000) -> None:
    """14 decimal columns (one with gaps), 6 of whole numbers, and 10 of 2 to 50 text levels."""
    import polars as pl

    rng, z, columns = np.random.default_rng(0), np.zeros(n), {}
    for j in range(20):
        values = rng.standard_normal(n)
        z += values * rng.normal(0, 0.3)
        columns[f"number{j}"] = (100 * values).round(2) if j < 14 else (40 + 9 * values).astype(int)
    columns["number0"][rng.random(n) < 0.02] = np.nan
    for j, count in enumerate([2, 2, 3, 4, 5, 7, 10, 12, 20, 50]):
        codes = rng.integers(count, size=n)
        z += rng.normal(0, 0.3, count)[codes]
        columns[f"text{j}"] = pl.Series([f"kind {at}" for at in range(count)]).gather(codes)
    columns["bought"] = pl.Series(["no", "yes"]).gather((z > rng.logistic(size=n)) * 1)
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)
