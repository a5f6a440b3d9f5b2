"""Gradient descent, on all rows or on minibatches."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import top_eigenvalue
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.minibatches import minibatch_gradients
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate


def gradient_descent(
    objective: Objective, point: Point, learning_rate: float, adjustable: bool
) -> Iterator[Iterate]:
    """An `adjustable` rate is one that the user did not choose. It is halved if the loss rises."""
    yield Iterate(point)
    while True:
        moved = objective.evaluate(_descend(objective, point.theta, point.gradient, learning_rate))
        if adjustable and not moved.value <= point.value + objective.rounding(point):
            learning_rate /= 2  # the curvature has grown since the rate was chosen
            continue
        point = _finite(moved, learning_rate)
        yield Iterate(point, step_size=learning_rate)


def stochastic_gradient_descent(
    objective: Objective,
    point: Point,
    learning_rate: float,
    adjustable: bool,
    batch_size: int,
    epochs: range,
    seed: int,
) -> Iterator[Iterate]:
    """One iterate for each epoch. The rate falls linearly, so that the noise dies down."""
    yield Iterate(point)
    ceiling, batches = 2 * abs(point.value), math.ceil(objective.costs.rows / batch_size)
    for epoch in epochs:
        # Each epoch has its own seed, so that a resumed fit shuffles as an unbroken one does.
        theta, generator = point.theta, torch.Generator().manual_seed(seed + 1_000_003 * epoch)
        for number, gradient in enumerate(minibatch_gradients(objective, batch_size, generator)):
            rate = learning_rate * max(1 - (epoch + number / batches) / epochs.stop, 1e-300)
            theta = _descend(objective, theta, gradient(theta), rate)

        moved = objective.evaluate(theta)
        if adjustable and not moved.value <= ceiling:
            learning_rate /= 4  # some rows are far more curved than the average
        else:
            point = _finite(moved, learning_rate)
        yield Iterate(point, step_size=learning_rate * (1 - epoch / epochs.stop))


def _descend(objective: Objective, theta: Tensor, gradient: Tensor, learning_rate: float) -> Tensor:
    """The update: `theta - learning_rate * gradient`, then the prox of any nonsmooth penalty."""
    penalty = objective.penalty
    # A strong ridge would overshoot, so it shortens the step in its columns.
    rate = penalty.usable_step((penalty.l2 + 1 / learning_rate).reciprocal_())
    return penalty.prox(torch.addcmul(theta, rate, gradient, value=-1), rate)


def safe_learning_rate(objective: Objective, theta: Tensor, batch_size: int | None) -> float:
    """One over the loss's largest curvature at `theta`."""
    hessian, l2 = Hessian(objective, theta), objective.penalty.l2
    curvature = top_eigenvalue(lambda vector: hessian.product(vector) - l2 * vector, theta)
    if batch_size is not None:
        # A single row's curvature is, on average, the trace of the Hessian.
        curvature += float((hessian.diagonal - l2).sum()) / batch_size
    return 1 / curvature


def _finite(point: Point, learning_rate: float) -> Point:
    if not math.isfinite(point.value):
        raise InputError(
            f"Training diverged with learning rate {learning_rate:g}. Lower it, or leave it "
            "out for a safe one."
        )
    return point
