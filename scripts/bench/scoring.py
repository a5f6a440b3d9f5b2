"""The one float64 objective that every contender is scored by. It uses NumPy alone."""

from typing import Any

import numpy as np

Coefficients = list[tuple[np.ndarray, np.ndarray]]  # (k, d) slopes and (k,) intercepts per alpha

_BLOCK_ROWS = 20_000


def objectives(X: Any, y: np.ndarray, alpha: Any, fits: Coefficients) -> np.ndarray:
    """Mean log loss, plus a ridge for one alpha or L1 for a path of them."""
    slopes = np.concatenate([np.asarray(w, float).reshape(-1, X.shape[1]) for w, _ in fits])
    intercepts = np.concatenate([np.asarray(b, float).ravel() for _, b in fits])
    loss = np.zeros(len(fits))
    for start in range(0, len(y), _BLOCK_ROWS):
        labels = y[start : start + _BLOCK_ROWS, None]
        z = X[start : start + _BLOCK_ROWS].astype(float) @ slopes.T + intercepts
        if len(slopes) == len(fits):
            loss += np.logaddexp(0, np.where(labels == 1, -z, z)).sum(0)
        else:
            z -= z.max(1, keepdims=True)
            loss += np.log(np.exp(z).sum(1)).sum() - np.take_along_axis(z, labels, 1).sum()
    if np.ndim(alpha):
        return loss / len(y) + alpha * abs(slopes).sum(1)
    return loss / len(y) + alpha / 2 * (slopes**2).sum()
