"""Coordinate descent on a quadratic model plus L1, straight from the columns of X."""

import numpy as np

from torch_logreg.kernels.numba_dense import kernel

_MOST_SWEEPS = 25


@kernel
def descend(
    columns: np.ndarray,
    centre: np.ndarray,
    multiplier: np.ndarray,
    curvature: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, float]:
    """The model's minimum and how far below `start` it lies; NaN if the sweeps are too slow.

    The model's Hessian is X'WX + diag(l2), for the standardised X and W = `curvature`.
    """
    d, n = columns.shape
    theta, own, total = start.copy(), np.full(d, -1.0), curvature.sum()
    pushed = np.zeros(n)  # W X (theta - start)
    gained, previous = 0.0, np.inf
    for _ in range(_MOST_SWEEPS):
        change = -(gradient[d] + pushed.sum()) / total
        theta[d] += change
        pushed += change * curvature
        gain = total * change * change / 2

        for j in range(d):
            x, c, product = columns[j], centre[j], 0.0
            for i in range(n):
                product += (x[i] - c) * pushed[i]
            slope = gradient[j] + multiplier[j] * product + l2[j] * (theta[j] - start[j])
            if theta[j] == 0 and abs(slope) <= l1[j]:
                continue
            if own[j] < 0:
                squares = 0.0
                for i in range(n):
                    squares += curvature[i] * (x[i] - c) ** 2
                own[j] = multiplier[j] ** 2 * squares + l2[j] + 1e-300
            pull = theta[j] * own[j] - slope
            best = (pull - min(max(pull, -l1[j]), l1[j])) / own[j]
            change = best - theta[j]
            gain -= change * (slope + own[j] * change / 2) + l1[j] * (abs(best) - abs(theta[j]))
            theta[j] = best
            for i in range(n):
                pushed[i] += change * multiplier[j] * curvature[i] * (x[i] - c)

        gained, rate, previous = gained + gain, gain / previous, gain
        if gain <= 1e-30 or (rate < 0.7 and gain <= 2e-3 * gained):
            return theta, gained + 3 * gain  # with what later sweeps would still find
    return theta, np.nan
