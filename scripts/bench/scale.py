"""Files larger than the memory that fits them, and fits on several ranks. The data is `tall`.

Under torchrun, this file is one rank of the second measurement.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import torch_logreg as tl
from bench import commands, workloads
from bench.cpu import median_seconds

_BLOCK_ROWS = 200_000


def stream() -> str:
    """Each kind of file at 1 GB and at 4 GB, with a held-out fifth, figures and a checkpoint."""
    lines = []
    for write in _write_npy, _write_parquet, _write_csv:
        for gigabytes in 1, 4:
            with tempfile.TemporaryDirectory() as folder:
                path = write(Path(folder), gigabytes * 10**9)
                train = "-m", "torch_logreg", "train", path, "--target", "y", "--stream", "--json"
                run = commands.python(*train, "--device", "cpu", "--out", f"{folder}/run")
                report, size = json.loads(run.output), path.stat().st_size / 1e9
            lines.append(
                f"{path.suffix}, {size:.1f} GB, {report['n_used']:,} rows: {run}, "
                f"{report['passes']:.0f} passes, gap {report['gap']:.0e}."
            )
    return "\n".join(lines)


def ranks() -> str:
    """4,000,000 rows in memory, on ranks of one thread each."""
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    runs = (commands.python(*torchrun, "--nproc-per-node", n, "-m", __name__) for n in (1, 2))
    return "\n".join(run.output.strip() for run in runs)


def _blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Fresh rows from one and the same model, without end."""
    X, y, _ = workloads.tall(_BLOCK_ROWS)
    model, rng = tl.fit(X, y), np.random.default_rng(1)
    mixing = np.linalg.cholesky(np.cov(X.T)).T.astype(np.float32)
    while True:
        X = rng.standard_normal(X.shape, np.float32) @ mixing
        yield X, (model.logits(X)[:, 0].numpy() > rng.logistic(size=len(X))).astype(np.int8)


def _write_npy(folder: Path, size: int) -> Path:
    n = size // 400
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n, 100))
    y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.int8, (n,))
    for start, block in zip(range(0, n, _BLOCK_ROWS), _blocks()):
        rows = slice(start, start + _BLOCK_ROWS)
        X[rows], y[rows] = (part[: n - start] for part in block)
    return folder / "X.npy"


def _write_csv(folder: Path, size: int) -> Path:
    import polars as pl

    with (folder / "rows.csv").open("wb") as file:
        for X, y in _blocks():
            frame = pl.DataFrame(X, orient="row").with_columns(y=y)
            file.write(frame.write_csv(include_header=not file.tell()).encode())
            if file.tell() >= size:
                return folder / "rows.csv"
    raise AssertionError


def _write_parquet(folder: Path, size: int) -> Path:
    import polars as pl

    parts = [folder / f"part{at}" for at in range(-(-size // (400 * _BLOCK_ROWS)))]
    for part, (X, y) in zip(parts, _blocks()):
        pl.DataFrame(X, orient="row").with_columns(y=y).write_parquet(part, compression="lz4")
    pl.scan_parquet(parts).sink_parquet(folder / "rows.parquet", compression="lz4")
    return folder / "rows.parquet"


if __name__ == "__main__":
    torch.set_num_threads(1)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    X, y, alpha = workloads.tall(4_000_000)
    own = slice(len(y) * rank // size, len(y) * (rank + 1) // size)
    results = []
    seconds = median_seconds(
        lambda: results.append(tl.fit(X[own], y[own], alpha=alpha, distributed=True))
    )
    if rank == 0:
        fit = results[-1]
        print(f"{size}: {seconds:.2f} s, {fit.passes:.0f} passes, objective {fit.objective:.9f}.")
