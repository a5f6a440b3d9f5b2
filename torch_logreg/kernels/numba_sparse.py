"""Threaded operations on compressed sparse rows. Sums are float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from torch_logreg.core.compiling import compiled
from torch_logreg.kernels.numba_dense import (
    WORK_OF_A_ROW,
    combine_moments,
    finish_rows,
    flat_or_empty,
)
from torch_logreg.kernels.threads import T, over_ranges

# Indices are cast to unsigned, which spares a check for negative ones on every access. Rows are
# too short for reordered sums to pay.
_kernel = compiled(nogil=True, fastmath={"contract"})
_WORK_OF_AN_ENTRY = 4
_BLOCK_ROWS = 64  # whose entries are still in the cache when they are read again


class Csr(NamedTuple):
    """Row i holds `values[starts[i]:starts[i + 1]]`, in ascending `columns`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    def over_rows(
        self, task: Callable[[int, int], T], outputs: int = 1, per_thread: int = 1
    ) -> list[T]:
        work = _WORK_OF_AN_ENTRY * outputs * len(self.values) + WORK_OF_A_ROW * self.height
        return over_ranges(task, self.height, per_thread, work)


def loss_and_gradient(
    family: int,
    X: Csr,
    y: Tensor,
    weight: Tensor | None,
    offset: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
    logits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As in `numba_dense`."""
    given = *flat_or_empty(y, weight, offset, logits), slopes.numpy().ravel(), float(intercept)
    parts = X.over_rows(lambda a, b: _fused_pass(family, *X[:3], *given, a, b))
    total = torch.from_numpy(sum(parts[1:], parts[0]))
    return total[-1], total[None, :-1]


def product(X: Csr, slopes: Tensor) -> Tensor:
    """`X @ slopes.T`."""
    right, out = slopes.T.contiguous().numpy(), np.zeros((X.height, len(slopes)))
    X.over_rows(lambda a, b: _product(*X[:3], right, out, a, b), len(slopes), per_thread=4)
    return torch.from_numpy(out)


def transposed_product(X: Csr, left: Tensor, squared: bool) -> Tensor:
    """`left.T @ X`, or with X's entries squared."""
    rows = left.contiguous().numpy()
    parts = X.over_rows(lambda a, b: _transposed_product(*X, rows, squared, a, b), rows.shape[1])
    return torch.from_numpy(sum(parts[1:], parts[0])).T


def gram(X: Csr, weight: Tensor) -> Tensor:
    """`X.T @ (weight * X)`."""
    weights = weight.contiguous().numpy().ravel()
    parts = over_ranges(lambda a, b: _lower_gram(*X, weights, a, b), X.height)
    lower = torch.from_numpy(sum(parts[1:], parts[0]))
    return lower + lower.tril(-1).T


def softmax_gram(X: Csr, place: Tensor, p: Tensor, scale: Tensor) -> Tensor:
    """The sum over rows of `scale * (diag(p) - p p')` times `[x, 1] [x, 1]'`, class by class.

    Class k's coefficient of column j has row `place[k, j]`, or none where that is negative.
    """
    others = p @ (1 - torch.eye(p.shape[1], dtype=p.dtype))  # 1 - p, with all its digits
    per_row = (values.contiguous().numpy() for values in (p, others, scale[:, 0]))
    half = torch.from_numpy(_half_softmax_gram(*X[:3], place.T.contiguous().numpy(), *per_row))
    return half + half.T


def moments(X: Csr, weight: Tensor | None) -> Tensor:
    """For each column: the weighted sum, weighted sum of squares, minimum and maximum."""
    weights = np.ones(X.height) if weight is None else weight.numpy().ravel()
    return combine_moments(X.over_rows(lambda a, b: _moments(*X, weights, a, b)))


def select_columns(X: Csr, position: np.ndarray, width: int) -> Csr:
    """Move column j to `position[j]`, or leave it out where that is negative."""
    counts = np.zeros(X.height + 1, np.int64)
    X.over_rows(lambda a, b: _count_kept(X.starts, X.columns, position, counts, a, b))
    kept = _allocate(counts, X.values.dtype, width)
    X.over_rows(lambda a, b: _copy_kept(*X[:3], position, *kept[:3], a, b))
    return kept


def pack(dense: np.ndarray, most: int) -> Csr | None:
    """The non-zero entries of a dense matrix, unless there are more than `most`."""
    counts = np.zeros(len(dense) + 1, np.int64)
    over_ranges(lambda a, b: _count_non_zero(dense, counts, a, b), len(dense), per_thread=4)
    if counts.sum() > most:
        return None
    packed = _allocate(counts, dense.dtype, dense.shape[1])
    over_ranges(lambda a, b: _copy_non_zero(dense, *packed[:3], a, b), len(dense), per_thread=4)
    return packed


def _allocate(counts: np.ndarray, dtype: np.dtype, width: int) -> Csr:
    starts = np.cumsum(counts)
    return Csr(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], dtype), width)


