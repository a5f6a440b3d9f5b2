"""The one float64 objective that every contender is scored by. It uses NumPy alone."""

from typing import Any

import numpy as np

Coefficients = list[tuple[np.ndarray, np.ndarray]]  # (k, d) slopes and (k,) intercepts per alpha

_BLOCK_ROWS = 20_000


def objectives(X: Any, y: np.ndarray, alpha: Any, fits: Coefficients) -> np.ndarray:
    """Mean log loss, plus a ridge for one alpha or L1 for a path of them."""
    slopes = np.stack([np.asarray(w, float).reshape(-1, X.shape[1]) for w, _ in fits])
    intercepts = np.stack([np.asarray(b, float).ravel() for _, b in fits])
    loss = np.zeros(len(fits))
    for start in range(0, len(y), _BLOCK_ROWS):
        labels = y[start : start + _BLOCK_ROWS, None, None]
        z = X[start : start + _BLOCK_ROWS].astype(float) @ slopes.reshape(-1, X.shape[1]).T
        z = z.reshape(-1, *intercepts.shape) + intercepts  # by row, alpha and output
        if z.shape[2] == 1:
            loss += np.logaddexp(0, np.where(labels == 1, -z, z)).sum((0, 2))
        else:
            z -= z.max(2, keepdims=True)
            loss += (np.log(np.exp(z).sum(2)) - np.take_along_axis(z, labels, 2)[..., 0]).sum(0)
    if np.ndim(alpha):
        return loss / len(y) + alpha * abs(slopes).sum((1, 2))
    return loss / len(y) + alpha / 2 * (slopes**2).sum()
