"""A softmax Hessian product that reads each row once, and only for the classes in play."""

import numpy as np
import torch
from torch import Tensor

from torch_logreg.kernels.numba_dense import centred, kernel
from torch_logreg.kernels.threads import over_ranges

_ROWS_BETWEEN_FLUSHES = 1024  # sums in float32 are kept short


def hessian_product(
    X: Tensor,
    shift: Tensor | None,
    probabilities: Tensor,
    weight: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
) -> Tensor:
    """The (K, d + 1) product with (slopes, intercept). Classes of probability 0 are skipped."""
    arguments = (
        X.numpy(),
        None if shift is None else shift.to(X.dtype).numpy(),
        probabilities.numpy(),
        np.empty(0) if weight is None else weight.numpy().ravel(),
        slopes.to(X.dtype).contiguous().numpy(),
        intercept.numpy(),
    )
    parts = over_ranges(lambda start, stop: _product(*arguments, start, stop), len(X), 2)
    return torch.from_numpy(sum(parts[1:], parts[0]))


@kernel
def _product(
    X: np.ndarray,
    shift: np.ndarray | None,
    p: np.ndarray,
    weight: np.ndarray,
    slopes: np.ndarray,
    intercept: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    (classes, d), real = slopes.shape, X.dtype.type
    total, recent = np.zeros((classes, d + 1)), np.zeros((classes, d), X.dtype)
    in_play, change = np.zeros(classes + 1, np.int64), np.zeros(classes + 1)
    for i in range(start, stop):
        count = 0
        for k in range(classes):
            in_play[count] = k
            count += p[i, k] > 0
        if count > 1:
            x = X[i]
            in_play[count] = in_play[0]
            for at in range(0, count, 2):  # two classes share each load of x
                first, second = slopes[in_play[at]], slopes[in_play[at + 1]]
                a = b = real(0)
                for j in range(d):
                    a += centred(x[j], shift, j) * first[j]
                    b += centred(x[j], shift, j) * second[j]
                change[at] = a + intercept[in_play[at]]
                change[at + 1] = b + intercept[in_play[at + 1]]

            # Among these classes alone, the curvature is sum(p) diag(p) - p p'.
            mass = mean = 0.0
            for at in range(count):
                mass += p[i, in_play[at]]
                mean += p[i, in_play[at]] * change[at]
            for at in range(count):
                k = in_play[at]
                moved = p[i, k] * (mass * change[at] - mean) * (weight[i] if len(weight) else 1.0)
                total[k, d] += moved
                out, factor = recent[k], real(moved)
                for j in range(d):
                    out[j] += factor * centred(x[j], shift, j)

        if (stop - 1 - i) % _ROWS_BETWEEN_FLUSHES == 0:
            for k in range(classes):
                for j in range(d):
                    total[k, j] += recent[k, j]
                    recent[k, j] = 0
    return total
