"""A softmax Hessian product that reads each row once, and only for the classes in play."""

from typing import NamedTuple

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from torch_logreg.kernels.numba_dense import centred, flat_or_empty, four_apart, kernel
from torch_logreg.kernels.threads import over_ranges

_BLOCK_BYTES = 2**18  # of X; it is read again, class by class, from the second-level cache
_MAX_BLOCK_ROWS = 512


class InPlay(NamedTuple):
    """For each row, how many classes it has not ruled out; then those, and their probabilities."""

    counts: np.ndarray
    classes: np.ndarray
    p: np.ndarray


def in_play(p: Tensor, class_bars: Tensor, row_bars: Tensor) -> InPlay:
    """The probabilities that reach their class's bar or their row's. `p` is overwritten."""
    found = InPlay(np.empty(len(p), np.int32), np.empty(p.shape, np.uint16), p.numpy())
    bars = class_bars.to(p.dtype).numpy(), row_bars.to(p.dtype).numpy()
    over_ranges(lambda a, b: _select(found, *bars, a, b), len(p), work=p.numel())
    return found


def hessian_product(
    X: Tensor,
    shift: Tensor | None,
    playing: InPlay,
    weight: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
) -> Tensor:
    """The (K, d + 1) product with (slopes, intercept)."""
    arguments = (
        X.numpy(),
        None if shift is None else shift.to(X.dtype).numpy(),
        playing,
        *flat_or_empty(weight),
        slopes.to(X.dtype).contiguous().numpy(),
        intercept.numpy(),
    )
    parts = over_ranges(lambda start, stop: _product(*arguments, start, stop), len(X))
    return torch.from_numpy(sum(parts[1:], parts[0]))


@kernel
def _select(
    found: InPlay, class_bars: np.ndarray, row_bars: np.ndarray, start: int, stop: int
) -> None:
    counts, classes, p = found
    for i in range(start, stop):
        count = uint64(0)
        for k in range(p.shape[1]):
            value = p[i, k]
            classes[i, count], p[i, count] = k, value
            count += uint64(value > min(class_bars[k], row_bars[i]))
        counts[i] = count if count > 1 else 0  # one class alone has no curvature


@kernel
def _product(
    X: np.ndarray,
    shift: np.ndarray | None,
    playing: InPlay,
    weight: np.ndarray,
    slopes: np.ndarray,
    intercept: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    (K, d), real, (counts, classes, p) = slopes.shape, X.dtype.type, playing
    block = min(max(_BLOCK_BYTES // max(d * X.itemsize, 1), 16), _MAX_BLOCK_ROWS)
    total, recent = np.zeros((K, d + 1)), np.zeros((K, d), X.dtype)
    change = np.zeros(K + 4)
    # For each class, the block's rows that it is in play for, and how their residuals move.
    filled, rows = np.zeros(K, np.int64), np.zeros((K, block + 4), np.uint64)
    moves = np.zeros((K, block + 4), X.dtype)
    for first in range(start, stop, block):
        for i in range(first, min(first + block, stop)):
            count = counts[i]
            for at in range(0, count, 4):  # four classes share each load of x
                a0, a1, a2, a3 = four_apart(at, 1, count)
                k0, k1, k2, k3 = classes[i, a0], classes[i, a1], classes[i, a2], classes[i, a3]
                z0 = z1 = z2 = z3 = real(0)
                for j in range(d):
                    x = centred(X[i, j], shift, j)
                    z0, z1 = z0 + x * slopes[k0, j], z1 + x * slopes[k1, j]
                    z2, z3 = z2 + x * slopes[k2, j], z3 + x * slopes[k3, j]
                change[at], change[at + 1] = z0 + intercept[k0], z1 + intercept[k1]
                change[at + 2], change[at + 3] = z2 + intercept[k2], z3 + intercept[k3]

            # Among these classes alone, the curvature is sum(p) diag(p) - p p'.
            mass = mean = 0.0
            for at in range(count):
                mass, mean = mass + p[i, at], mean + p[i, at] * change[at]
            for at in range(count):
                k = classes[i, at]
                moved = p[i, at] * (mass * change[at] - mean) * (weight[i] if len(weight) else 1.0)
                total[k, d] += moved
                rows[k, filled[k]], moves[k, filled[k]] = i, moved
                filled[k] += 1

        for k in range(K):
            for at in range(filled[k], filled[k] + 3):
                rows[k, at], moves[k, at] = first, 0
            for at in range(0, filled[k], 4):  # four rows share each store
                i0, i1, i2, i3 = rows[k, at], rows[k, at + 1], rows[k, at + 2], rows[k, at + 3]
                r0, r1, r2, r3 = moves[k, at], moves[k, at + 1], moves[k, at + 2], moves[k, at + 3]
                for j in range(d):
                    recent[k, j] += (
                        r0 * centred(X[i0, j], shift, j)
                        + r1 * centred(X[i1, j], shift, j)
                        + r2 * centred(X[i2, j], shift, j)
                        + r3 * centred(X[i3, j], shift, j)
                    )
            filled[k] = 0
        # Sums in float32 are kept short.
        if first + block >= stop or (first - start) // block % 8 == 7:
            for k in range(K):
                for j in range(d):
                    total[k, j] += recent[k, j]
                    recent[k, j] = 0
    return total
