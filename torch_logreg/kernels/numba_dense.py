"""Fused passes over a dense matrix on the CPU: each block of rows is read from memory once.

Products are taken in the matrix's own precision. Per-row maths and totals are float64.
"""

from functools import partial, reduce

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor

from torch_logreg.core.compiling import compiled
from torch_logreg.kernels.numba_rows import losses_and_residuals
from torch_logreg.kernels.threads import over_ranges

# Reordering sums is what allows vector instructions. NaN and infinity keep their meaning.
kernel = compiled(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")

_ROW_BLOCK_BYTES = 2**17  # a block is read twice, the second time from the second-level cache
_MAX_BLOCK_ROWS = 1024  # sums in float32 are kept short
_COLUMN_BLOCK_ROWS = 2048
WORK_OF_A_ROW = 64  # its loss and residual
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
    per_row = flat_or_empty(y, weight, offset, logits)
    w, b = slopes.to(X.dtype).numpy().ravel(), float(intercept)
    by_rows = X.is_contiguous()
    fused, matrix = (_pass_by_rows, values) if by_rows else (_pass_by_columns, values.T)

    def task(start: int, stop: int) -> np.ndarray:
        return fused(family, matrix, centre, *per_row, w, b, start, stop)

    per_thread = _RANGES_PER_THREAD if len(X) > 50_000 else 1
    work = X.numel() + WORK_OF_A_ROW * len(X)
    total = torch.from_numpy(reduce(np.add, over_ranges(task, len(X), per_thread, work)))
    return total[-1], total[None, :-1]


def precise_product(X: Tensor, slopes: Tensor) -> Tensor:
    """`X @ slopes.T` in float64, for one output and rows that lie one after another."""
    values, w, z = X.numpy(), slopes.double().numpy().ravel(), np.empty(len(X))
    over_ranges(lambda a, b: _product(values[a:b], w, z[a:b]), len(X), work=X.numel())
    return torch.from_numpy(z)[:, None]


def flat_or_empty(*columns: Tensor | None) -> list[np.ndarray]:
    """An empty array in place of None, so that one compiled kernel serves both."""
    return [np.empty(0) if column is None else column.numpy().ravel() for column in columns]


def moments(X: Tensor, shift: Tensor | None, weight: Tensor | None) -> Tensor:
    """For each column: the weighted sum, weighted sum of squares, minimum and maximum."""
    values, centre = X.numpy(), None if shift is None else shift.to(X.dtype).numpy()
    weights = np.ones(len(X)) if weight is None else weight.numpy().ravel()
    if not X.is_contiguous():
        parts = over_ranges(partial(_moments_by_columns, values.T, centre, weights), X.shape[1])
        return torch.from_numpy(np.concatenate(parts, axis=1))
    parts = over_ranges(lambda a, b: _moments_by_rows(values[a:b], centre, weights[a:b]), len(X), 2)
    return combine_moments(parts)


def combine_moments(parts: list[np.ndarray]) -> Tensor:
    total = parts[0]
    for part in parts[1:]:
        total[:2] += part[:2]
        total[2], total[3] = np.minimum(total[2], part[2]), np.maximum(total[3], part[3])
    return torch.from_numpy(total)


@kernel
def finish_rows(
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


@njit(inline="always")
def four_apart(i: int, apart: int, stop: int) -> tuple[int, int, int, int]:
    """Places that lie far apart, since memory serves four streams faster than one.

    Instead of any from `stop` on comes the last. They are numbers and not views, whose
    references would be counted, and unsigned, which spares a check for negative ones.
    """
    first, step, last = uint64(i), uint64(apart), uint64(stop - 1)
    second = min(first + step, last)
    third = min(second + step, last)
    return first, second, third, min(third + step, last)


@kernel
def _product(X: np.ndarray, w: np.ndarray, z: np.ndarray) -> None:
    quarter = (len(X) + 3) // 4
    for i in range(quarter):
        i0, i1, i2, i3 = four_apart(i, quarter, len(X))
        z0 = z1 = z2 = z3 = 0.0
        for j in range(len(w)):
            z0, z1 = z0 + X[i0, j] * w[j], z1 + X[i1, j] * w[j]
            z2, z3 = z2 + X[i2, j] * w[j], z3 + X[i3, j] * w[j]
        z[i0], z[i1], z[i2], z[i3] = z0, z1, z2, z3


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
    d, real = X.shape[1], X.dtype.type
    block = min(max(_ROW_BLOCK_BYTES // max(d * X.itemsize, 1) // 16 * 16, 16), _MAX_BLOCK_ROWS)
    z, loss, residual = np.zeros(block), np.zeros(block), np.zeros(block)
    gradient, total = np.zeros(d, X.dtype), np.zeros(d + 2)

    # Memory would idle while a block's gradient is summed, so that is done between the next
    # block's logits.
    behind, quarter_behind = start, 0
    for ahead in range(start, stop + block, block):
        rows = slice(min(ahead, stop), min(ahead + block, stop))
        quarter = (rows.stop - rows.start + 3) // 4
        for i in range(max(quarter, quarter_behind)):
            if i < quarter:
                i0, i1, i2, i3 = four_apart(ahead + i, quarter, stop)
                z0 = z1 = z2 = z3 = real(0)
                for j in range(d):
                    z0 += centred(X[i0, j], shift, j) * w[j]
                    z1 += centred(X[i1, j], shift, j) * w[j]
                    z2 += centred(X[i2, j], shift, j) * w[j]
                    z3 += centred(X[i3, j], shift, j) * w[j]
                z[i], z[i + quarter] = z0 + intercept, z1 + intercept
                z[i + 2 * quarter], z[i + 3 * quarter] = z2 + intercept, z3 + intercept
            if i < quarter_behind:
                apart = quarter_behind
                i0, i1, i2, i3 = four_apart(behind + i, apart, stop)
                r0, r1 = real(residual[i]), real(residual[i + apart])
                r2, r3 = real(residual[i + 2 * apart]), real(residual[i + 3 * apart])
                for j in range(d):
                    gradient[j] += (
                        r0 * centred(X[i0, j], shift, j)
                        + r1 * centred(X[i1, j], shift, j)
                        + r2 * centred(X[i2, j], shift, j)
                        + r3 * centred(X[i3, j], shift, j)
                    )
        for j in range(d):
            total[j] += gradient[j]
            gradient[j] = 0

        per_row = y[rows], weight[rows], offset[rows], kept[rows]
        finish_rows(family, z, *per_row, loss, residual, total)
        residual[rows.stop - rows.start :] = 0  # the repeated rows
        behind, quarter_behind = ahead, quarter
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
        finish_rows(family, z, *per_row, loss, residual, total)

        for i in range(size):
            narrow[i] = residual[i]
        for j in range(0, d, 4):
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
def _moments_by_rows(X: np.ndarray, shift: np.ndarray | None, weight: np.ndarray) -> np.ndarray:
    n, d = X.shape
    sums, squares = np.zeros(d), np.zeros(d)
    low, high = np.full(d, np.inf, X.dtype), np.full(d, -np.inf, X.dtype)
    quarter = (n + 3) // 4
    for i in range(quarter):
        i0, i1, i2, i3 = four_apart(i, quarter, n)
        w0, w1 = weight[i], weight[i + quarter] if i + quarter < n else 0.0
        w2 = weight[i + 2 * quarter] if i + 2 * quarter < n else 0.0
        w3 = weight[i + 3 * quarter] if i + 3 * quarter < n else 0.0
        for j in range(d):
            x0, x1 = centred(X[i0, j], shift, j), centred(X[i1, j], shift, j)
            x2, x3 = centred(X[i2, j], shift, j), centred(X[i3, j], shift, j)
            a, b, c, e = w0 * x0, w1 * x1, w2 * x2, w3 * x3
            sums[j] += a + b + c + e
            squares[j] += a * x0 + b * x1 + c * x2 + e * x3
            low[j] = _lesser(_lesser(_lesser(x0, x1), _lesser(x2, x3)), low[j])
            high[j] = _greater(_greater(_greater(x0, x1), _greater(x2, x3)), high[j])
    return np.stack((sums, squares, low.astype(np.float64), high.astype(np.float64)))


@kernel
def _moments_by_columns(
    columns: np.ndarray, shift: np.ndarray | None, weight: np.ndarray, start: int, stop: int
) -> np.ndarray:
    result = np.zeros((4, stop - start))
    lanes = min(64, len(weight))
    for j in range(stop - start):
        x = columns[start + j] if shift is None else columns[start + j] - shift[start + j]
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
