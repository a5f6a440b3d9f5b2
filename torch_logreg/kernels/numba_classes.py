"""Fused softmax passes for a few classes, too few for a library's matrix product to be fast.

Each block of rows is read once, into a copy that lies by columns and ends in a column of ones.
Every loop then runs along the rows, however few the columns and classes are.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from torch_logreg.kernels.numba_dense import flat_or_empty, four_apart, kernel
from torch_logreg.kernels.numba_rows import softmax_losses_and_residuals
from torch_logreg.kernels.threads import over_ranges

_BLOCK_BYTES = 2**17
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 256
_RANGES_PER_THREAD = 2


class Source(NamedTuple):
    """One form for every layout of X, so that the kernels are compiled once for each precision."""

    values: np.ndarray  # X, or its transpose if `by_columns`
    by_columns: bool
    shift: np.ndarray


def loss_and_gradient(
    X: Tensor,
    shift: Tensor | None,
    y: Tensor,
    weight: Tensor | None,
    offset: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
    logits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The summed loss, and its (K, d + 1) gradient. `logits`, (K, n), is filled on the way."""
    operands = *_operands(X, shift, slopes, intercept), *flat_or_empty(y, weight, offset)
    kept = (X.new_empty(len(slopes), 0) if logits is None else logits).numpy()
    parts = over_ranges(lambda a, b: _gradient(*operands, kept, a, b), len(X), _RANGES_PER_THREAD)
    loss, gradient = (reduce(np.add, same) for same in zip(*parts))
    return torch.tensor(loss, dtype=torch.float64), _unpadded(gradient, slopes)


def hessian_product(
    X: Tensor,
    shift: Tensor | None,
    probabilities: Tensor,
    weight: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
) -> Tensor:
    """The (K, d + 1) product with (slopes, intercept). `probabilities` is (K, n)."""
    per_row = probabilities.numpy(), *flat_or_empty(weight)
    operands = *_operands(X, shift, slopes, intercept), *per_row
    parts = over_ranges(lambda a, b: _product(*operands, a, b), len(X), _RANGES_PER_THREAD)
    return _unpadded(reduce(np.add, parts), slopes)


