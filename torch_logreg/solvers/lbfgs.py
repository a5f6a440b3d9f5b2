"""Limited-memory BFGS."""

from collections import deque
from collections.abc import Callable, Iterator

from torch import Tensor

from torch_logreg.core.objective import LinearMap, Objective, Point, dot
from torch_logreg.solvers.iterate import Iterate, Step
from torch_logreg.solvers.line_search import line_search

_MEMORY = 20
_STEPS_BETWEEN_RESTARTS = 6


def lbfgs(
    objective: Objective, point: Point, inverse_hessian: LinearMap | None = None
) -> Iterator[Iterate]:
    """Steps from an inverse Hessian that is corrected by the last few changes in gradient.

    Given a good `inverse_hessian` to start from, its steps also measure the gap.
    """
    memory: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    size, curvature = 0.0, 1.0

    def diagonal(vector: Tensor) -> Tensor:
        return vector / (curvature + objective.penalty.l2)

    while True:
        direction = -_two_loops(point.gradient, memory, inverse_hessian or diagonal)
        step = Step(direction, -dot(point.gradient, direction) / 2) if inverse_hessian else None
        yield Iterate(point, step, size)

        found = line_search(objective, point, direction)
        if found is None:
            if not memory:
                return
            memory.clear()
            continue
        moved, turned = found[0].theta - point.theta, found[0].gradient - point.gradient
        if (agreement := dot(moved, turned)) > 0:
            memory.append((moved, turned, agreement))
            # The ridge's curvature is known, so only the loss's has to be guessed.
            by_loss = turned - objective.penalty.l2 * moved
            if (along := dot(moved, by_loss)) > 0:
                curvature = dot(by_loss, by_loss) / along
        point, size = found


def _two_loops(
    gradient: Tensor, memory: deque[tuple[Tensor, Tensor, float]], first_guess: LinearMap
) -> Tensor:
    vector, shares = gradient, []
    for moved, turned, agreement in reversed(memory):
        shares.append(dot(moved, vector) / agreement)
        vector = vector.add(turned, alpha=-shares[-1])
    vector = first_guess(vector)
    for (moved, turned, agreement), share in zip(memory, reversed(shares)):
        vector = vector.add(moved, alpha=share - dot(turned, vector) / agreement)
    return vector


def restarted_lbfgs(
    objective: Objective, point: Point, inverse_at: Callable[[Tensor], LinearMap]
) -> Iterator[Iterate]:
    """For an objective whose Hessian is known only roughly: start afresh from it now and then."""
    while True:
        count = 0
        for count, iterate in enumerate(lbfgs(objective, point, inverse_at(point.theta))):
            point = iterate.point
            if count == _STEPS_BETWEEN_RESTARTS:
                break
            yield iterate
        if count < _STEPS_BETWEEN_RESTARTS:
            return