@_kernel
def _fused_pass(
    family: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    kept: np.ndarray,
    w: np.ndarray,
    intercept: float,
    start: int,
    stop: int,
) -> np.ndarray:
    z, loss, residual = np.zeros(_BLOCK_ROWS), np.zeros(_BLOCK_ROWS), np.zeros(_BLOCK_ROWS)
    total = np.zeros(len(w) + 2)
    for first in range(start, stop, _BLOCK_ROWS):
        rows = slice(first, min(first + _BLOCK_ROWS, stop))
        for i in range(first, rows.stop):
            logit = intercept
            for at in range(uint64(starts[i]), uint64(starts[i + 1])):
                logit += values[at] * w[uint64(columns[at])]
            z[i - first] = logit
        per_row = y[rows], weight[rows], offset[rows], kept[rows]
        finish_rows(family, z, *per_row, loss, residual, total)
        for i in range(first, rows.stop):
            own = residual[i - first]
            for at in range(uint64(starts[i]), uint64(starts[i + 1])):
                total[uint64(columns[at])] += values[at] * own
    return total


@_kernel
def _product(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    outputs, flat = right.shape[1], right.ravel()
    for i in range(start, stop):
        if outputs == 1:
            total = 0.0
            for at in range(uint64(starts[i]), uint64(starts[i + 1])):
                total += values[at] * flat[uint64(columns[at])]
            out[i, 0] = total
        else:
            for at in range(uint64(starts[i]), uint64(starts[i + 1])):
                value, j = values[at], uint64(columns[at])
                for k in range(outputs):
                    out[i, k] += value * right[j, k]


@_kernel
def _transposed_product(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    left: np.ndarray,
    squared: bool,
    start: int,
    stop: int,
) -> np.ndarray:
    outputs = left.shape[1]
    out = np.zeros((width, outputs))
    flat = out.ravel()
    for i in range(start, stop):
        first = left[i, 0]
        for at in range(uint64(starts[i]), uint64(starts[i + 1])):
            value, j = np.float64(values[at]), uint64(columns[at])
            if squared:
                value *= value
            if outputs == 1:
                flat[j] += value * first
            else:
                for k in range(outputs):
                    out[j, k] += value * left[i, k]
    return out


@_kernel
def _lower_gram(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    weight: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    out = np.zeros((width, width))
    for i in range(start, stop):
        first = uint64(starts[i])
        for at in range(first, uint64(starts[i + 1])):
            weighted, j = weight[i] * values[at], uint64(columns[at])
            for other in range(first, at + uint64(1)):
                out[j, uint64(columns[other])] += weighted * values[other]
    return out


@_kernel
def _half_softmax_gram(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    place: np.ndarray,
    p: np.ndarray,
    others: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """On one thread, since each would need a matrix of its own."""
    size = place.max() + 1
    out = np.zeros((size, size))
    # A row's entries, once for each class that has a place for them.
    places, classes, x = np.empty(size, np.uint64), np.empty(size, np.uint64), np.empty(size)
    for i in range(len(p)):
        count = 0
        for at in range(starts[i], starts[i + 1] + 1):
            j, value = (columns[at], values[at]) if at < starts[i + 1] else (-1, 1.0)
            for k in range(p.shape[1]):
                if place[j, k] >= 0:
                    places[count], classes[count], x[count] = place[j, k], k, value
                    count += 1
        for a in range(count):
            own, row = classes[a], out[places[a]]
            factor = scale[i] * p[i, own] * x[a]
            for b in range(a):
                share = others[i, own] if classes[b] == own else -p[i, classes[b]]
                row[places[b]] += factor * share * x[b]
            row[places[a]] += factor * others[i, own] * x[a] / 2
    return out


@_kernel
def _moments(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    weight: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    found = np.zeros((width, 5))  # a column's figures, and its count, share a cache line
    found[:, 2], found[:, 3] = np.inf, -np.inf
    for i in range(start, stop):
        for at in range(uint64(starts[i]), uint64(starts[i + 1])):
            value, j = np.float64(values[at]), uint64(columns[at])
            found[j, 0] += weight[i] * value
            found[j, 1] += weight[i] * value * value
            found[j, 2], found[j, 3] = min(found[j, 2], value), max(found[j, 3], value)
            found[j, 4] += 1
    for j in range(width):
        if found[j, 4] < stop - start:  # it holds zeros too
            found[j, 2], found[j, 3] = min(found[j, 2], 0.0), max(found[j, 3], 0.0)
    return found[:, :4].T.copy()


@_kernel
def _count_kept(
    starts: np.ndarray,
    columns: np.ndarray,
    position: np.ndarray,
    counts: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for i in range(start, stop):
        count = 0
        for at in range(uint64(starts[i]), uint64(starts[i + 1])):
            count += position[uint64(columns[at])] >= 0
        counts[i + 1] = count


@_kernel
def _copy_kept(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    position: np.ndarray,
    new_starts: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
    start: int,
    stop: int,
) -> None:
    at, to, end = uint64(starts[start]), uint64(new_starts[start]), uint64(new_starts[stop])
    while to < end:  # each entry is written, and then kept or not: a branch would be mispredicted
        j = position[uint64(columns[at])]
        new_columns[to], new_values[to] = j, values[at]
        at, to = at + uint64(1), to + uint64(j >= 0)


@_kernel
def _count_non_zero(dense: np.ndarray, counts: np.ndarray, start: int, stop: int) -> None:
    for i in range(start, stop):
        count = 0
        for j in range(dense.shape[1]):
            count += dense[i, j] != 0
        counts[i + 1] = count


@_kernel
def _copy_non_zero(
    dense: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    start: int,
    stop: int,
) -> None:
    to = starts[start]
    for i in range(start, stop):
        for j in range(dense.shape[1]):
            if dense[i, j] != 0:
                columns[to], values[to] = j, dense[i, j]
                to += 1
