"""Minimising a quadratic model plus L1: the step of proximal Newton."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.linalg import inverse_of
from torch_logreg.core.objective import Objective, Point, dot
from torch_logreg.core.penalty import Penalty
from torch_logreg.solvers.iterate import Step
from torch_logreg.solvers.newton_cg import conjugate_gradients

_MOST_ROUNDS = 50
_MOST_MATRIX_FREE_ROUNDS = 8


def step_from_hessian(
    point: Point, hessian: Tensor, among: Tensor, penalty: Penalty, compiled: bool, exact: bool
) -> Step:
    """Coordinate descent finds which coefficients are zero; a linear solve settles the rest."""
    assert penalty.l1 is not None
    matrix = hessian.cpu().contiguous()
    vectors = torch.stack([point.theta, point.gradient, penalty.l1.expand_as(among)])
    start, first_gradient, l1 = vectors[:, among].contiguous().cpu().numpy()
    theta, gradient = start.copy(), first_gradient.copy()  # the gradient is the model's

    sweeps, count = (_compiled_sweeps(), 100) if compiled else (_sweeps, 3)
    for _ in range(_MOST_ROUNDS):
        if sweeps(matrix.numpy(), l1, theta, gradient, count, 1e-10 if exact else 1e-4):
            break
        _solve_on_support(matrix, l1, theta, gradient)

    moved = theta - start
    change = moved * (first_gradient + gradient) / 2 + l1 * (np.abs(theta) - np.abs(start))
    direction = torch.zeros_like(point.theta)
    direction[among] = torch.from_numpy(moved).to(direction.device)
    return Step(direction, -float(change.sum()), exact)


def _sweeps(
    hessian: np.ndarray,
    l1: np.ndarray,
    theta: np.ndarray,
    gradient: np.ndarray,
    count: int,
    enough: float,
) -> bool:
    """Minimise in one coordinate at a time, in place. Returns whether they have all settled."""
    gained = 0.0
    for _ in range(count):
        gain = 0.0
        for j in range(len(theta)):
            curvature = hessian[j, j]
            if curvature <= 0 or (theta[j] == 0 and abs(gradient[j]) <= l1[j]):
                continue
            pull = theta[j] * curvature - gradient[j]
            best = (pull - min(max(pull, -l1[j]), l1[j])) / curvature
            change, theta[j] = best - theta[j], best
            _add_multiple(gradient, hessian[j], change)
            gain += curvature * change * change
        gained += gain
        if gain <= enough * gained + 1e-30:
            return True
    return False


def _add_multiple(total: np.ndarray, vector: np.ndarray, factor: float) -> None:
    total += factor * vector


@cache
def _compiled_sweeps() -> Callable[..., bool]:
    from numba import njit
    from numba.extending import overload

    @overload(_add_multiple, inline="always")
    def without_a_temporary(total: Any, vector: Any, factor: Any) -> Callable[..., None]:
        def add(total: Any, vector: Any, factor: Any) -> None:
            for i in range(len(total)):
                total[i] += factor * vector[i]

        return add

    return njit(cache=True, nogil=True)(_sweeps)


def _solve_on_support(
    hessian: Tensor, l1: np.ndarray, theta: np.ndarray, gradient: np.ndarray
) -> None:
    """With the signs held the model is smooth: go to its minimum, or until a sign would flip."""
    support = np.flatnonzero((theta != 0) | (l1 == 0))
    rows, signs = hessian[support], np.sign(theta[support])
    slope = torch.from_numpy(gradient[support] + l1[support] * signs)
    move = -inverse_of(rows[:, support])(slope).numpy()

    crossing = np.flatnonzero(((theta[support] + move) * signs < 0) & (l1[support] > 0))
    if len(crossing):
        shares = -theta[support[crossing]] / move[crossing]
        first = crossing[shares.argmin()]
        move *= shares.min()
        move[first] = -theta[support[first]]
    theta[support] += move
    gradient += (torch.from_numpy(move) @ rows).numpy()


def step_from_products(objective: Objective, point: Point, goal: float) -> Step:
    """The same without the matrix: conjugate gradients within one orthant after another."""
    penalty, product = objective.penalty, objective.hessian_product(point.theta)
    diagonal = objective.hessian_diagonal(point.theta)
    assert penalty.l1 is not None
    theta, gradient, claimed, left = point.theta, point.gradient, 0.0, 0.0
    for _ in range(_MOST_MATRIX_FREE_ROUNDS):
        slope = penalty.least_subgradient(theta, gradient)
        signs = torch.where(theta == 0, -slope, theta).sign()
        free = (signs != 0) | (penalty.l1 == 0)
        within = conjugate_gradients(
            lambda vector, free=free: product(vector) * free,  # type: ignore[misc]
            lambda vector: vector / diagonal,
            slope,
            share_left=0.1,
            goal=goal,
            most_products=30,
        )
        left = within.decrease
        for halvings in range(30):
            trial = theta.add(within.direction, alpha=0.5**halvings)
            trial = torch.where((trial * signs < 0) & (penalty.l1 > 0), 0.0, trial)
            turned = product(trial - theta)
            gain = -dot(trial - theta, slope + turned / 2)
            if gain > 0:
                break
        else:
            break
        theta, gradient = trial, gradient + turned
        claimed, left = claimed + gain, max(left - gain, 0.0)
        if left <= max(0.2 * claimed, goal / 4):
            break
    return Step(theta - point.theta, claimed + left)
