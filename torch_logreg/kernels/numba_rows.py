"""Per-row maths for the Numba passes, written so that the compiler can vectorise it.

A call to the C library's `exp` or `log1p` would stop that, so both are polynomials here.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from torch_logreg.core.compiling import compiled
from torch_logreg.kernels.backend import BERNOULLI, POISSON

_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(13, -1, -1)])
_ATANH_SERIES = np.array([2 / (2 * power + 1) for power in range(17, -1, -1)])
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10


@intrinsic
def _float_from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), generate


@njit(inline="always")
def _exp(x: float) -> float:
    """exp(x) = 2**k exp(t), with |t| at most log(2) / 2."""
    x = min(max(x, -708.0), 709.0)
    k = np.floor(x * (1 / math.log(2)) + 0.5)
    t = x - k * _LOG2_HIGH - k * _LOG2_LOW
    odd = even = 0.0  # two short chains of dependent steps are faster than one long one
    for i in range(0, 14, 2):
        odd, even = odd * (t * t) + _EXP_SERIES[i], even * (t * t) + _EXP_SERIES[i + 1]
    return (odd * t + even) * _float_from_bits((np.int64(k) + 1023) << 52)


@njit(inline="always")
def _twice_atanh(s: float) -> float:
    """For s up to 1/3. It is log(1 + x) at s = x / (2 + x)."""
    square, odd, even = s * s, 0.0, 0.0
    fourth = square * square
    for i in range(0, 18, 2):
        odd, even = odd * fourth + _ATANH_SERIES[i], even * fourth + _ATANH_SERIES[i + 1]
    return (odd * square + even) * s


@compiled(fastmath={"contract"}, error_model="numpy")
def losses_and_residuals(
    family: int, z: np.ndarray, y: np.ndarray, loss: np.ndarray, residual: np.ndarray
) -> None:
    """Fill the first `len(y)` entries of `loss` and `residual`."""
    if family == BERNOULLI:
        for i in range(len(y)):
            odds = _exp(-abs(z[i]))  # of the less likely class
            shared = odds / ((1 + odds) * (2 + odds))  # one division serves for two
            unlikely = shared * (2 + odds)
            predicted = 1.0 if z[i] > 0 else 0.0
            loss[i] = (predicted - y[i]) * z[i] + _twice_atanh(shared * (1 + odds))
            residual[i] = (predicted - y[i]) + (-unlikely if z[i] > 0 else unlikely)
    elif family == POISSON:
        for i in range(len(y)):
            mean = _exp(z[i])
            loss[i] = mean - y[i] * z[i]
            residual[i] = mean - y[i]
    else:
        for i in range(len(y)):
            residual[i] = z[i] - y[i]
            loss[i] = (z[i] - y[i]) ** 2 / 2


@compiled(fastmath={"contract"}, error_model="numpy")
def softmax_losses_and_residuals(
    z: np.ndarray, y: np.ndarray, loss: np.ndarray, residual: np.ndarray
) -> None:
    """Fill `len(y)` entries of `loss`, and of each class's row of `residual`."""
    classes, size = len(residual), len(y)
    top, others, inverse_total = np.full(size, -np.inf), np.zeros(size), np.empty(size)
    for k in range(classes):
        for i in range(size):
            top[i] = z[k, i] if z[k, i] > top[i] else top[i]
    for k in range(classes):
        for i in range(size):
            residual[k, i] = odds = _exp(z[k, i] - top[i])
            others[i] += odds if y[i] != k else 0.0
    for i in range(size):
        total = residual[y[i], i] + others[i]
        loss[i] = math.log(total) + (top[i] - z[y[i], i])
        # The true class's p - 1 is minus the rest, which keeps its digits.
        residual[y[i], i], inverse_total[i] = -others[i], 1 / total
    for k in range(classes):
        for i in range(size):
            residual[k, i] *= inverse_total[i]
