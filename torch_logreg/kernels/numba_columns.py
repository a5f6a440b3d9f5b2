"""Standardised copies of columns in fewer bits, and products with them."""

import numpy as np
from numba import float32, uint64
from torch import Tensor

from torch_logreg.kernels.numba_dense import four_apart, kernel
from torch_logreg.kernels.threads import over_ranges

_TILE = 64
_LONGEST_SUM = 2048
_WORK_OF_COPYING = 8  # one value


def copy_columns(
    X: Tensor,
    centre: Tensor,
    factor: Tensor,
    columns: np.ndarray,
    places: np.ndarray,
    plain: np.ndarray | None,
    narrow: np.ndarray,
) -> None:
    """Put column `columns[p]` in `plain[p]`, and `(it - centre) * factor` in `narrow[p]`."""
    # Where X lies by rows, a few of them at a time stay in the cache for all the columns.
    source = X.numpy(), len(X) if X.stride(0) == 1 else _TILE, centre.numpy(), factor.numpy()

    def task(start: int, stop: int) -> None:
        _copy_columns(*source, columns, places[start:stop], plain, narrow)

    over_ranges(task, len(places), work=_WORK_OF_COPYING * len(places) * len(X))


def products(columns: np.ndarray, chosen: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`columns[chosen] @ vector`."""
    narrow = vector.astype(np.float32)
    work = len(chosen) * len(vector)
    parts = over_ranges(lambda a, b: _products(columns, chosen[a:b], narrow), len(chosen), 1, work)
    return np.concatenate(parts)


def lengths(columns: np.ndarray) -> np.ndarray:
    return np.concatenate(over_ranges(lambda a, b: _lengths(columns[a:b]), len(columns)))


@kernel
def _copy_columns(
    X: np.ndarray,
    tile: int,
    centre: np.ndarray,
    factor: np.ndarray,
    columns: np.ndarray,
    places: np.ndarray,
    plain: np.ndarray | None,
    narrow: np.ndarray,
) -> None:
    for first in range(0, len(X), tile):
        for place in places:
            p, j = uint64(place), uint64(columns[place])
            c, f = centre[j], factor[j]
            for i in range(uint64(first), uint64(min(first + tile, len(X)))):
                if plain is not None:
                    plain[p, i] = X[i, j]
                narrow[p, i] = (X[i, j] - c) * f


@kernel
def _products(columns: np.ndarray, chosen: np.ndarray, vector: np.ndarray) -> np.ndarray:
    result, quarter = np.zeros(len(chosen)), (len(chosen) + 3) // 4
    for at in range(quarter):
        a, b, c, d = four_apart(at, quarter, len(chosen))
        j0, j1, j2, j3 = uint64(chosen[a]), uint64(chosen[b]), uint64(chosen[c]), uint64(chosen[d])
        total0 = total1 = total2 = total3 = 0.0
        for first in range(0, len(vector), _LONGEST_SUM):
            t0 = t1 = t2 = t3 = float32(0)
            for i in range(uint64(first), uint64(min(first + _LONGEST_SUM, len(vector)))):
                t0 += float32(columns[j0, i]) * vector[i]
                t1 += float32(columns[j1, i]) * vector[i]
                t2 += float32(columns[j2, i]) * vector[i]
                t3 += float32(columns[j3, i]) * vector[i]
            total0, total1, total2, total3 = total0 + t0, total1 + t1, total2 + t2, total3 + t3
        result[a], result[b], result[c], result[d] = total0, total1, total2, total3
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
