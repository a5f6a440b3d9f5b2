"""Subsampled Newton: Newton on a sample of the rows, then L-BFGS on all from its Hessian."""

from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from torch_logreg.core.linalg import inverse_of, is_positive_definite
from torch_logreg.objective.costs import Costs
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import Handover, relative_gap
from torch_logreg.solvers.lbfgs import lbfgs
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.newton import newton_step

_ROWS_PER_PARAMETER = 200
_MAX_SAMPLE_STEPS = 12
_SAMPLE_GAP = 1e-4
_MAX_QUASI_NEWTON_STEPS = 16
_AGREEMENT = 3.0  # two samples' Hessians must agree to this factor in every direction


@dataclass(frozen=True)
class SampleFit:
    """The fit to a sample that was found to resemble the whole."""

    sample: Objective
    theta: Tensor
    last_step: Tensor
    hessian: Tensor


def sample_size(costs: Costs) -> int:
    if costs.kept_rows:  # passes are dear, and a larger sample saves some
        return costs.rows if costs.kept_rows == costs.rows else costs.kept_rows // 2
    return max(_ROWS_PER_PARAMETER * costs.parameters, costs.rows // 100)


def fit_a_sample(objective: Objective, theta: Tensor) -> SampleFit | None:
    """None where a sample misses what matters: a rare level, a rare class or an outlier."""
    size = sample_size(objective.costs)
    sample = objective.sample(size)
    point = sample.evaluate(theta)
    for _ in range(_MAX_SAMPLE_STEPS):
        hessian = Hessian(sample, point.theta).dense()
        # Columns have unit variance over all rows, so each should be curved like the intercept.
        curvature = hessian.diagonal().view(theta.shape)
        if not (curvature > 0.02 * curvature[:, -1:]).all():
            return None
        step = newton_step(point, hessian)
        if relative_gap(sample, point, step) < _SAMPLE_GAP:
            theta = point.theta + step.direction
            both = sampled_hessian(objective, theta, hessian)
            return None if both is None else SampleFit(sample, theta, step.direction, both)
        if (found := line_search(sample, point, step.direction)) is None:
            break
        point = found[0]
    return None


def sampled_hessian(
    objective: Objective, theta: Tensor, first: Tensor | None = None
) -> Tensor | None:
    """The mean of two samples' Hessians, or None if they disagree. One may be known already."""
    size = sample_size(objective.costs)
    first = Hessian(objective.sample(size), theta).dense() if first is None else first
    other = Hessian(objective.sample(size, seed=1), theta).dense()
    agree = all(
        is_positive_definite(_AGREEMENT * a - b) for a, b in ((first, other), (other, first))
    )
    return (first + other) / 2 if agree else None


def subsampled_newton(objective: Objective, point: Point, hessian: Tensor) -> Handover:
    """Returns the point at which the sample's `hessian` has proved a poor guide, if it does."""
    for iterate in islice(lbfgs(objective, point, inverse_of(hessian)), _MAX_QUASI_NEWTON_STEPS):
        if 0 < iterate.step_size < 1:
            break
        yield iterate
    return iterate.point
