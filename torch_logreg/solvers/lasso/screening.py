"""Showing that columns of wide data stay at zero, without reading them in full.

A column's gradient cannot have moved by more than its length times the residuals' move, so most
need no reading early in a path. The others are read from a 16-bit copy, and only the few that
are still in doubt from X.
"""

import math

import numpy as np
import torch
from torch import Tensor

from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.scaling import Scaling
from torch_logreg.kernels import numba_columns
from torch_logreg.objective.gram import rmatvec

_COPIED_VALUES = 2**20
_LARGEST = 2**15 - 2
# Truncation is off by under one step, and a float32 sum of 2,048 terms by under five more.
_STEPS_OF_ERROR = 6
# A column is read once it could be this near to its limit, so that the next fit sees it coming.
_READ_FROM = 0.75


class Screen:
    def __init__(self, X: DenseMatrix, scaling: Scaling, reach: Tensor) -> None:
        step = reach[:-1] / _LARGEST
        factor = torch.where(step > 0, scaling.multiplier / step, 0.0)
        self.X, self.scaling, self.step = X, scaling, step.numpy()
        self.copy, every = np.empty(X.shape[::-1], np.int16), np.arange(X.shape[1])
        numba_columns.copy_columns(X.values, scaling.centre, factor, every, every, None, self.copy)
        self.lengths = (1.01 * numba_columns.lengths(self.copy) + math.sqrt(len(X))) * self.step
        self.residual, self.bounds = np.zeros(len(X)), np.zeros(X.shape[1])

    def bound_gradient(self, residual: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, float]:
        """At least the size of `residual @ standardised X`, and that itself if over `limits`.

        Also gives the share of a pass that was read.
        """
        old, size = self.residual, abs(residual).sum() or 1.0
        shrinkage = abs((residual * old).sum()) / ((old * old).sum() or 1.0)
        moved = math.sqrt(np.square(residual - shrinkage * old).sum())
        bounds = shrinkage * self.bounds + moved * self.lengths

        read = np.flatnonzero(bounds > _READ_FROM * limits)
        steps = abs(numba_columns.products(self.copy, read, residual / size)) + _STEPS_OF_ERROR
        bounds[read] = steps * size * self.step[read]
        self.residual, self.bounds = residual, bounds

        gradient, doubtful = bounds.copy(), np.flatnonzero(bounds > limits)
        for start in range(0, len(doubtful), count := max(_COPIED_VALUES // len(residual), 1)):
            columns = doubtful[start : start + count]
            gradient[columns] = self._exactly(torch.from_numpy(columns), torch.from_numpy(residual))
        share = len(read) * 2 / self.X.values.element_size() + len(doubtful)
        return gradient, share / len(bounds)

    def _exactly(self, columns: Tensor, residual: Tensor) -> np.ndarray:
        sums = rmatvec(self.X.select(columns).in_float64(), residual[:, None])
        return self.scaling.select(columns).pull_back(sums)[0, :-1].numpy()
