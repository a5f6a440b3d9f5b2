"""Minimising a quadratic model plus L1, given its Hessian or products with that."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.linalg import dot, inverse_of, largest
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.penalties.elastic_net import ScaledLasso
from torch_logreg.solvers.conjugate_gradients import conjugate_gradients
from torch_logreg.solvers.iterate import Step, overshoot_damping
from torch_logreg.solvers.lasso.class_shifts import ClassShifts
from torch_logreg.solvers.lasso.inner import InnerTolerance, lasso_of
from torch_logreg.solvers.lasso.pivoting import CLEARLY, MIN_CURVATURE, by_pivoting

_MAX_ROUNDS = 50
_MAX_SOLVES_IN_A_ROW = 10
# Added to the diagonal, as a share of it. Float32 rounding could leave a model curving downwards,
# and two copies of a column leave it flat; either way a linear solve would run off.
DAMPING = 2e-6


def despite_damping(step: Step, point: Point, diagonal: Tensor) -> Step:
    """Damping holds back a slope along which the model is flat. That slope may last to zero.

    Between two copies of a column it is held back in both, though only one is on its way to zero.
    """
    held_back = 2 * DAMPING * float((diagonal * step.direction * point.theta).abs().sum())
    return replace(step, decrease=step.decrease + held_back)


def step_from_hessian(
    point: Point,
    hessian: Tensor,
    among: Tensor,
    penalty: ScaledLasso,
    goal: float,
    exact: bool,
    compiled: bool,
) -> Step:
    """`hessian` is on the CPU, and is for the coefficients of the mask `among`."""
    vectors = torch.stack([penalty.l1.expand_as(among), point.theta, point.gradient])
    mask = among.cpu().numpy()
    model = np.ascontiguousarray(vectors.cpu().numpy()[:, mask])
    found = None if compiled else by_pivoting(hessian, *model)
    if found is None:
        shifts = ClassShifts(among.cpu(), ScaledLasso(penalty.l2.cpu(), penalty.l1.cpu()))
        found = _by_sweeps_and_solves(hessian, model, shifts, goal, exact, compiled)
    direction = np.zeros(mask.shape)
    direction[mask] = found[0]
    return Step(torch.from_numpy(direction).to(among.device), found[1], exact)


def _by_sweeps_and_solves(
    hessian: Tensor,
    model: np.ndarray,
    shifts: ClassShifts,
    goal: float,
    exact: bool,
    compiled: bool,
) -> tuple[np.ndarray, float]:
    """Coordinate descent finds which coefficients are zero; a linear solve settles the rest."""
    strength, start, gradient = model
    theta = start.copy()  # from here on, the gradient is the model's
    sweeps, count = (_compiled_sweeps(), 30) if compiled else (_sweeps, 3)
    share, matrix = 1e-10 if exact else 1e-4, hessian.numpy()
    gained = noise = 1e-5 * goal  # or sweeps at the minimum would go on chasing rounding
    for _ in range(_MAX_ROUNDS):
        before = gained
        gained, settled = sweeps(matrix, strength, theta, gradient, gained, count, share)
        gained += (shifted := shifts.centre(torch.from_numpy(theta)))
        # A shallow model is believed only after a solve: sweeps overlook near copies of a column.
        if settled and not shifted and (exact or gained > goal):
            break
        # Each solve that is cut short drops a coefficient. Sweeps could put it straight back.
        for _ in range(_MAX_SOLVES_IN_A_ROW if exact or gained <= goal else 1):
            free = torch.from_numpy((theta != 0) | (strength == 0))
            shifts.pin(torch.from_numpy(theta), free)
            support, in_use = np.flatnonzero(free), np.count_nonzero(theta)
            gained += _solve_on_support(hessian, support, strength, theta, gradient)
            if np.count_nonzero(theta) >= in_use:
                break
        if gained - before <= 1000 * share * gained:
            break
    return theta - start, gained - noise


def _sweeps(
    hessian: np.ndarray,
    l1: np.ndarray,
    theta: np.ndarray,
    gradient: np.ndarray,
    gained: float,
    count: int,
    share: float,
) -> tuple[float, bool]:
    """Minimise in one coordinate at a time, in place, until a sweep adds little to `gained`."""
    for _ in range(count):
        gain = 0.0
        for j in range(len(theta)):
            # Uncompiled, Python's floats are faster than NumPy's.
            slope, old, strength = float(gradient[j]), float(theta[j]), float(l1[j])
            if old == 0 and abs(slope) <= CLEARLY * strength:
                continue
            curvature = max(float(hessian[j, j]), MIN_CURVATURE)
            unshrunk = old * curvature - slope
            theta[j] = best = (unshrunk - min(max(unshrunk, -strength), strength)) / curvature
            change = best - old
            _add_multiple(gradient, hessian[j], change)
            gain -= change * (slope + curvature * change / 2) + strength * (abs(best) - abs(old))
        gained += gain
        if gain <= share * gained:
            return float(gained), True
    return float(gained), False


def _add_multiple(total: np.ndarray, vector: np.ndarray, factor: float) -> None:
    total += factor * vector


@cache
def _compiled_sweeps() -> Callable[..., tuple[float, bool]]:
    from numba.extending import overload

    from torch_logreg.core.compiling import compiled

    @overload(_add_multiple, inline="always")
    def without_a_temporary(total: Any, vector: Any, factor: Any) -> Callable[..., None]:
        def add(total: Any, vector: Any, factor: Any) -> None:
            for i in range(len(total)):
                total[i] += factor * vector[i]

        return add

    return compiled(nogil=True)(_sweeps)


def _solve_on_support(
    hessian: Tensor, support: np.ndarray, l1: np.ndarray, theta: np.ndarray, gradient: np.ndarray
) -> float:
    """With the signs held the model is smooth: go towards its minimum. Returns the gain."""
    rows, start = hessian[support], theta[support]
    signs = np.sign(start) * (l1[support] > 0)
    slope = gradient[support] + l1[support] * signs
    whole_way = -inverse_of(rows[:, support])(torch.from_numpy(slope)).numpy()

    # Coefficients stop at zero. Up to where the first one gets there, the move is sure to gain.
    crossing = (start + whole_way) * signs < 0
    share, sure = 1.0, (-start[crossing] / whole_way[crossing]).min(initial=1.0)
    while True:
        move = share * whole_way
        stopped = crossing & (abs(move) >= (1 - 1e-12) * abs(start))
        move[stopped] = -start[stopped]
        turned = (torch.from_numpy(move) @ rows).numpy()
        gain = -float(move @ (slope + turned[support] / 2))
        if gain > 0:
            theta[support] += move
            gradient += turned
            return gain
        if not share > sure:
            return 0.0
        share = max(share / 3, sure)


def step_from_products(objective: Objective, point: Point, inner: InnerTolerance) -> Step:
    """The same without the matrix: conjugate gradients within one orthant after another.

    The decrease is inf if the passes ran out.
    """
    penalty, hessian = lasso_of(objective), Hessian(objective, point.theta)
    own, spent = hessian.diagonal, 0
    diagonal = own.maximum(overshoot_damping(objective, point))
    added = diagonal - own + DAMPING * diagonal

    def curved(vector: Tensor) -> Tensor:
        nonlocal spent
        spent += 1
        return torch.addcmul(hessian.product(vector), added, vector)

    shifts = ClassShifts(torch.ones_like(point.theta, dtype=torch.bool), penalty)
    theta, gradient, claimed = point.theta.contiguous().clone(), point.gradient.contiguous(), 0.0
    goal, care = inner.goal, 0.1
    while spent < inner.max_passes:
        claimed += shifts.centre(theta.view(-1))
        slope = penalty.kkt_violation(theta, gradient)
        signs = torch.where(theta == 0, -slope, theta).sign()
        free = (signs != 0) | (penalty.l1 == 0)
        shifts.pin(theta.view(-1), free.view(-1))
        within = conjugate_gradients(
            lambda vector, free=free: curved(vector) * free,  # type: ignore[misc]
            lambda vector: vector / diagonal,
            slope * free,
            forcing=care,
            goal=care * goal,
            max_products=30,
        )
        for halvings in range(30):
            trial = theta.add(within.direction, alpha=0.5**halvings)
            trial = torch.where((trial * signs < 0) & (penalty.l1 > 0), 0.0, trial)
            turned = curved(trial - theta)
            gain = -dot(trial - theta, slope + turned / 2)
            if gain > 0:
                break
        else:
            return Step(theta - point.theta, claimed + within.decrease)
        theta, gradient, claimed = trial, gradient + turned, claimed + gain
        # Coefficients that stopped at zero, or will now leave it, were not in that solve's view.
        left = within.decrease if claimed < goal else max(within.decrease - gain, 0.0)
        if left <= max(0.2 * claimed, goal / 4):
            hidden = largest(penalty.kkt_violation(theta, gradient))
            hidden *= largest(theta * (penalty.l1 > 0))
            if claimed > goal or hidden <= inner.max_hidden:
                return despite_damping(Step(theta - point.theta, claimed + left), point, diagonal)
            care /= 30
    return Step(theta - point.theta, inf)
