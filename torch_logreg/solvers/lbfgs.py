"""Limited-memory BFGS."""

from collections import deque
from collections.abc import Callable, Iterator

from torch import Tensor

from torch_logreg.core.linalg import LinearMap, dot
from torch_logreg.objective.objective import Objective, Point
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
        direction = -_two_loop_recursion(point.gradient, memory, inverse_hessian or diagonal)
        step = Step(direction, -dot(point.gradient, direction) / 2) if inverse_hessian else None
        yield Iterate(point, step, size)

        found = line_search(objective, point, direction)
        if found is None:
            if not memory:
                return
            memory.clear()
            continue
        s, y = found[0].theta - point.theta, found[0].gradient - point.gradient
        if (sy := dot(s, y)) > 0:
            memory.append((s, y, sy))
            # The ridge's curvature is known, so only the loss's has to be guessed.
            y_of_loss = y - objective.penalty.l2 * s
            if (along := dot(s, y_of_loss)) > 0:
                curvature = dot(y_of_loss, y_of_loss) / along
        point, size = found


def _two_loop_recursion(
    gradient: Tensor, memory: deque[tuple[Tensor, Tensor, float]], initial_inverse: LinearMap
) -> Tensor:
    q, alphas = gradient, []
    for s, y, sy in reversed(memory):
        alphas.append(dot(s, q) / sy)
        q = q.add(y, alpha=-alphas[-1])
    r = initial_inverse(q)
    for (s, y, sy), alpha in zip(memory, reversed(alphas)):
        r = r.add(s, alpha=alpha - dot(y, r) / sy)
    return r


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
