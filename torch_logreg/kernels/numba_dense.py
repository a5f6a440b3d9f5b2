"""Fused passes over a dense matrix on the CPU: each block of rows is read from memory once.

Products are taken in the matrix's own precision. Per-row maths and totals are float64.
"""

from functools import reduce

import numpy as np
import torch
from numba import njit
from torch import Tensor

from torch_logreg.kernels.numba_rows import losses_and_residuals, prefetch
from torch_logreg.kernels.threads import over_ranges

# Reordering sums is what allows vector instructions. NaN and infinity keep their meaning.
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")

_CACHE_LINE = 64
_ROW_BLOCK_BYTES = 2**14  # half of a first-level cache
_COLUMN_BLOCK_ROWS = 2048
_RANGES_PER_THREAD = 4  # so that one slow core does not hold up the pass


def loss_and_gradient(
    family: int,
    X: Tensor,
    shift: Tensor | None,
    y: Tensor,
    weight: Tensor | None,
    offset: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
    logits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The summed loss, and its (1, d + 1) gradient, at `(X - shift) @ slopes + intercept`.

    `logits`, if given, is filled on the way.
    """
    values, centre = X.numpy(), None if shift is None else shift.to(X.dtype).numpy()
    targets, empty = y.numpy().ravel(), np.empty(0)
    weights = empty if weight is None else weight.numpy().ravel()
    offsets = empty if offset is None else offset.numpy().ravel()
    kept = empty if logits is None else logits.numpy().ravel()
    w, b = slopes.to(X.dtype).numpy().ravel(), float(intercept)
    by_rows = X.is_contiguous()
    fused, matrix = (_pass_by_rows, values) if by_rows else (_pass_by_columns, values.T)

    def task(start: int, stop: int) -> np.ndarray:
        return fused(family, matrix, centre, targets, weights, offsets, kept, w, b, start, stop)

    per_thread = _RANGES_PER_THREAD if len(X) > 50_000 else 1
    total = torch.from_numpy(reduce(np.add, over_ranges(task, len(X), per_thread)))
    return total[-1], total[None, :-1]


def moments(X: Tensor, weight: Tensor | None) -> Tensor:
    """For each column: the weighted sum, weighted sum of squares, minimum and maximum."""
    values = X.numpy()
    weights = np.ones(len(X)) if weight is None else weight.numpy().ravel()
    if not X.is_contiguous():
        parts = over_ranges(lambda a, b: _moments_by_columns(values.T[a:b], weights), X.shape[1])
        return torch.from_numpy(np.concatenate(parts, axis=1))
    parts = over_ranges(lambda a, b: _moments_by_rows(values[a:b], weights[a:b]), len(X), 2)
    return combine_moments(parts)


def combine_moments(parts: list[np.ndarray]) -> Tensor:
    total = parts[0]
    for part in parts[1:]:
        total[:2] += part[:2]
        total[2], total[3] = np.minimum(total[2], part[2]), np.maximum(total[3], part[3])
    return torch.from_numpy(total)


@kernel
def _finish_rows(
    family: int,
    z: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    kept: np.ndarray,
    loss: np.ndarray,
    residual: np.ndarray,
    total: np.ndarray,
) -> None:
    """From logits to weighted residuals, adding the intercept's gradient and loss to `total`."""
    for i in range(len(offset)):
        z[i] += offset[i]
    for i in range(len(kept)):
        kept[i] = z[i]
    losses_and_residuals(family, z, y, loss, residual)
    for i in range(len(weight)):
        loss[i] *= weight[i]
        residual[i] *= weight[i]
    residual_sum = loss_sum = 0.0
    for i in range(len(y)):
        residual_sum += residual[i]
        loss_sum += loss[i]
    total[-2] += residual_sum
    total[-1] += loss_sum


@njit(inline="always")
def centred(value: float, shift: np.ndarray | None, column: int) -> float:
    return value if shift is None else value - shift[column]


@kernel
def _pass_by_rows(
    family: int,
    X: np.ndarray,
    shift: np.ndarray | None,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    kept: np.ndarray,
    w: np.ndarray,
    intercept: float,
    start: int,
    stop: int,
) -> np.ndarray:
    d, row_bytes, real = X.shape[1], X.shape[1] * X.itemsize, X.dtype.type
    block = min(max(_ROW_BLOCK_BYTES // max(row_bytes, 1) // 16 * 16, 16), 256)
    z, loss, residual = np.zeros(block), np.zeros(block), np.zeros(block)
    gradient, total = np.zeros(d, X.dtype), np.zeros(d + 2)

    for first in range(start, stop, block):
        last = min(first + block, stop)
        # Memory would idle while this block is worked on, so the next is fetched meanwhile.
        ahead = np.int64(X.ctypes.data) + last * row_bytes

        # Four rows at a time share each load of w. A short last group repeats its last row.
        for i in range(first, last, 4):
            x0, x1 = X[i], X[min(i + 1, last - 1)]
            x2, x3 = X[min(i + 2, last - 1)], X[min(i + 3, last - 1)]
            for line in range(0, 2 * row_bytes, _CACHE_LINE):
                prefetch(ahead + line)
            ahead += 2 * row_bytes
            z0 = z1 = z2 = z3 = real(0)
            for j in range(d):
                z0 += centred(x0[j], shift, j) * w[j]
                z1 += centred(x1[j], shift, j) * w[j]
                z2 += centred(x2[j], shift, j) * w[j]
                z3 += centred(x3[j], shift, j) * w[j]
            at = i - first
            z[at], z[at + 1] = z0 + intercept, z1 + intercept
            z[at + 2], z[at + 3] = z2 + intercept, z3 + intercept

        rows = slice(first, last)
        per_row = y[rows], weight[rows], offset[rows], kept[rows]
        _finish_rows(family, z, *per_row, loss, residual, total)
        residual[last - first :] = 0  # the repeated rows

        for i in range(first, last, 4):
            x0, x1 = X[i], X[min(i + 1, last - 1)]
            x2, x3 = X[min(i + 2, last - 1)], X[min(i + 3, last - 1)]
            for line in range(0, 2 * row_bytes, _CACHE_LINE):
                prefetch(ahead + line)
            ahead += 2 * row_bytes
            at = i - first
            r0, r1 = real(residual[at]), real(residual[at + 1])
            r2, r3 = real(residual[at + 2]), real(residual[at + 3])
            for j in range(d):
                gradient[j] += (
                    r0 * centred(x0[j], shift, j)
                    + r1 * centred(x1[j], shift, j)
                    + r2 * centred(x2[j], shift, j)
                    + r3 * centred(x3[j], shift, j)
                )
        for j in range(d):
            total[j] += gradient[j]
            gradient[j] = 0
    return total


@kernel
def _pass_by_columns(
    family: int,
    columns: np.ndarray,
    shift: np.ndarray | None,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    kept: np.ndarray,
    w: np.ndarray,
    intercept: float,
    start: int,
    stop: int,
) -> np.ndarray:
    d, block = len(columns), _COLUMN_BLOCK_ROWS
    z, loss, residual = np.zeros(block), np.zeros(block), np.zeros(block)
    narrow, total = np.zeros(block, columns.dtype), np.zeros(d + 2)

    for first in range(start, stop, block):
        rows = slice(first, min(first + block, stop))
        size = rows.stop - first
        narrow[:] = 0
        for j in range(d):
            if w[j] != 0:  # under L1, most are
                x, slope = columns[j, rows], w[j]
                for i in range(size):
                    narrow[i] += centred(x[i], shift, j) * slope
        for i in range(size):
            z[i] = narrow[i] + intercept

        per_row = y[rows], weight[rows], offset[rows], kept[rows]
        _finish_rows(family, z, *per_row, loss, residual, total)

        for i in range(size):
            narrow[i] = residual[i]
        for j in range(0, d, 4):  # four streams from memory are faster than one
            j1, j2, j3 = min(j + 1, d - 1), min(j + 2, d - 1), min(j + 3, d - 1)
            x0, x1 = columns[j, rows], columns[j1, rows]
            x2, x3 = columns[j2, rows], columns[j3, rows]
            g0 = g1 = g2 = g3 = columns.dtype.type(0)
            for i in range(size):
                g0 += centred(x0[i], shift, j) * narrow[i]
                g1 += centred(x1[i], shift, j1) * narrow[i]
                g2 += centred(x2[i], shift, j2) * narrow[i]
                g3 += centred(x3[i], shift, j3) * narrow[i]
            for lane, sum_ in enumerate((g0, g1, g2, g3)):
                if j + lane < d:
                    total[j + lane] += sum_
    return total


@njit(inline="always")
def _lesser(a: float, b: float) -> float:
    return a if a < b else b


@njit(inline="always")
def _greater(a: float, b: float) -> float:
    return a if a > b else b


@kernel
def _moments_by_rows(X: np.ndarray, weight: np.ndarray) -> np.ndarray:
    n, d = X.shape
    sums, squares, low, high = np.zeros(d), np.zeros(d), X[0].copy(), X[0].copy()
    for i in range(0, n, 4):
        x0, x1, x2, x3 = X[i], X[min(i + 1, n - 1)], X[min(i + 2, n - 1)], X[min(i + 3, n - 1)]
        w0, w1 = weight[i], weight[i + 1] if i + 1 < n else 0.0
        w2, w3 = weight[i + 2] if i + 2 < n else 0.0, weight[i + 3] if i + 3 < n else 0.0
        ahead = np.int64(X.ctypes.data) + (i + 16) * d * X.itemsize
        for line in range(0, 4 * d * X.itemsize, _CACHE_LINE):
            prefetch(ahead + line)
        for j in range(d):
            a, b, c, e = w0 * x0[j], w1 * x1[j], w2 * x2[j], w3 * x3[j]
            sums[j] += a + b + c + e
            squares[j] += a * x0[j] + b * x1[j] + c * x2[j] + e * x3[j]
            low[j] = _lesser(_lesser(_lesser(x0[j], x1[j]), _lesser(x2[j], x3[j])), low[j])
            high[j] = _greater(_greater(_greater(x0[j], x1[j]), _greater(x2[j], x3[j])), high[j])
    return np.stack((sums, squares, low.astype(np.float64), high.astype(np.float64)))


@kernel
def _moments_by_columns(columns: np.ndarray, weight: np.ndarray) -> np.ndarray:
    result = np.zeros((4, len(columns)))
    lanes = min(64, len(weight))
    for j in range(len(columns)):
        x = columns[j]
        sum_ = square = 0.0
        for i in range(len(x)):
            sum_ += weight[i] * x[i]
            square += weight[i] * x[i] * x[i]
        # A running minimum does not vectorise, but many side by side do.
        low, high = x[:lanes].copy(), x[:lanes].copy()
        for first in range(lanes, len(x), lanes):
            part = x[first : first + lanes]
            for i in range(len(part)):
                low[i], high[i] = _lesser(part[i], low[i]), _greater(part[i], high[i])
        result[0, j], result[1, j], result[2, j], result[3, j] = sum_, square, low.min(), high.max()
    return result