def _operands(
    X: Tensor, shift: Tensor | None, slopes: Tensor, intercept: Tensor
) -> tuple[Source, np.ndarray]:
    """The coefficients are padded with zeros to whole tiles, of two classes by four columns."""
    (classes, d), by_columns = slopes.shape, X.T.is_contiguous()
    values = (X.T if by_columns else X).contiguous().numpy()
    centre = X.new_zeros(d) if shift is None else shift.to(X.dtype).contiguous()
    w = np.zeros((classes + classes % 2, d // 4 * 4 + 4), values.dtype)
    w[:classes, :d], w[:classes, d] = slopes.numpy(), intercept.numpy()
    return Source(values, by_columns, centre.numpy()), w


def _unpadded(total: np.ndarray, slopes: Tensor) -> Tensor:
    return torch.from_numpy(total[: len(slopes), : slopes.shape[1] + 1])


@kernel
def _gradient(
    X: Source,
    w: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    kept: np.ndarray,
    start: int,
    stop: int,
) -> tuple[float, np.ndarray]:
    (columns, z), classes = _buffers(X, w), len(kept)  # which has its rows even when empty
    block, total, total_loss = z.shape[1], np.zeros(w.shape), 0.0
    loss, residual = np.zeros(block), np.zeros((classes, block))
    for first in range(start, stop, block):
        rows = slice(first, min(first + block, stop))
        size, weights = rows.stop - first, weight[rows]
        _load(X, first, size, columns)
        _multiply(w, columns, size, z)
        for k in range(classes):
            for i in range(size if len(offset) else 0):
                z[k, i] += offset[(first + i) * classes + k]
            logits = kept[k, rows]
            for i in range(len(logits)):
                logits[i] = z[k, i]
        softmax_losses_and_residuals(z, y[rows], loss, residual)
        for i in range(size):
            total_loss += loss[i] * (weights[i] if len(weight) else 1.0)
        for k in range(classes):
            for i in range(size):
                z[k, i] = residual[k, i] * (weights[i] if len(weight) else 1.0)
        _spread(z, columns, size, total)
    return total_loss, total


@kernel
def _product(
    X: Source,
    w: np.ndarray,
    p: np.ndarray,
    weight: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    columns, z = _buffers(X, w)
    block, total = z.shape[1], np.zeros(w.shape)
    mean = np.zeros(block, w.dtype)
    for first in range(start, stop, block):
        rows = slice(first, min(first + block, stop))
        size, weights = rows.stop - first, weight[rows]
        _load(X, first, size, columns)
        _multiply(w, columns, size, z)
        mean[:] = 0
        for k in range(len(p)):
            own = p[k, rows]
            for i in range(size):
                mean[i] += own[i] * z[k, i]
        for k in range(len(p)):
            own = p[k, rows]
            for i in range(size):
                z[k, i] = own[i] * (z[k, i] - mean[i])
            for i in range(len(weights)):
                z[k, i] *= weights[i]
        _spread(z, columns, size, total)
    return total


@kernel
def _buffers(X: Source, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a block's columns and its logits."""
    classes, width = w.shape
    fitting = _BLOCK_BYTES // (width * w.itemsize) // 32 * 32
    # An odd multiple of 16 keeps the columns from crowding into the same sets of the cache.
    block = min(max(fitting, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS) + 16
    columns = np.zeros((width, block), w.dtype)
    columns[len(X.shift)] = 1
    return columns, np.zeros((classes, block), w.dtype)


@kernel
def _load(X: Source, first: int, size: int, columns: np.ndarray) -> None:
    values, by_columns, shift = X
    if by_columns:
        for j in range(len(shift)):
            for i in range(size):
                columns[j, i] = values[j, uint64(first + i)] - shift[j]
        return
    for i in range(0, size, 4):
        i0, i1, i2, i3 = four_apart(first + i, 1, first + size)
        for j in range(len(shift)):
            four, centre = (values[i0, j], values[i1, j], values[i2, j], values[i3, j]), shift[j]
            for lane in range(4):
                columns[j, uint64(i + lane)] = four[lane] - centre


@kernel
def _multiply(w: np.ndarray, columns: np.ndarray, size: int, z: np.ndarray) -> None:
    """`z = w @ columns`."""
    z[:] = 0
    for j in range(0, len(columns), 4):
        j0, j1, j2, j3 = four_apart(j, 1, len(columns))
        for k in range(len(w)):
            w0, w1, w2, w3 = w[k, j0], w[k, j1], w[k, j2], w[k, j3]
            for i in range(size):
                x0, x1, x2, x3 = columns[j0, i], columns[j1, i], columns[j2, i], columns[j3, i]
                z[k, i] += w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3


@kernel
def _spread(z: np.ndarray, columns: np.ndarray, size: int, total: np.ndarray) -> None:
    """`total += z @ columns.T`."""
    for j in range(0, len(columns), 4):
        j0, j1, j2, j3 = four_apart(j, 1, len(columns))
        for k in range(0, len(z), 2):
            a, b = uint64(k), uint64(k + 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = z.dtype.type(0)
            for i in range(size):
                x0, x1, x2, x3 = columns[j0, i], columns[j1, i], columns[j2, i], columns[j3, i]
                r, s = z[a, i], z[b, i]
                a0, a1, a2, a3 = a0 + r * x0, a1 + r * x1, a2 + r * x2, a3 + r * x3
                b0, b1, b2, b3 = b0 + s * x0, b1 + s * x1, b2 + s * x2, b3 + s * x3
            for column, first, second in (j0, a0, b0), (j1, a1, b1), (j2, a2, b2), (j3, a3, b3):
                total[a, column] += first
                total[b, column] += second
