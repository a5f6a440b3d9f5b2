"""Coordinate descent on a softmax's quadratic model plus L1, over sparse columns.

A row's curvature is w (diag(p) - p p'). So with the change in its logits at hand, and that change's
mean under p, a coefficient's slope is one sum down its column, however many classes there are.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from torch_logreg.kernels.numba_dense import kernel

# A column's classes can be nearly tied to each other, and further turns among them read no rows.
_MAX_TURNS, _SHARE_OF_BEST_TURN = 12, 1e-2


class Columns(NamedTuple):
    """Column j has `values[spans[j, 0]:spans[j, 1]]` in `rows`.

    Its coefficients are those from `firsts[j]` to `firsts[j + 1]`, each for one of `classes`.
    """

    values: np.ndarray
    rows: np.ndarray
    spans: np.ndarray
    firsts: np.ndarray
    classes: np.ndarray


class Hessian(NamedTuple):
    """`X'WX - ties @ ties.T + diag(added)`. The middle term is for intercepts that follow along."""

    p: np.ndarray  # (n, K)
    weight: np.ndarray
    ties: np.ndarray  # (coefficients, K)
    added: np.ndarray


class Move(NamedTuple):
    """A change in the coefficients, and what it comes to."""

    theta: np.ndarray
    logits: np.ndarray  # (n, K)
    means: np.ndarray  # of each row's logits, under p
    tied: np.ndarray  # `theta @ ties`


@kernel
def curvatures(
    columns: Columns, p: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """X'WX of each coefficient with those of its own column, and with the intercepts."""
    values, rows, spans, firsts, classes = columns
    own, across = np.zeros((len(classes), p.shape[1])), np.zeros((len(classes), p.shape[1]))
    used = np.empty(p.shape[1])
    for j in range(len(spans)):
        first, count = uint64(firsts[j]), uint64(firsts[j + 1] - firsts[j])
        for at in range(uint64(spans[j, 0]), uint64(spans[j, 1])):
            i, x = uint64(rows[at]), values[at]
            for a in range(count):
                used[a] = p[i, uint64(classes[first + a])]
            for a in range(count):
                c, share = first + a, x * weight[i] * used[a]
                for k in range(uint64(p.shape[1])):
                    across[c, k] -= share * p[i, k]
                across[c, uint64(classes[c])] += share
                for b in range(count):
                    own[c, b] -= share * x * used[b]
                own[c, a] += share * x
    return own, across


@kernel
def take_off_ties(firsts: np.ndarray, ties: np.ndarray, own: np.ndarray) -> None:
    for j in range(len(firsts) - 1):
        for c in range(firsts[j], firsts[j + 1]):
            for b in range(firsts[j + 1] - firsts[j]):
                for k in range(ties.shape[1]):
                    own[c, b] -= ties[c, k] * ties[firsts[j] + b, k]


@kernel
def sweep(
    columns: Columns, hessian: Hessian, own: np.ndarray, start: np.ndarray, gradient: np.ndarray,
    l1: np.ndarray, move: Move,
) -> tuple[float, float]:  # fmt: skip
    """Minimise in one column at a time. Returns the gain, and the steepest slope that it met."""
    gain, steepest = 0.0, 0.0
    slopes, changes = np.empty(own.shape[1]), np.empty(own.shape[1])
    for j in range(len(columns.spans)):
        first, count = columns.firsts[j], columns.firsts[j + 1] - columns.firsts[j]
        _bend(columns, hessian, move, j, slopes)
        for a in range(count):
            slopes[a], changes[a] = gradient[first + a] + slopes[a], 0.0
        best_turn = 0.0
        for _ in range(_MAX_TURNS):
            turn = 0.0
            for a in range(count):
                c, curvature = first + a, own[first + a, a]
                old = start[c] + (move.theta[c] + changes[a])
                unshrunk = old * curvature - slopes[a]
                best = (unshrunk - min(max(unshrunk, -l1[c]), l1[c])) / curvature
                change = best - old
                turn -= change * (slopes[a] + curvature * change / 2)
                turn -= l1[c] * (abs(best) - abs(old))
                steepest, changes[a] = max(steepest, abs(curvature * change)), changes[a] + change
                for b in range(count):
                    slopes[b] += change * own[c, b]
            gain, best_turn = gain + turn, max(best_turn, abs(turn))
            if turn <= _SHARE_OF_BEST_TURN * best_turn:
                break
        if best_turn:
            _push(columns, hessian, move, j, changes)
    return gain, steepest


@kernel
def extend(columns: Columns, hessian: Hessian, move: Move, changes: np.ndarray) -> None:
    for j in range(len(columns.spans)):
        _push(columns, hessian, move, j, changes[columns.firsts[j] :])


@kernel
def curvature_along(hessian: Hessian, move: Move) -> float:
    """`move @ Hessian @ move`."""
    total = (hessian.added * move.theta**2).sum() - (move.tied**2).sum()
    for i in range(len(move.means)):
        variance = 0.0
        for k in range(uint64(hessian.p.shape[1])):
            variance += hessian.p[i, k] * (move.logits[i, k] - move.means[i]) ** 2
        total += hessian.weight[i] * variance
    return total


@kernel
def _bend(columns: Columns, hessian: Hessian, move: Move, j: int, out: np.ndarray) -> None:
    """`Hessian @ move`, for the coefficients of one column."""
    values, rows, spans, firsts, classes = columns
    (p, weight, ties, added), (theta, logits, means, tied) = hessian, move
    first, count = uint64(firsts[j]), uint64(firsts[j + 1] - firsts[j])
    for a in range(count):
        total = added[first + a] * theta[first + a]
        for k in range(uint64(len(tied))):
            total -= ties[first + a, k] * tied[k]
        out[a] = total
    for at in range(uint64(spans[j, 0]), uint64(spans[j, 1])):
        i = uint64(rows[at])
        x, mean = values[at] * weight[i], means[i]
        for a in range(count):
            k = uint64(classes[first + a])
            out[a] += x * p[i, k] * (logits[i, k] - mean)


@kernel
def _push(columns: Columns, hessian: Hessian, move: Move, j: int, changes: np.ndarray) -> None:
    values, rows, spans, firsts, classes = columns
    (p, _, ties, _), (theta, logits, means, tied) = hessian, move
    first, count = uint64(firsts[j]), uint64(firsts[j + 1] - firsts[j])
    for a in range(count):
        theta[first + a] += changes[a]
        for k in range(uint64(len(tied))):
            tied[k] += changes[a] * ties[first + a, k]
    for at in range(uint64(spans[j, 0]), uint64(spans[j, 1])):
        i, x, mean = uint64(rows[at]), values[at], 0.0
        for a in range(count):
            k = uint64(classes[first + a])
            logits[i, k] += x * changes[a]
            mean += changes[a] * p[i, k]
        means[i] += x * mean
