"""Products of a sparse matrix with a value for each class, which lie side by side in memory."""

from typing import NamedTuple

import numpy as np
from numba import njit

from torch_logreg.kernels.numba_dense import four_apart, kernel
from torch_logreg.kernels.threads import over_ranges


class Lines(NamedTuple):
    """A compressed matrix's rows, or its columns."""

    starts: np.ndarray
    places: np.ndarray
    values: np.ndarray


def by_rows(
    rows: Lines,
    slopes: np.ndarray,
    intercept: np.ndarray,
    p: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    """`X @ slopes + intercept`; unless `p` is empty, times each row's curvature."""
    work = len(rows.values) * len(intercept)
    over_ranges(
        lambda a, b: _by_rows(rows, slopes, intercept, p, weight, out, a, b), len(out), 2, work
    )


def by_columns(
    columns: Lines,
    centre: np.ndarray,
    per_row: np.ndarray,
    total: np.ndarray,
    vector: np.ndarray,
    ridge: np.ndarray,
    out: np.ndarray,
) -> None:
    """`X.T @ per_row - outer(centre, total)`; unless `vector` is empty, plus the ridge's product.

    `ridge` holds each column's strength and its anchor.
    """
    given = columns, centre, per_row, total, vector, ridge, out
    over_ranges(lambda a, b: _by_columns(*given, a, b), len(out), 4, out.size)


def precondition(
    inverse: np.ndarray, of_mean: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Multiply each column's mean over classes by `of_mean`, and the rest by `inverse`."""
    over_ranges(
        lambda a, b: _precondition(inverse, of_mean, vector, out, a, b), len(out), 1, out.size
    )


@njit(inline="always")
def _add_line(lines: Lines, i: int, right: np.ndarray, out: np.ndarray) -> None:
    """`out[i] += line i @ right`, four entries at a time."""
    starts, places, values = lines
    stop, zero = starts[i + 1], values.dtype.type(0)
    for at in range(starts[i], stop, 4):
        a0, a1, a2, a3 = four_apart(at, 1, stop)
        j0, j1, j2, j3 = places[a0], places[a1], places[a2], places[a3]
        x0, x1 = values[a0], values[a1] if at + 1 < stop else zero
        x2, x3 = values[a2] if at + 2 < stop else zero, values[a3] if at + 3 < stop else zero
        for k in range(out.shape[1]):
            out[i, k] += (
                x0 * right[j0, k] + x1 * right[j1, k] + x2 * right[j2, k] + x3 * right[j3, k]
            )


@kernel
def _by_rows(
    rows: Lines,
    slopes: np.ndarray,
    intercept: np.ndarray,
    p: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    classes = out.shape[1]
    for i in range(start, stop):
        for k in range(classes):
            out[i, k] = intercept[k]
        _add_line(rows, i, slopes, out)
        if len(p):
            mean = out.dtype.type(0)
            for k in range(classes):
                mean += p[i, k] * out[i, k]
            scale = weight[i]
            for k in range(classes):
                out[i, k] = scale * p[i, k] * (out[i, k] - mean)


@kernel
def _by_columns(
    columns: Lines,
    centre: np.ndarray,
    per_row: np.ndarray,
    total: np.ndarray,
    vector: np.ndarray,
    ridge: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    classes = out.shape[1]
    for j in range(start, stop):
        shift = -centre[j]
        if len(vector):
            summed = out.dtype.type(0)
            for k in range(classes):
                summed += vector[j, k]
            strength, pull = ridge[j, 0], ridge[j, 1] * summed
            for k in range(classes):
                out[j, k] = shift * total[k] + strength * vector[j, k] + pull
        else:
            for k in range(classes):
                out[j, k] = shift * total[k]
        _add_line(columns, j, per_row, out)


@kernel
def _precondition(
    inverse: np.ndarray,
    of_mean: np.ndarray,
    vector: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    classes, real = out.shape[1], out.dtype.type
    for j in range(start, stop):
        before = after = real(0)
        for k in range(classes):
            before += vector[j, k]
        before /= real(classes)
        for k in range(classes):
            after += (vector[j, k] - before) * inverse[j, k]
        shift = before * of_mean[j] - after / real(classes)
        for k in range(classes):
            out[j, k] = (vector[j, k] - before) * inverse[j, k] + shift
