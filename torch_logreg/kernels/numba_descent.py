"""Kernels for L1, on narrow copies of standardised columns. They only steer, or screen."""

import numpy as np
import torch
from torch import Tensor

from torch_logreg.kernels.numba_dense import kernel
from torch_logreg.kernels.threads import over_ranges

_MOST_SWEEPS = 25
_TILE = 64
_LONGEST_SUM = 2048


def narrowed(X: Tensor, centre: Tensor, factor: Tensor, dtype: type) -> np.ndarray:
    """`(X - centre) * factor`, transposed."""
    out: np.ndarray = np.empty(X.shape[::-1], dtype)
    copy = _copy_from_rows if X.is_contiguous() else _copy_from_columns
    values = X.numpy() if X.is_contiguous() else X.numpy().T
    over_ranges(lambda *span: copy(values, centre.numpy(), factor.numpy(), out, *span), len(out))
    return out


def products(columns: np.ndarray, vector: Tensor) -> Tensor:
    narrow = vector.float().numpy().ravel()
    parts = over_ranges(lambda start, stop: _products(columns[start:stop], narrow), len(columns))
    return torch.from_numpy(np.concatenate(parts))


@kernel
def _copy_from_columns(
    columns: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for j in range(start, stop):
        x, narrow, c, f = columns[j], out[j], centre[j], factor[j]
        for i in range(len(x)):
            narrow[i] = (x[i] - c) * f


@kernel
def _copy_from_rows(
    X: np.ndarray, centre: np.ndarray, factor: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for first in range(0, len(X), _TILE):
        for j in range(start, stop):
            for i in range(first, min(first + _TILE, len(X))):
                out[j, i] = (X[i, j] - centre[j]) * factor[j]


@kernel
def _products(columns: np.ndarray, vector: np.ndarray) -> np.ndarray:
    result = np.zeros(len(columns))
    for j in range(len(columns)):
        for first in range(0, len(vector), _LONGEST_SUM):
            x, v = columns[j, first : first + _LONGEST_SUM], vector[first : first + _LONGEST_SUM]
            total = np.float32(0)
            for i in range(len(x)):
                total += np.float32(x[i]) * v[i]
            result[j] += total
    return result


@kernel
def descend(
    columns: np.ndarray,
    curvature: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    goal: float,
) -> tuple[np.ndarray, float]:
    """The minimum of a quadratic model plus L1, and its depth; NaN if the sweeps are too slow.

    The model's Hessian is X'WX + diag(l2), for float32 `columns` of X and W = `curvature`.
    """
    (d, n), real = columns.shape, np.float32
    theta, own, total = start.copy(), np.full(d, -1.0), curvature.sum()
    weight = (curvature / total).astype(real)
    pushed = np.zeros(n, real)  # W X (theta - start) / total
    gained, previous = 0.0, np.inf
    for sweep in range(_MOST_SWEEPS):
        change = -gradient[d] / total - pushed.sum()
        theta[d] += change
        pushed += real(change) * weight
        gain = total * change * change / 2

        for j in range(d):
            x, product = columns[j], real(0)
            for i in range(n):
                product += x[i] * pushed[i]
            slope = gradient[j] + total * product + l2[j] * (theta[j] - start[j])
            if theta[j] == 0 and abs(slope) <= l1[j]:
                continue
            if own[j] < 0:
                squares = real(0)
                for i in range(n):
                    squares += weight[i] * x[i] * x[i]
                own[j] = total * squares + l2[j] + 1e-300
            pull = theta[j] * own[j] - slope
            best = (pull - min(max(pull, -l1[j]), l1[j])) / own[j]
            change = best - theta[j]
            gain -= change * (slope + own[j] * change / 2) + l1[j] * (abs(best) - abs(theta[j]))
            theta[j], move = best, real(change)
            for i in range(n):
                pushed[i] += move * weight[i] * x[i]

        gained, rate, previous = gained + gain, gain / previous, gain
        enough = gain <= 2e-3 * gained or (sweep > 0 and gain <= 0.03 * goal)
        if gain <= 1e-30 or (rate < 0.7 and enough):
            return theta, gained + 3 * gain  # with what later sweeps would still find
    return theta, np.nan
