"""Proximal Newton over float32 columns, from start to finish in one call.

It only sharpens a guess. Whether that is the minimum is then judged on the data itself.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from torch_logreg.kernels.backend import BERNOULLI, POISSON
from torch_logreg.kernels.numba_dense import kernel
from torch_logreg.kernels.numba_descent import FORCING, Model, column_product, descend
from torch_logreg.kernels.numba_rows import losses_and_residuals

_MAX_STEPS = 6


class Targets(NamedTuple):
    family: int
    y: np.ndarray
    weight: np.ndarray  # these add up to one
    offset: np.ndarray


@kernel
def refine(
    values: np.ndarray,
    rows: np.ndarray | None,
    spans: np.ndarray,
    centre: np.ndarray,
    targets: Targets,
    guess: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    goal: float,
    max_sweeps: int,
) -> np.ndarray:
    """Take whole steps, and stop at one that loses. The columns are as in `descend`.

    The last step is not checked: that is left to the caller, who evaluates it anyway.
    """
    family, y, weight, offset = targets
    z, loss, residual = offset.copy(), np.empty(len(y)), np.empty(len(y))
    _add_logits(values, rows, spans, centre, guess, z)
    theta, before, least = guess, guess, np.inf
    for _ in range(_MAX_STEPS):
        losses_and_residuals(family, z, y, loss, residual)
        value = _value(loss, weight, theta, l1, l2)
        if not value < least:
            return before
        before, least = theta, value

        curvature = _curvature(family, y, weight, residual)
        gradient = _gradient(values, rows, spans, centre, weight, residual, theta, l2)
        model = Model(theta, gradient, l1, l2)
        theta, depth = descend(
            values, rows, spans, centre, curvature, model, goal, np.inf, max_sweeps
        )
        is_too_hard = not np.isfinite(depth)
        if is_too_hard or FORCING * depth <= goal:
            break
        _add_logits(values, rows, spans, centre, theta - before, z)
    return theta


@kernel
def _add_logits(
    values: np.ndarray,
    rows: np.ndarray | None,
    spans: np.ndarray,
    centre: np.ndarray,
    change: np.ndarray,
    z: np.ndarray,
) -> None:
    intercept = change[-1]
    for j in range(len(spans)):
        slope = change[j]
        if slope != 0:
            intercept -= slope * centre[j]
            first, last = uint64(spans[j, 0]), uint64(spans[j, 1])
            for at in range(first, last):
                z[at - first if rows is None else uint64(rows[at])] += slope * values[at]
    for i in range(len(z)):
        z[i] += intercept


@kernel
def _value(
    loss: np.ndarray, weight: np.ndarray, theta: np.ndarray, l1: np.ndarray, l2: np.ndarray
) -> float:
    total = 0.0
    for i in range(len(loss)):
        total += weight[i] * loss[i]
    for j in range(len(theta)):
        total += l1[j] * abs(theta[j]) + l2[j] * theta[j] ** 2 / 2
    return total


@kernel
def _curvature(family: int, y: np.ndarray, weight: np.ndarray, residual: np.ndarray) -> np.ndarray:
    curvature = weight.copy()
    for i in range(len(y)):
        mean = y[i] + residual[i]
        curvature[i] *= (
            mean * (1 - mean) if family == BERNOULLI else mean if family == POISSON else 1
        )
    return curvature


@kernel
def _gradient(
    values: np.ndarray,
    rows: np.ndarray | None,
    spans: np.ndarray,
    centre: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray,
    theta: np.ndarray,
    l2: np.ndarray,
) -> np.ndarray:
    narrow, total, gradient = np.empty(len(weight), np.float32), 0.0, np.empty(len(theta))
    for i in range(len(weight)):
        narrow[i] = weight[i] * residual[i]
        total += narrow[i]
    for j in range(len(spans)):
        product = column_product(values, rows, spans[j, 0], spans[j, 1], narrow)
        gradient[j] = product - centre[j] * total + l2[j] * theta[j]
    gradient[-1] = total
    return gradient
