"""The GPU races. Everything runs in this process, on data that never leaves the device."""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench import gpu_workloads
from bench.contenders import OURS, Fit, ours, scikit_learn, torch_lbfgs
from bench.cpu import compare_with_a_read, median_seconds
from bench.report import Entry, Race
from bench.worker import ACCURACY, TOLERANCES

_LONGEST_SEARCH = 25.0  # seconds for each peer
_MAX_PASSES = {"tall": 1000, "probe": 150}


def race(name: str) -> Race:
    X, y, alpha = getattr(gpu_workloads, name)()
    minimum = _objective(X, y, alpha, ours(X, y, alpha, 1e-11))

    def timed(contender: Callable[..., Fit], tol: float | None) -> tuple[float, Fit, float]:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before, started = torch.cuda.memory_allocated(), time.perf_counter()
        fit = contender(X, y, alpha, tol)
        torch.cuda.synchronize()
        return time.perf_counter() - started, fit, torch.cuda.max_memory_allocated() - before

    def enter(label: str, contender: Callable[..., Fit], ladder: list[Any]) -> Entry:
        curve: list[tuple[float, float]] = []
        for tol in ladder:
            seconds, fit, memory = timed(contender, tol)
            curve.append((seconds, _objective(X, y, alpha, fit) / minimum - 1))
            if curve[-1][1] <= ACCURACY or sum(s for s, _ in curve) > _LONGEST_SEARCH:
                break
        gap = curve[-1][1]
        if gap <= ACCURACY:
            seconds = statistics.median(timed(contender, tol)[0] for _ in range(3))
        return Entry(label, seconds, gap, gap <= ACCURACY, fit[1], memory, None, curve)

    recipe = partial(torch_lbfgs, max_passes=_MAX_PASSES[name])
    entries = [enter(OURS, ours, [None])]
    entries.append(enter("torch.optim.LBFGS", recipe, TOLERANCES if name == "tall" else [1e-9]))
    if name == "tall":
        entries.append(enter("scikit-learn lbfgs (array API)", _scikit_learn, TOLERANCES))
    read_seconds = median_seconds(lambda: float(X.sum()))
    return Race(f"gpu-{name}", f"{len(X):,} x {X.shape[1]:,}", X.nbytes, read_seconds, entries)


def one_pass() -> str:
    from torch_logreg.data.dataset import prepare
    from torch_logreg.fitting.problem import build_problems

    X, y, _ = gpu_workloads.tall()
    return compare_with_a_read(build_problems(prepare(X, y)).each[0], X)


def _scikit_learn(X: Tensor, y: Tensor, alpha: float, tol: float) -> Fit:
    import sklearn

    with sklearn.config_context(array_api_dispatch=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return scikit_learn("lbfgs", X, y, alpha, tol)


def _objective(X: Tensor, y: Tensor, alpha: float, fit: Fit) -> float:
    """As `scoring.objectives`, in float64 on the device."""
    slopes, intercept = (torch.as_tensor(part).to(X.device, torch.float64) for part in fit[0][0])
    loss = 0.0
    for rows, labels in zip(X.split(2**17), y.split(2**17)):
        z = rows.double() @ slopes.T + intercept
        z = torch.cat([torch.zeros_like(z), z], 1) if len(slopes) == 1 else z
        loss += float(z.logsumexp(1).sum() - z.gather(1, labels[:, None]).sum())
    return loss / len(y) + alpha / 2 * float(slopes.square().sum())
