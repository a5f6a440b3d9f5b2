"""Making a 16-bit copy of standardised columns, and multiplying by it."""

import numpy as np
from torch import Tensor

from torch_logreg.kernels.numba_dense import kernel
from torch_logreg.kernels.threads import over_ranges

_TILE = 64
_LONGEST_SUM = 2048


def narrowed(X: Tensor, centre: Tensor, factor: Tensor) -> np.ndarray:
    """`(X - centre) * factor`, transposed."""
    out = np.empty(X.shape[::-1], np.int16)
    copy = _copy_from_rows if X.is_contiguous() else _copy_from_columns
    values = X.numpy() if X.is_contiguous() else X.numpy().T
    over_ranges(lambda *span: copy(values, centre.numpy(), factor.numpy(), out, *span), len(out))
    return out


def products(columns: np.ndarray, chosen: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`columns[chosen] @ vector`."""
    narrow = vector.astype(np.float32)
    parts = over_ranges(lambda a, b: _products(columns, chosen[a:b], narrow), len(chosen))
    return np.concatenate(parts)


def lengths(columns: np.ndarray) -> np.ndarray:
    return np.concatenate(over_ranges(lambda a, b: _lengths(columns[a:b]), len(columns)))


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
def _products(columns: np.ndarray, chosen: np.ndarray, vector: np.ndarray) -> np.ndarray:
    result = np.zeros(len(chosen))
    for at, j in enumerate(chosen):
        for first in range(0, len(vector), _LONGEST_SUM):
            x, v = columns[j, first : first + _LONGEST_SUM], vector[first : first + _LONGEST_SUM]
            total = np.float32(0)
            for i in range(len(x)):
                total += np.float32(x[i]) * v[i]
            result[at] += total
    return result


@kernel
def _lengths(columns: np.ndarray) -> np.ndarray:
    result = np.zeros(len(columns))
    for j in range(len(columns)):
        x, squares = columns[j], np.float32(0)
        for i in range(len(x)):
            squares += np.float32(x[i]) * np.float32(x[i])
        result[j] = np.sqrt(squares)
    return result
