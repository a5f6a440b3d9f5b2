"""A small quadratic model plus L1, minimised by guessing the signs of the coefficients.

With the signs given, the minimum is one linear solve. Those that it shows to be wrong are changed,
all at once: this is block principal pivoting. From the signs of a nearby fit it takes a solve or
two, where coordinate descent would take many sweeps. It works in NumPy, whose calls cost less.
"""

import numpy as np
import torch
from torch import Tensor

# A copy of a column in use has a gradient equal to its L1 strength, give or take rounding.
CLEARLY = 1 + 1e-10
MIN_CURVATURE = 1e-30  # a slope with none is far from its minimum, and must not be passed over
_MAX_GUESSES = 12  # the method can go round in circles
_MIN_PIVOT = 1e-9
# Letting in every KKT violator could make more coefficients than there are rows.
_FEW_VIOLATORS, _SHARE_OF_VIOLATORS = 8, 0.1


def by_pivoting(
    hessian: Tensor, l1: np.ndarray, start: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """The move to the minimum, and its depth. None if it was not found, or may not be unique."""
    matrix, is_penalised = hessian.numpy(), l1 > 0
    signs, slope, move = np.sign(start) * is_penalised, gradient, np.zeros_like(start)
    for attempt in range(_MAX_GUESSES):
        violators = np.flatnonzero((np.abs(slope) > CLEARLY * l1) & (signs == 0) & is_penalised)
        crossed = (start + move) * signs < 0
        if attempt and not (len(violators) or crossed.any()):
            break
        signs[crossed] = 0.0
        room = _FEW_VIOLATORS + int(_SHARE_OF_VIOLATORS * np.count_nonzero(signs))
        if len(violators) > room:
            violators = violators[np.argsort(l1[violators] / np.abs(slope[violators]))[:room]]
        signs[violators] = -np.sign(slope[violators])

        is_free = (signs != 0) | ~is_penalised
        move, with_lasso = np.where(is_free, 0.0, -start), gradient + l1 * signs
        target = with_lasso + _times(hessian, move) if move.any() else with_lasso
        solved = _solve(matrix[is_free][:, is_free], target[is_free])
        if solved is None:
            return None
        move[is_free] = -solved
        turned = _times(hessian, move)
        slope = gradient + turned
    else:
        return None
    # Arranged so that nothing cancels where no sign has changed.
    return move, float(l1 @ (np.abs(start) - signs * start) - move @ (with_lasso + turned / 2))


def _times(matrix: Tensor, vector: np.ndarray) -> np.ndarray:
    """By torch, since NumPy's threads would compete with its own."""
    return torch.mv(matrix, torch.from_numpy(vector)).numpy()


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray | None:
    factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(matrix))
    least = _MIN_PIVOT * matrix.diagonal() + MIN_CURVATURE
    if failed or (factor.numpy().diagonal() ** 2 < least).any():
        return None
    return torch.cholesky_solve(torch.from_numpy(vector[:, None]), factor).numpy()[:, 0]
