"""A 16-bit copy of wide data, which shows in a quarter of the time that a column stays at zero."""

import math

import torch
from torch import Tensor

from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.scaling import Scaling
from torch_logreg.kernels import numba_screen
from torch_logreg.objective.passes import spread

_COPIED_VALUES = 2**20
_LARGEST = 2**15 - 2
# Truncation is off by under one step, and a float32 sum of 2,048 terms by under five more.
_STEPS_OF_ERROR = 6


class Screen:
    def __init__(self, X: DenseMatrix, scaling: Scaling, reach: Tensor) -> None:
        self.X, self.step = X, reach[:-1] / _LARGEST
        factor = torch.where(self.step > 0, scaling.multiplier / self.step, 0.0)
        self.columns = numba_screen.narrowed(X.values, scaling.centre, factor)
        self.scaling = scaling

    def gradient(self, residual: Tensor, limits: Tensor) -> Tensor:
        """`residual.T @ standardised X`. It is exact wherever its size could pass `limits`."""
        size = float(residual.abs().sum()) or math.ulp(0)
        found = numba_screen.products(self.columns, residual / size) * size * self.step
        doubtful = (found.abs() + _STEPS_OF_ERROR * size * self.step > limits).nonzero()[:, 0]
        for columns in (
            doubtful.split(max(_COPIED_VALUES // len(self.X), 1)) if len(doubtful) else ()
        ):
            sums = spread(self.X.select(columns).in_float64(), residual)
            found[columns] = self.scaling.select(columns).pull_back(sums)[0, :-1]
        return found
