"""Newton's method."""

from collections.abc import Callable, Iterator

from torch import Tensor

from torch_logreg.core.linalg import inverse_of
from torch_logreg.core.objective import Objective, Point, dot
from torch_logreg.solvers.iterate import Iterate, Step
from torch_logreg.solvers.line_search import line_search


def newton(
    objective: Objective, point: Point, hessian: Callable[[Tensor], Tensor]
) -> Iterator[Iterate]:
    """`hessian` is the analytic one or autograd's; the method is the same."""
    size = 0.0
    while True:
        step = newton_step(point, hessian(point.theta))
        yield Iterate(point, step, size)
        found = line_search(objective, point, step.direction)
        if found is None:
            return
        point, size = found


def newton_step(point: Point, hessian: Tensor) -> Step:
    direction = -inverse_of(hessian)(point.gradient)
    return Step(direction, -dot(point.gradient, direction) / 2, exact=True)
