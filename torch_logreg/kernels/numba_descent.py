"""Coordinate descent on a quadratic model plus L1, over float32 columns.

The gradient is given in full precision, so rounding here changes a step only in proportion.

The model's Hessian is X'WX + diag(l2). It is never formed: `pushed` holds W X (theta - start),
so that a coordinate's slope is one product with its column. The intercept moves with every slope,
which is the same as centring each column on its W-weighted mean.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from torch_logreg.kernels.numba_dense import kernel

# With less weighted variance than this, a column's curvature is lost in float32.
_MIN_VARIANCE, _MIN_SHARE_OF_SQUARE = 1e-6, 1e-3
_MIN_WEIGHT = 1e-13  # of a row, as a share of all; it keeps `pushed` clear of underflow
FORCING = 1e-4  # of the decrease, unless the goal asks for less
# A sweep's image is a difference of two float32 sums, and noise under this share of their square.
_MIN_MOVE = 1e-7
_AT_REST = 0.97  # a coefficient at zero, with a slope under this share of its L1 strength


class Model(NamedTuple):
    """About `start`, with an entry for each column and a last one for the intercept."""

    start: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    l2: np.ndarray


@kernel
def descend(
    values: np.ndarray,
    rows: np.ndarray | None,
    spans: np.ndarray,
    centre: np.ndarray,
    curvature: np.ndarray,
    model: Model,
    goal: float,
    max_hidden: float,
    max_sweeps: int,
) -> tuple[np.ndarray, float]:
    """The place reached, and the depth of the minimum: inf if it was not found, NaN if it can't be.

    Column j is `values[spans[j, 0]:spans[j, 1]] - centre[j]`; if sparse, those are in `rows`.
    The last three arguments are those of `core.objective.InnerTolerance`.
    """
    start, gradient, l1, l2 = model
    d, n, total = len(spans), len(curvature), curvature.sum()
    weight = np.maximum(curvature / total, _MIN_WEIGHT).astype(np.float32)
    inverse_weight = float32(1) / weight
    mean, variance, slope = np.zeros(d), np.empty(d), np.empty(d)
    # Each of three moves is held as the change in theta, and W X times it: all so far, this
    # sweep's, and the last sweep's.
    moves, images = np.zeros((3, d)), np.zeros((3, n), np.float32)
    moved, pushed, theta = moves[0], images[0], start[:d].copy()
    gained, last_gain, depth = gradient[d] ** 2 / (2 * total), np.inf, np.inf
    resting, is_full = np.zeros(d, np.bool_), True  # only a full sweep looks at those at rest

    for sweep in range(max_sweeps):
        np.negative(moved, moves[1])
        np.negative(pushed, images[1])
        gain, hidden, mean_move = 0.0, 0.0, (moved * mean).sum()
        for j in range(d):
            if resting[j] and not is_full:
                continue
            first, last = spans[j, 0], spans[j, 1]
            if sweep == 0:
                mean[j], square = _moments(values, rows, first, last, weight)
                variance[j] = square - mean[j] ** 2
                slope[j] = gradient[j] - (mean[j] - centre[j]) * gradient[d]
                if not variance[j] > max(_MIN_VARIANCE, _MIN_SHARE_OF_SQUARE * square):
                    return start, np.nan
            bend = total * (column_product(values, rows, first, last, pushed) - mean[j] * mean_move)
            here = slope[j] + bend + l2[j] * moved[j]
            resting[j] = theta[j] == 0 and abs(here) <= _AT_REST * l1[j]
            if theta[j] == 0 and abs(here) <= l1[j]:
                continue
            own = total * variance[j] + l2[j]
            unshrunk = theta[j] * own - here
            best = (unshrunk - min(max(unshrunk, -l1[j]), l1[j])) / own
            change = best - theta[j]
            gain -= change * (here + own * change / 2) + l1[j] * (abs(best) - abs(theta[j]))
            hidden = max(hidden, abs(own * change))
            theta[j], moved[j], mean_move = best, moved[j] + change, mean_move + change * mean[j]
            _push(values, rows, first, last, float32(change), weight, pushed)

        hidden *= np.abs(theta).max() if d else 0.0
        np.add(moves[1], moved, moves[1])
        np.add(images[1], pushed, images[1])
        products = _products_of_moves(moves, images, inverse_weight, mean, total, l2)
        gain += _leap(theta, moves, images, products, slope, l1)

        gained, rate, last_gain = gained + gain, min(gain / last_gain, 0.999), max(gain, 1e-300)
        enough = max(FORCING * gained, 0.2 * goal)
        left = gain * max(rate / (1 - rate), 0.5)
        found = sweep > 0 and left <= enough and (hidden <= max_hidden or gained > hidden)
        if is_full and found:
            depth = gained
            break
        is_full = left * (rate if sweep else 0.3) <= enough  # the next may be the last

    intercept = start[d] - gradient[d] / total - ((mean - centre) * moved).sum()
    return np.append(theta, intercept), depth


@kernel
def _products_of_moves(
    moves: np.ndarray,
    images: np.ndarray,
    inverse_weight: np.ndarray,
    mean: np.ndarray,
    total: float,
    l2: np.ndarray,
) -> np.ndarray:
    """`moves @ Hessian @ moves.T`, on and above the diagonal."""
    products = np.zeros((3, 3))
    for a in range(3):
        for b in range(a, 3):
            rows, ridge, drift_a, drift_b = float32(0), 0.0, 0.0, 0.0
            for i in range(len(inverse_weight)):
                rows += images[a, i] * inverse_weight[i] * images[b, i]
            for j in range(len(mean)):
                ridge += l2[j] * moves[a, j] * moves[b, j]
                drift_a, drift_b = drift_a + mean[j] * moves[a, j], drift_b + mean[j] * moves[b, j]
            products[a, b] = total * (rows - drift_a * drift_b) + ridge
    return products


@kernel
def _leap(
    theta: np.ndarray,
    moves: np.ndarray,
    images: np.ndarray,
    products: np.ndarray,
    slope: np.ndarray,
    l1: np.ndarray,
) -> float:
    """Go on to the lowest place in the plane of this sweep's move and the one before it.

    That halves the number of sweeps, as it does in conjugate gradients. Returns the gain.
    """
    along_new, along_old, at_a_kink = products[0, 1], products[0, 2], False
    for j in range(len(theta)):
        at_a_kink |= theta[j] == 0 and (moves[1, j] != 0 or moves[2, j] != 0)
        with_lasso = slope[j] + np.sign(theta[j]) * l1[j]
        along_new += with_lasso * moves[1, j]
        along_old += with_lasso * moves[2, j]
    new, both, old = products[1, 1], products[1, 2], products[2, 2]
    if at_a_kink or not new > _MIN_MOVE * products[0, 0]:
        moves[2, :], images[2, :] = 0.0, 0.0
        return 0.0
    a, b, determinant = -along_new / new, 0.0, new * old - both * both
    if determinant > 1e-3 * new * old:
        a = (both * along_old - old * along_new) / determinant
        b = (both * along_new - new * along_old) / determinant

    share, stopped = 1.0, -1  # the move ends where a coefficient reaches zero
    for j in range(len(theta)):
        change = a * moves[1, j] + b * moves[2, j]
        if theta[j] * (theta[j] + share * change) < 0:
            share, stopped = -theta[j] / change, j
    for j in range(len(theta)):
        change = share * (a * moves[1, j] + b * moves[2, j])
        theta[j] = 0.0 if j == stopped else theta[j] + change
        moves[0, j] += change
        moves[2, j] = moves[1, j] + change
    narrow_a, narrow_b = float32(share * a), float32(share * b)
    for i in range(images.shape[1]):
        push = narrow_a * images[1, i] + narrow_b * images[2, i]
        images[0, i] += push
        images[2, i] = images[1, i] + push
    return -(a * along_new + b * along_old) * share * (1 - share / 2)


@kernel
def _moments(
    values: np.ndarray, rows: np.ndarray | None, first: int, last: int, weight: np.ndarray
) -> tuple[float, float]:
    mean = square = float32(0) if rows is None else 0.0  # sparse columns are not centred
    for at in range(uint64(first), uint64(last)):
        weighted = values[at] * weight[at - uint64(first) if rows is None else uint64(rows[at])]
        mean, square = mean + weighted, square + weighted * values[at]
    return mean, square


@kernel
def column_product(
    values: np.ndarray, rows: np.ndarray | None, first: int, last: int, vector: np.ndarray
) -> float:
    total = float32(0) if rows is None else 0.0
    for at in range(uint64(first), uint64(last)):
        total += values[at] * vector[at - uint64(first) if rows is None else uint64(rows[at])]
    return total


@kernel
def _push(
    values: np.ndarray,
    rows: np.ndarray | None,
    first: int,
    last: int,
    change: float,
    weight: np.ndarray,
    pushed: np.ndarray,
) -> None:
    for at in range(uint64(first), uint64(last)):
        i = at - uint64(first) if rows is None else uint64(rows[at])
        pushed[i] += change * weight[i] * values[at]
